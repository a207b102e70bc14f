/* A feed reads one sender's log, mapped or rebuilt, and turns its records into deliveries.
 *
 * The engine makes it, tells it how far it may read and how the stream ended, and hears back
 * through the cursor and the dispatcher's reports. */
#ifndef RMC_CHANNELS_STREAM_READER_H
#define RMC_CHANNELS_STREAM_READER_H

#include "channels/assembly.h"
#include "channels/pending_queue.h"
#include "core/log/cursor.h"
#include "core/log/record.h"
#include "core/log/ring.h"

typedef enum rmc_stream_reader_state {
    RMC_STREAM_READER_NEW, /* it has yet to take over from its predecessor */
    RMC_STREAM_READER_READING,
    RMC_STREAM_READER_EXHAUSTED, /* the log is read, but some of its messages are still held */
    RMC_STREAM_READER_FINISHED,  /* the engine may free it */
} rmc_stream_reader_state_t;

typedef struct rmc_end_of_stream {
    bool known;
    bool may_resume;  /* the same stream may be offered again */
    int status;       /* the cause of whatever is lost */
    uint64_t end_seq; /* RMC_SEQ_OPEN if the sender did not say */
} rmc_end_of_stream_t;

typedef struct rmc_stream_reader {
    /* Set by the engine. */
    rmc_ring_t ring;
    uint64_t available; /* bytes below this may be read; UINT64_MAX while a mapped log grows */
    rmc_cursor_t *cursor;
    rmc_message_t message; /* with `channel` and `sender`; the rest changes with each message */
    rmc_mark_t at;         /* `seq` is the next message to be finished */
    uint32_t stream;
    uint64_t live_seq; /* earlier messages are replayed history */
    bool owed;         /* whatever came before the start is a loss */
    bool overtaken;    /* a later stream came first, so all of this one is a loss */
    rmc_end_of_stream_t ending;

    rmc_stream_reader_state_t state;
    uint64_t fresh_seq; /* an earlier lease delivered the messages before this one */
    uint64_t plain_seq; /* from here on a message needs no flag and is no repeat */
    uint64_t stuck_seq; /* this message will never be consumed */
    bool repeats;       /* it starts before `fresh_seq`, so an earlier feed may hold its messages */
    unsigned idle_polls;
    bool served; /* a blocking receive has taken from it since the library thread last made way */
    uint64_t last_header; /* has the flags of the last record read */
    rmc_assembly_t assembly;
    rmc_list_t pending;
    rmc_list_t in_channel;
    rmc_list_t in_turn; /* the dispatcher's active feeds, or the channel's blocked ones */
    rmc_list_t in_reports;
} rmc_stream_reader_t;

/* Adds the feed to its channel, once the engine has set its fields. */
void rmc_stream_reader_attach(rmc_stream_reader_t *reader);

/* Takes the feed off every list and frees what it owns. */
void rmc_stream_reader_fini(rmc_stream_reader_t *reader);

/* The engine has news for it. */
void rmc_stream_reader_wake(rmc_stream_reader_t *reader);

/* Delivers a batch. Returns false if it merely polled a mapped log in vain. */
bool rmc_stream_reader_run(rmc_stream_reader_t *reader);

/* If the next record is a whole message for `slot`, which has a blocking receive posted, delivers
 * it and returns true. */
bool rmc_stream_reader_serve(rmc_stream_reader_t *reader, rmc_posted_receive_t *posted);

/* Whether any feed on a list, by `in_turn`, has a message. */
bool rmc_stream_readers_have_message(rmc_list_t *readers);

/* Stops polling an idle feed, and asks its sender to ring. Leaves a feed with work as it is. */
void rmc_stream_reader_stop_polling(rmc_stream_reader_t *reader);

/* The first message that an earlier feed of the stream still holds, or UINT64_MAX. A feed that
 * skips such a message as a repeat must not confirm it. */
uint64_t rmc_stream_reader_earlier_pending_seq(const rmc_stream_reader_t *reader);

/* A held message now counts as consumed. */
void rmc_stream_reader_mark_consumed(rmc_queued_message_t *queued);

/* Message `seq` cannot be delivered, so the feed ends there. */
void rmc_stream_reader_fail(rmc_stream_reader_t *reader, uint64_t seq, int status);

/* Its channel is closing: nothing more is consumed, but for a message whose callback is running. */
void rmc_stream_reader_abandon(rmc_stream_reader_t *reader);

#endif
