/* A node of a test's job, with the channel "news" and a record of all that it has been told. It
 * has no standby thread, so nothing in it changes between the job's steps. */
#ifndef RMC_TESTS_SECURITY_MEMBER_H
#define RMC_TESTS_SECURITY_MEMBER_H

#include "support/job.h"

typedef struct member {
    const uint8_t *key; /* set by the test, or NULL */
    rmc_node_t *node;
    rmc_channel_t *news;
    unsigned received;
    char last[64];     /* the start of the latest message */
    uint64_t last_sum; /* of all its bytes */
    unsigned joins;
    unsigned troubles; /* losses, departures and other events that no healthy job has */
    rmc_event_t trouble;
    unsigned errors; /* RMC_EVENT_ERROR */
    int error_status;
    char error_text[256];
} member_t;

/* Keeps `member->key`, and resets the rest. `json` is NULL, or more keys for its config, without
 * the braces. */
void member_start(member_t *member, rmc_job_t *job, int slot, const char *json);

/* Returns once `to` will get what `from` sends next. */
void member_meet(rmc_job_t *job, member_t *from, member_t *to);

/* Sends `text`, and expects exactly that to arrive and to be confirmed. */
void member_pass(rmc_job_t *job, member_t *from, member_t *to, const char *text);

rmc_stats_t member_stats(const member_t *member);

/* How many nodes it holds any state for, itself and those that it has not linked with included. */
unsigned member_peers(const member_t *member);

#endif
