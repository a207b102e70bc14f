/* A snapshot as bytes: its rows, end to end. docs/protocol.md has the layout. */
#ifndef RMC_STATS_ENCODING_H
#define RMC_STATS_ENCODING_H

#include "stats/fields.h"

/* The most that one node sends another. */
#define RMC_ENCODED_SNAPSHOT_MAX RMC_MIB

/* Set `limit` and zero the rest. The owner frees `bytes`. */
typedef struct rmc_encoded_snapshot {
    size_t limit;
    uint8_t *bytes;
    size_t size;
    size_t capacity;
    int status; /* once RMC_ENOMEM or RMC_ELIMIT, nothing more is added */
} rmc_encoded_snapshot_t;

void rmc_encoded_snapshot_add(rmc_encoded_snapshot_t *encoded, const void *bytes, size_t size);

/* `row` is the struct that `kind` stands for. The node's row comes last, and always fits. */
void rmc_encoded_snapshot_add_row(rmc_encoded_snapshot_t *encoded, rmc_row_kind_t kind,
                                  const void *row);

/* Makes a snapshot in one allocation. RMC_EPROTO: the bytes are malformed. */
int rmc_snapshot_decode(const rmc_encoded_snapshot_t *encoded, const char *job,
                        rmc_snapshot_t **out);

#endif
