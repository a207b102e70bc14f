/* A stream reader reads one sender's log, and turns the records into deliveries. The log is either
 * mapped from the sender's memory or rebuilt from packets.
 *
 * stream_news.c sets the reader up, and tells it how far it may read and how the stream ended. The
 * reader answers through its cursor and the dispatcher's `reports`. */
#ifndef RMC_CHANNELS_STREAM_READER_H
#define RMC_CHANNELS_STREAM_READER_H

#include "channels/assembly.h"
#include "channels/pending_queue.h"
#include "core/base/shortage.h"
#include "core/log/cursor.h"
#include "core/log/record.h"
#include "core/log/ring.h"
#include "core/stream/shared.h"

typedef enum rmc_stream_reader_state {
    RMC_STREAM_READER_NEW, /* waiting for the sender's earlier reader to end */
    RMC_STREAM_READER_READING,
    RMC_STREAM_READER_EXHAUSTED, /* the log is read, but messages are still pending */
    RMC_STREAM_READER_FINISHED,  /* the engine may free it */
} rmc_stream_reader_state_t;

/* What a reader does about a message for which there is no memory. */
typedef enum rmc_reader_memory {
    RMC_READER_HAS_MEMORY,
    RMC_READER_LACKS_MEMORY, /* it tries again, and the engine times the shortage */
    RMC_READER_GIVES_UP,     /* it skips the message if one more attempt fails */
} rmc_reader_memory_t;

typedef struct rmc_stream_reader {
    /* Set from the receive stream. */
    rmc_ring_t ring;
    uint64_t log_size;
    uint64_t max_length; /* of a record; a longer one would be malformed, or not lie in the ring */
    uint64_t available;  /* bytes below this may be read; UINT64_MAX while a mapped log grows */
    rmc_cursor_t *cursor;
    rmc_message_t message; /* with `channel` and `sender`; the rest changes with each message */
    rmc_mark_t at;         /* `seq` is the next message to be finished */
    uint32_t stream;
    uint64_t live_seq; /* earlier messages are replayed history */
    bool owed;         /* messages before the first one offered are a loss */
    bool overtaken;    /* a later stream came first, so all of this one is a loss */
    rmc_end_of_stream_t ending;

    rmc_stream_reader_state_t state;
    uint64_t fresh_seq; /* an earlier session delivered the messages before this one */
    uint64_t plain_seq; /* from here on a message needs no flag and is no repeat */
    uint64_t stuck_seq; /* this message will never be consumed */
    /* On a channel that `confirms`: its owner has confirmed the messages before this one, */
    uint64_t confirmed_seq;
    uint64_t owner_base; /* and may keep a number of its own for the stream here */
    bool repeats;        /* starts before `fresh_seq`: see earlier_pending_seq */
    unsigned idle_polls;
    bool served;          /* rmc_recv has read from it since the library thread yielded */
    uint64_t last_header; /* has the flags of the last record read */
    rmc_assembly_t assembly;
    rmc_reader_memory_t memory;
    uint64_t starved_seq; /* the message that `memory` is about */
    rmc_shortage_t shortage;
    rmc_list_t pending;
    rmc_list_t in_channel;
    rmc_list_t in_turn; /* in the dispatcher's `active` or the channel's `blocked_readers` */
    rmc_list_t in_reports;
} rmc_stream_reader_t;

/* Adds the reader to its channel, once the first group of its fields is set. */
void rmc_stream_reader_attach(rmc_stream_reader_t *reader);

/* Takes the reader off every list and frees what it owns. */
void rmc_stream_reader_fini(rmc_stream_reader_t *reader);

/* Schedules the reader, after more data or the stream's end has arrived. */
void rmc_stream_reader_wake(rmc_stream_reader_t *reader);

/* Delivers a batch. Returns false if the reader only polled a mapped log and found nothing. */
bool rmc_stream_reader_run(rmc_stream_reader_t *reader);

/* If the next record is a whole message for `posted`, which has a waiter, delivers the message and
 * returns true. */
bool rmc_stream_reader_serve(rmc_stream_reader_t *reader, rmc_posted_receive_t *posted);

/* Whether any reader on a list, linked by `in_turn`, has a message. */
bool rmc_stream_readers_have_message(rmc_list_t *readers);

/* Stops polling an idle reader, and asks its sender for a wake-up. Does nothing to a reader with
 * work. */
void rmc_stream_reader_stop_polling(rmc_stream_reader_t *reader);

/* The first message that is still pending in an earlier reader of the same stream, or UINT64_MAX. A
 * reader that skips this message as a duplicate must not acknowledge it. */
uint64_t rmc_stream_reader_earlier_pending_seq(const rmc_stream_reader_t *reader);

/* Counts a pending message as consumed. */
void rmc_stream_reader_mark_consumed(rmc_queued_message_t *queued);

/* On a channel that `confirms`: counts the delivered messages before `seq` as consumed. */
void rmc_stream_reader_confirm(rmc_stream_reader_t *reader, uint64_t seq);

/* Ends the reader at message `seq`, which cannot be delivered. */
void rmc_stream_reader_fail(rmc_stream_reader_t *reader, uint64_t seq, int status);

/* The channel is closing. Nothing more is consumed, except a message whose callback is running. */
void rmc_stream_reader_abandon(rmc_stream_reader_t *reader);

#endif
