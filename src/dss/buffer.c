#include "dss/buffer.h"

#include <stdlib.h>
#include <string.h>

enum { FIRST_CAPACITY = 128 };

void rmc_buffer_init(rmc_buffer_t *buffer)
{
    *buffer = (rmc_buffer_t){0};
}

void rmc_buffer_fini(rmc_buffer_t *buffer)
{
    if (buffer == NULL)
        return;
    if (!buffer->is_view)
        free(buffer->data);
    rmc_buffer_init(buffer);
}

void rmc_buffer_view(rmc_buffer_t *buffer, const void *data, size_t size)
{
    *buffer = (rmc_buffer_t){.data = rmc_unconst(data), .size = size, .is_view = true};
}

const void *rmc_buffer_unread(const rmc_buffer_t *buffer, size_t *size)
{
    *size = rmc_buffer_left(buffer);
    return buffer->data == NULL ? (const uint8_t *)"" : buffer->data + buffer->position;
}

void rmc_buffer_clear(rmc_buffer_t *buffer)
{
    buffer->size = 0;
    buffer->position = 0;
}

void rmc_buffer_rewind(rmc_buffer_t *buffer)
{
    buffer->position = 0;
}

int rmc_buffer_reserve(rmc_buffer_t *buffer, size_t size)
{
    if (buffer->is_view)
        return RMC_EINVAL;
    if (size <= buffer->capacity - buffer->size)
        return 0;
    if (size > (size_t)PTRDIFF_MAX - buffer->size)
        return RMC_ENOMEM;

    size_t capacity = buffer->capacity < FIRST_CAPACITY ? FIRST_CAPACITY : 2 * buffer->capacity;
    if (capacity < buffer->size + size)
        capacity = buffer->size + size;
    uint8_t *data = realloc(buffer->data, capacity);
    if (data == NULL)
        return RMC_ENOMEM;
    buffer->data = data;
    buffer->capacity = capacity;
    return 0;
}

static void put(rmc_buffer_t *buffer, rmc_bytes_t bytes)
{
    if (bytes.size > 0)
        memcpy(buffer->data + buffer->size, bytes.data, bytes.size);
    buffer->size += bytes.size;
}

int rmc_buffer_append_parts(rmc_buffer_t *buffer, rmc_bytes_t head, rmc_bytes_t body)
{
    if (body.data == NULL && body.size > 0)
        return RMC_EINVAL;
    if (body.size > PTRDIFF_MAX)
        return RMC_ENOMEM;

    /* Growing moves the bytes, and with them a body that was borrowed from this buffer. Without
     * `volatile`, gcc moves the subtraction after the realloc and then warns about it. */
    volatile uintptr_t offset = (uintptr_t)body.data - (uintptr_t)buffer->data;
    int rc = rmc_buffer_reserve(buffer, head.size + body.size);
    if (rc != 0)
        return rc;
    if (offset < buffer->size)
        body.data = buffer->data + offset;
    put(buffer, head);
    put(buffer, body);
    return 0;
}

int rmc_buffer_append(rmc_buffer_t *buffer, const void *data, size_t size)
{
    return rmc_buffer_append_parts(buffer, (rmc_bytes_t){0}, (rmc_bytes_t){data, size});
}

int rmc_buffer_copy_payload(rmc_buffer_t *buffer, const rmc_buffer_t *source)
{
    return rmc_buffer_append_parts(buffer, (rmc_bytes_t){0}, rmc_buffer_rest(source));
}

void rmc_buffer_load(rmc_buffer_t *buffer, void *data, size_t size)
{
    rmc_buffer_fini(buffer);
    *buffer = (rmc_buffer_t){.data = data, .size = size, .capacity = size};
}

int rmc_buffer_unload(rmc_buffer_t *buffer, void **data, size_t *size)
{
    rmc_bytes_t rest = rmc_buffer_rest(buffer);
    void *owned = NULL;
    if (rest.size > 0) {
        owned = buffer->is_view ? malloc(rest.size) : buffer->data;
        if (owned == NULL)
            return RMC_ENOMEM;
        if (owned != rest.data)
            memmove(owned, rest.data, rest.size);
        buffer->data = NULL;
    }
    rmc_buffer_fini(buffer);
    *data = owned;
    *size = rest.size;
    return 0;
}

int rmc_buffer_end_read(rmc_buffer_t *buffer, size_t start, int rc)
{
    if (rc == 0)
        return 0;
    buffer->position = start;
    if (rc != RMC_ETRUNCATED && rc != RMC_EEND)
        return rc;
    return start == buffer->size ? RMC_EEND : RMC_ETRUNCATED;
}
