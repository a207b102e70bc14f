#include "cli/input.h"

#include "cli/common/report.h"

#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BLOCK_SIZE ((size_t)128 << 10)

/* Some processors copy five times as fast if a read begins at such a boundary. */
#define ALIGNMENT 64

static bool make_room(input_t *input)
{
    size_t pending = input_pending(input);

    if (input->capacity < pending + BLOCK_SIZE + ALIGNMENT) {
        size_t capacity = 2 * (input->capacity > 0 ? input->capacity : BLOCK_SIZE);
        char *data = realloc(input->data, capacity);
        if (data == NULL)
            return false;
        input->data = data;
        input->capacity = capacity;
    }
    /* A long item is moved only once. */
    if (input->start >= ALIGNMENT || pending < BLOCK_SIZE) {
        size_t start = -((uintptr_t)input->data + pending) % ALIGNMENT;
        memmove(input->data + start, input->data + input->start, pending);
        input->start = start;
        input->end = start + pending;
    }
    return true;
}

int input_read(input_t *input)
{
    ssize_t size = make_room(input) ? read(input->fd, input->data + input->end, BLOCK_SIZE) : -1;
    if (size < 0 && errno != EINTR && errno != EAGAIN)
        return report(STATUS_FAILED, "cannot read the input: %s", strerror(errno));
    if (size > 0)
        input->end += (size_t)size;
    input->at_eof = size == 0;
    return STATUS_OK;
}
