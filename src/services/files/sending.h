/* A transfer at its sender. send.c keeps track of the receivers, and stream.c fills the channel. */
#ifndef RMC_SERVICES_FILES_SENDING_H
#define RMC_SERVICES_FILES_SENDING_H

#include "services/files/source.h"
#include "services/files/topic.h"

typedef enum rmc_sending_stage {
    RMC_SENDING_OFFER,
    RMC_SENDING_LIST,
    RMC_SENDING_DATA, /* which begins once every receiver's needs are known */
    RMC_SENDING_DONE,
} rmc_sending_stage_t;

typedef struct rmc_sending {
    rmc_operation_t operation;
    rmc_topic_t *topic;
    rmc_sending_stage_t stage;
    uint64_t deadline_ns;

    uint32_t wanted;
    uint64_t round; /* counts offers; a change of receivers causes a new one */
    uint32_t answered, accepted;
    size_t awaited;      /* named ranks that have yet to accept */
    size_t pending;      /* receivers whose results have yet to come */
    size_t comparing;    /* those of them whose needs have yet to come */
    bool lists_digests;  /* some receiver may have an older copy */
    uint64_t stream_seq; /* the first message after the last offer, once streaming */

    uint64_t bytes_per_second;
    uint64_t next_data_ns;  /* no data goes before this time */
    uint64_t read_retry_ns; /* 0 unless the descriptor had nothing to read */

    rmc_file_transfer_t transfer;
    rmc_file_transfer_fn on_progress;
    void *arg;
    uint64_t report_ns;

    bool has_source;
    rmc_source_t source;
} rmc_sending_t;

static inline rmc_wire_t *rmc_sending_begin_draft(rmc_sending_t *sending)
{
    return rmc_draft_begin(sending->operation.services, sending->operation.id);
}

static inline int rmc_sending_send_draft(rmc_sending_t *sending, rmc_tag_t tag)
{
    return rmc_draft_send_on(sending->operation.services, &sending->topic->send_queue, tag, 0);
}

/* Finishes the operation, with the manifest's cause as the result's text. */
void rmc_sending_fail(rmc_sending_t *sending, int status);

/* Sends a few messages of the list or the data, and sets the time for the next. */
void rmc_sending_stream(rmc_sending_t *sending);

#endif
