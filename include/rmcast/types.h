/* Handles, tags and limits that the other headers share. */
#ifndef RMCAST_TYPES_H
#define RMCAST_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct rmc_node rmc_node_t;
typedef struct rmc_channel rmc_channel_t;

#define RMC_FOREVER (-1)

/* Ends a call that was made in its _notify form. `status` is what the waiting form returns. */
typedef void (*rmc_done_fn)(int status, void *arg);

/* The most bytes in the name of a job or a channel. */
#define RMC_NAME_MAX 255

/* The longest name of a host, and room for an IPv6 address as text. */
#define RMC_HOST_NAME_MAX 64
#define RMC_ADDRESS_TEXT_MAX 64

/* The bytes in a job's key. */
#define RMC_KEY_SIZE 32U

/* A tag says what a message is for, and so which receive gets it. */
typedef uint32_t rmc_tag_t;

enum {
    RMC_TAG_WILDCARD = 0, /* receives only: any tag */
    RMC_TAG_INVALID = 1,  /* never sent or received */
    /* Conventional tags for runtimes. The library gives them no meaning. */
    RMC_TAG_BOOTSTRAP = 2,
    RMC_TAG_ANNOUNCE = 3,
    RMC_TAG_OUTPUT = 4,
    RMC_TAG_PS = 5,
    RMC_TAG_MSG = 6,
    RMC_TAG_TOOL = 7,
    RMC_TAG_IOF = 8,
    RMC_TAG_DATA = 9,
    RMC_TAG_CMD_ACK = 10,
    RMC_TAG_HEARTBEAT = 11,
    RMC_TAG_COMMAND = 12,
    RMC_TAG_ERRMGR = 13,
    RMC_TAG_UPDATE_STATE = 14,
    RMC_TAG_TERMINATE = 15,
    RMC_TAG_FIRST = 100, /* the first of a program's own */
};

#endif
