/* A topic is the channel on which files go, shared by a node's transfers and its acceptor. */
#ifndef RMC_SERVICES_FILES_TOPIC_H
#define RMC_SERVICES_FILES_TOPIC_H

#include "services/services.h"

/* The tags on that channel. */
enum {
    RMC_FILE_OFFER = RMC_TAG_FIRST,
    RMC_FILE_LIST,
    RMC_FILE_DATA,
    RMC_FILE_END,
    RMC_FILE_ABORT,
};

/* The answers to an offer. */
typedef enum rmc_file_answer {
    RMC_FILE_DECLINES,
    RMC_FILE_NEEDS_ALL,
    RMC_FILE_WILL_COMPARE, /* it has something under that name, and sends its needs after the list
                            */
} rmc_file_answer_t;

#define RMC_FILE_LOG_SIZE (4 << 20)

typedef struct rmc_topic {
    rmc_services_t *services;
    rmc_send_queue_t send_queue;
    /* A channel cannot be closed in one direction alone, so `in` may outlast the acceptor. */
    rmc_channel_t *in;
    rmc_acceptor_t *acceptor;
    LIST_ENTRY(rmc_topic) in_services;
    char channel_name[RMC_NAME_MAX + 1];
} rmc_topic_t;

#define RMC_TOPIC_PROBLEM "the topic is not 1 to 242 bytes of UTF-8 without control characters"

/* Finds the topic, or makes it. `name` may be NULL. */
int rmc_topic_get(rmc_services_t *services, const char *name, rmc_topic_t **out);

/* Closes and frees the topic if it has no acceptor and has never been sent on. */
void rmc_topic_put(rmc_topic_t *topic);
void rmc_topics_fini(rmc_services_t *services);

/* Runs `on_progress`, if there is one and `*next_ns` has come. */
void rmc_transfer_report(rmc_services_t *services, const rmc_file_transfer_t *transfer,
                         uint64_t *next_ns, rmc_file_transfer_fn on_progress, void *arg);

/* accept.c */

/* What `start` of rmc_file_accept_kind takes. */
typedef struct rmc_file_accept_args {
    const char *directory;
    const rmc_file_accept_opts_t *opts;
    rmc_acceptor_t **out;
    int *cause; /* an errno value */
} rmc_file_accept_args_t;

extern const rmc_operation_kind_t rmc_file_accept_kind;

/* send.c */

/* What `start` of rmc_file_send_kind takes. */
typedef struct rmc_file_send_args {
    const char *path;
    const rmc_file_send_opts_t *opts;
} rmc_file_send_args_t;

extern const rmc_operation_kind_t rmc_file_send_kind;

void rmc_file_on_accept(rmc_services_t *services, const rmc_message_t *message, uint64_t key,
                        rmc_wire_t *wire);
void rmc_file_on_needs(rmc_services_t *services, const rmc_message_t *message, uint64_t key,
                       rmc_wire_t *wire);
void rmc_file_on_result(rmc_services_t *services, const rmc_message_t *message, uint64_t key,
                        rmc_wire_t *wire);

#endif
