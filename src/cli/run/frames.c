#include "cli/run/frames.h"

#include "cli/common/display.h"

#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LINE_SIZE_MAX (1U << 20)

/* ssh makes the descriptors that it shares non-blocking. */
static bool write_all(int fd, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = write(fd, (const char *)bytes + done, size - done);
        if (count < 0 && errno != EINTR && errno != EAGAIN)
            return false;
        if (count < 0)
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        done += count > 0 ? (size_t)count : 0;
    }
    return true;
}

bool frame_write(int fd, frame_t frame)
{
    uint32_t header[] = {htonl(frame.type), htonl(frame.rank), htonl(frame.size)};
    return write_all(fd, header, sizeof(header)) && write_all(fd, frame.bytes, frame.size);
}

void inflow_append(inflow_t *inflow, const char *bytes, size_t size)
{
    if (size == 0)
        return;
    if (inflow->start > 0) {
        inflow->end -= inflow->start;
        memmove(inflow->bytes, inflow->bytes + inflow->start, inflow->end);
        inflow->start = 0;
    }
    if (inflow->end + size > inflow->capacity) {
        inflow->capacity = 2 * inflow->end + size;
        inflow->bytes = reallocate_or_exit(inflow->bytes, inflow->capacity, 1);
    }
    memcpy(inflow->bytes + inflow->end, bytes, size);
    inflow->end += size;
}

bool inflow_read(inflow_t *inflow, int fd)
{
    char chunk[FRAME_CHUNK_SIZE];
    ssize_t size = read(fd, chunk, sizeof(chunk));

    if (size > 0)
        inflow_append(inflow, chunk, (size_t)size);
    return size > 0 || (size < 0 && (errno == EAGAIN || errno == EINTR));
}

void inflow_fini(inflow_t *inflow)
{
    free(inflow->bytes);
    *inflow = (inflow_t){0};
}

bool inflow_take_frame(inflow_t *inflow, frame_t *frame)
{
    uint32_t header[3];
    size_t size = inflow->end - inflow->start;

    if (size < sizeof(header))
        return false;
    memcpy(header, inflow->bytes + inflow->start, sizeof(header));
    *frame = (frame_t){ntohl(header[0]), ntohl(header[1]), ntohl(header[2]),
                       inflow->bytes + inflow->start + sizeof(header)};
    if (size - sizeof(header) < frame->size)
        return false;
    inflow->start += sizeof(header) + frame->size;
    return true;
}

bool inflow_take_line(inflow_t *inflow, bool is_over, const char **line, size_t *size)
{
    *size = inflow->end - inflow->start;
    if (*size == 0)
        return false;
    *line = inflow->bytes + inflow->start;
    const char *newline = memchr(*line, '\n', *size);
    if (newline == NULL && !is_over && *size < LINE_SIZE_MAX)
        return false;
    if (newline != NULL)
        *size = (size_t)(newline - *line);
    inflow->start += *size + (newline != NULL);
    return true;
}
