/* rmcast dss: prints a CBOR sequence as JSON. */
#include "cli/common/command.h"
#include "cli/common/report.h"
#include "cli/common/timing.h"
#include "cli/input.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ITEM_MAX ((size_t)1 << 30)

/* Each attempt at an unfinished item scans it from its start. Trying again only once it has
 * doubled, or the writer pauses, keeps the work linear. */
static int read_more(input_t *input)
{
    size_t enough = 2 * input_pending(input);
    struct pollfd readable = {.fd = input->fd, .events = POLLIN};
    int status;
    poll(&readable, 1, -1);
    do
        status = input_read(input);
    while (status == STATUS_OK && !input->at_eof && input_pending(input) < enough &&
           input_pending(input) <= ITEM_MAX && poll(&readable, 1, INPUT_PAUSE_MS) > 0);
    return status;
}

/* Prints the whole items that have been read. `*offset` counts their bytes. */
static int print_items(input_t *input, uint64_t *offset)
{
    while (input_pending(input) > 0) {
        rmc_buffer_t items;
        char *json;
        rmc_buffer_view(&items, input->data + input->start, input_pending(input));
        int rc = rmc_unpack_json(&items, &json);
        if ((rc == RMC_ETRUNCATED || rc == RMC_ELENGTH) && !input->at_eof)
            break;
        if (rc != 0)
            return report(STATUS_FAILED, "the item at byte %" PRIu64 ": %s", *offset,
                          rmc_strerror(rc));
        puts(json);
        free(json);

        size_t left;
        rmc_buffer_unread(&items, &left);
        *offset += input_pending(input) - left;
        input->start = input->end - left;
    }
    if (input_pending(input) > ITEM_MAX)
        return report(STATUS_FAILED, "the item at byte %" PRIu64 " is larger than 1 GiB", *offset);
    return STATUS_OK;
}

static int dss(const options_t *options)
{
    const char *path = options->operands[0];
    bool is_stdin = path == NULL || strcmp(path, "-") == 0;
    input_t input = {.fd = is_stdin ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC)};
    if (input.fd < 0)
        return report(STATUS_FAILED, "cannot open %s: %s", path, strerror(errno));

    int status = STATUS_OK;
    uint64_t offset = 0;
    while (status == STATUS_OK && !input.at_eof && fflush(stdout) == 0) {
        status = read_more(&input);
        if (status == STATUS_OK)
            status = print_items(&input, &offset);
    }
    free(input.data);
    close(input.fd);
    return status;
}

const command_t command_dss = {
    .name = "dss",
    .summary = "print packed data (a CBOR sequence) as JSON",
    .details =
        "Prints the CBOR sequence in FILE, or on standard input, as JSON: an item a line.\n\n"
        "Examples:\n"
        "  rmcast dss < buffer.cbor\n"
        "  printf '\\202\\001\\142hi' | rmcast dss\n",
    .operands = OPERANDS_OPTIONAL_FILE,
    .run = dss,
};
