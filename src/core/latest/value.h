/* A value is one record of a latest channel. The table and any number of edges may hold it. */
#ifndef RMC_CORE_LATEST_VALUE_H
#define RMC_CORE_LATEST_VALUE_H

#include "core/base/list.h"
#include "core/wire/values.h"

typedef struct rmc_value {
    rmc_value_header_t header;
    uint32_t references;

    /* While it is in the table. */
    bool announced; /* it has been offered to the program */
    struct rmc_source *source;
    uint64_t from;    /* the key of the peer that brought it; 0: none */
    uint64_t version; /* of the table, when the value entered `order` */
    rmc_list_t in_source, in_order, in_news;

    uint8_t bytes[]; /* as on the wire: the header, then the payload */
} rmc_value_t;

/* With one reference, and a payload for the caller to write. NULL if memory runs out. */
rmc_value_t *rmc_value_create(size_t size);
void rmc_value_set_header(rmc_value_t *value, rmc_value_header_t header);

/* Accepts NULL. */
void rmc_value_unref(rmc_value_t *value);

static inline uint8_t *rmc_value_payload(rmc_value_t *value)
{
    return value->bytes + RMC_VALUE_HEADER;
}

static inline size_t rmc_value_wire_size(const rmc_value_t *value)
{
    return RMC_VALUE_HEADER + (size_t)value->header.size;
}

#endif
