/* What the rest of DSS may do to a buffer. */
#ifndef RMC_DSS_BUFFER_H
#define RMC_DSS_BUFFER_H

#include <rmcast/dss.h>

/* Appends `head` and then `body`, or neither. `body` may lie in the buffer itself. */
int rmc_buffer_append_parts(rmc_buffer_t *buffer, rmc_bytes_t head, rmc_bytes_t body);

int rmc_buffer_append(rmc_buffer_t *buffer, const void *data, size_t size);

/* An internal reader that fails leaves the cursor anywhere, so each public reader ends with this
 * call. If `rc` is an error, it moves the cursor back to `start`. Returns the result for the
 * user. */
int rmc_buffer_end_read(rmc_buffer_t *buffer, size_t start, int rc);

static inline size_t rmc_buffer_left(const rmc_buffer_t *buffer)
{
    return buffer->size - buffer->position;
}

static inline rmc_bytes_t rmc_buffer_rest(const rmc_buffer_t *buffer)
{
    rmc_bytes_t rest;
    rest.data = rmc_buffer_unread(buffer, &rest.size);
    return rest;
}

/* Drops `const` from a pointer that is only stored or freed. */
static inline void *rmc_unconst(const void *pointer)
{
    union {
        const void *in;
        void *out;
    } both = {pointer};
    return both.out;
}

#endif
