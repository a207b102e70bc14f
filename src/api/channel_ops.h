/* What differs between plain, agreed and latest channels. Each operation runs inside a call. The
 * fast paths of send, reserve and commit use none of them: a channel without a stream of its own
 * has a log that admits nothing, so all of its sends take the slow path. */
#ifndef RMC_API_CHANNEL_OPS_H
#define RMC_API_CHANNEL_OPS_H

#include "channels/channel.h"

#include <rmcast/agreed.h>

struct rmc_outgoing;

/* What a closing channel still waits for. */
typedef enum rmc_close_wait {
    RMC_CLOSE_READY,
    RMC_CLOSE_OBSERVERS, /* only observers are behind, and those get a short grace */
    RMC_CLOSE_UNSETTLED,
} rmc_close_wait_t;

typedef struct rmc_channel_ops {
    /* Opens a new channel, or the other direction of an open one. `state` may be NULL. */
    int (*open)(rmc_channel_t *channel, unsigned direction, const rmc_channel_settings_t *settings,
                const rmc_state_ops_t *state);
    rmc_close_wait_t (*prepare_close)(rmc_channel_t *channel);
    /* Closes without waiting, and returns the drain status of what was sent. */
    int (*shut)(rmc_channel_t *channel);

    /* Closes one of two directions, under the engine's lock. NULL if the kind does not allow that.
     */
    void (*shut_direction)(rmc_channel_t *channel, unsigned direction);

    /* Sends a message, of `length` bytes, that the log does not admit. */
    int (*send)(rmc_channel_t *channel, const struct rmc_outgoing *outgoing, size_t length,
                int timeout_ms);
    /* RMC_EAGAIN: the window lacks `size` bytes. After a `last_try`, RMC_EVENT_WRITABLE follows. */
    int (*try_for_window)(rmc_channel_t *channel, uint64_t size, bool last_try);
    /* Waits for the window, and gives the place to which the program writes the message. */
    int (*reserve)(rmc_channel_t *channel, size_t size, void **room, int timeout_ms);
    /* Only for a channel whose `reserve` sets `reservation`. */
    int (*commit)(rmc_channel_t *channel, const struct rmc_outgoing *outgoing);

    /* Brings the completion queue up to date, and has it told when `end_seq` is settled. */
    void (*await)(rmc_channel_t *channel, uint64_t end_seq);
    /* The status of a drain that has timed out. Also names the receivers that are merely behind. */
    int (*status_on_timeout)(rmc_channel_t *channel, uint64_t end_seq);
    int (*evict)(rmc_channel_t *channel, const rmc_name_t *receiver);

    uint32_t (*receivers)(rmc_channel_t *channel);
    uint32_t (*senders)(rmc_channel_t *channel);
    /* An error that ends every wait on the channel, or 0. */
    int (*failure)(rmc_channel_t *channel);
} rmc_channel_ops_t;

extern const rmc_channel_ops_t rmc_plain_channel_ops;
extern const rmc_channel_ops_t rmc_agreed_channel_ops;
extern const rmc_channel_ops_t rmc_latest_channel_ops;

/* A plain channel's operations. Each lies in the file of the public call that it serves. */
int rmc_plain_open(rmc_channel_t *channel, unsigned direction, const rmc_channel_settings_t *asked,
                   const rmc_state_ops_t *state);
rmc_close_wait_t rmc_plain_prepare_close(rmc_channel_t *channel);
void rmc_plain_shut_direction(rmc_channel_t *channel, unsigned direction);
int rmc_plain_send(rmc_channel_t *channel, const struct rmc_outgoing *outgoing, size_t length,
                   int timeout_ms);
int rmc_plain_try_for_window(rmc_channel_t *channel, uint64_t size, bool last_try);
int rmc_plain_reserve(rmc_channel_t *channel, size_t size, void **room, int timeout_ms);
void rmc_plain_await(rmc_channel_t *channel, uint64_t end_seq);
int rmc_plain_status_on_timeout(rmc_channel_t *channel, uint64_t end_seq);
int rmc_plain_evict(rmc_channel_t *channel, const rmc_name_t *receiver);
uint32_t rmc_plain_receivers(rmc_channel_t *channel);
int rmc_plain_failure(rmc_channel_t *channel);

#endif
