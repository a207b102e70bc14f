/* What the job's view holds for agreed channels: a record of each, and a note from each member. */
#ifndef RMC_CORE_WIRE_CHANNEL_RECORD_H
#define RMC_CORE_WIRE_CHANNEL_RECORD_H

#include "core/base/base.h"

/* As many as fit in a frame. */
#define RMC_RECORD_VOTERS_MAX 15U

#define RMC_NOTE_SIZE 40U

/* A subscriber's words about itself, which membership does not read. */
typedef struct rmc_note {
    uint32_t version; /* counts the subscription's notes, from 1 */
    uint8_t bytes[RMC_NOTE_SIZE];
} rmc_note_t;

typedef struct rmc_recorded_voter {
    uint64_t id;
    uint32_t join_id;
    uint32_t address; /* a hash; 0: it has no network */
} rmc_recorded_voter_t;

enum {
    RMC_RECORD_STARTED = 0x01, /* without this, the record is a founder's claim */
    RMC_RECORD_DOUBTED = 0x02, /* a node that is out of touch may know of later voters */
    /* A voter has accepted other voters for the next epoch, and may never hear if they were chosen.
     */
    RMC_RECORD_CHANGING = 0x04,
};

/* One founding of an agreed channel, and its latest known voters. */
typedef struct rmc_channel_record {
    uint64_t channel;    /* the hash of its name */
    uint64_t epoch;      /* the founding's id, above a 32-bit count */
    uint32_t generation; /* a started record replaces the channel's records of lower generations */
    uint32_t revision;   /* within the epoch; a later one withdraws `ended` and the doubt */
    uint32_t member_count;
    uint32_t size_setting, voters_setting; /* hashes of what every member must be configured with */
    uint16_t closed; /* a bit for each voter that has itself said that it will not vote again */
    uint16_t ended;  /* and for each whose process is proven to have ended */
    uint8_t flags;
    uint8_t voter_count;
    rmc_recorded_voter_t voters[RMC_RECORD_VOTERS_MAX];
} rmc_channel_record_t;

#endif
