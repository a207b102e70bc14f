#include "core/latest/edge.h"

#include "core/base/array.h"

#include <assert.h>
#include <rmcast/error.h>
#include <stdlib.h>

/* All of a node's neighbours may start at once, so each starts with little. */
#define WINDOW_FIRST_BYTES (16 * RMC_KIB)
#define WINDOW_MIN_BYTES (4 * RMC_KIB)

/* A settled outbox keeps an array of at most this many entries. */
#define ENTRIES_KEPT 256U

void rmc_outbox_fini(rmc_outbox_t *outbox)
{
    for (size_t i = outbox->first; i < outbox->count; i++)
        rmc_value_unref(outbox->entries[i].value);
    free(outbox->entries);
}

void rmc_outbox_start(rmc_outbox_t *outbox, uint32_t session)
{
    rmc_outbox_fini(outbox);
    *outbox = (rmc_outbox_t){.session = session, .window_bytes = WINDOW_FIRST_BYTES};
}

static int make_room(rmc_outbox_t *outbox)
{
    if (outbox->first > 0 && outbox->first >= outbox->count / 2) {
        outbox->count -= outbox->first;
        outbox->next -= outbox->first;
        memmove(outbox->entries, outbox->entries + outbox->first,
                outbox->count * sizeof *outbox->entries);
        outbox->first = 0;
        return 0;
    }
    rmc_outbox_entry_t *entries =
        rmc_array_reserve(outbox->entries, &outbox->capacity, outbox->count + 1, sizeof *entries);
    if (entries == NULL)
        return RMC_ENOMEM;
    outbox->entries = entries;
    return 0;
}

int rmc_outbox_add(rmc_outbox_t *outbox, rmc_value_t *value, uint64_t now_ns)
{
    if (outbox->count == outbox->capacity && make_room(outbox) != 0)
        return RMC_ENOMEM;
    value->references++;
    outbox->entries[outbox->count++] = (rmc_outbox_entry_t){value, now_ns};
    outbox->end += rmc_value_wire_size(value);
    return 0;
}

void rmc_outbox_read(rmc_outbox_t *outbox, uint8_t *bytes, size_t size)
{
    assert(size <= rmc_outbox_sendable(outbox));
    while (size > 0) {
        const rmc_value_t *value = outbox->entries[outbox->next].value;
        size_t offset = outbox->sent - outbox->next_position;
        size_t part = rmc_min(size, rmc_value_wire_size(value) - offset);

        bytes = mempcpy(bytes, value->bytes + offset, part);
        size -= part;
        outbox->sent += part;
        if (offset + part == rmc_value_wire_size(value)) {
            outbox->next++;
            outbox->next_position = outbox->sent;
        }
    }
    outbox->highest = rmc_max(outbox->highest, outbox->sent);
}

static void send_from_acked(rmc_outbox_t *outbox)
{
    outbox->sent = outbox->acked;
    outbox->next = outbox->first;
    outbox->next_position = outbox->first_position;
}

static void release_acked(rmc_outbox_t *outbox)
{
    for (; outbox->first < outbox->count; outbox->first++) {
        rmc_value_t *value = outbox->entries[outbox->first].value;
        if (outbox->first_position + rmc_value_wire_size(value) > outbox->acked)
            break;
        outbox->first_position += rmc_value_wire_size(value);
        rmc_value_unref(value);
    }
    if (rmc_outbox_is_settled(outbox) && outbox->capacity > ENTRIES_KEPT) {
        free(outbox->entries);
        outbox->entries = NULL;
        outbox->first = outbox->count = outbox->capacity = 0;
    }
    if (outbox->sent <= outbox->acked)
        send_from_acked(outbox);
}

bool rmc_outbox_on_ack(rmc_outbox_t *outbox, const rmc_edge_position_t *ack, bool has_gap,
                       uint64_t most_bytes)
{
    if (ack->position > outbox->acked && ack->position <= outbox->highest) {
        outbox->window_bytes = rmc_clamp(outbox->window_bytes + (ack->position - outbox->acked) / 2,
                                         WINDOW_MIN_BYTES, rmc_max(most_bytes, WINDOW_MIN_BYTES));
        outbox->acked = ack->position;
        outbox->setbacks = 0;
        release_acked(outbox);
    }
    /* A gap in an earlier pass has been answered already. */
    if (!has_gap || ack->pass != outbox->pass)
        return true;
    outbox->pass++;
    /* The report may only have been overtaken. Two in a row are not. */
    if (ack->position < outbox->acked)
        return outbox->setbacks++ == 0;
    outbox->setbacks++;
    outbox->window_bytes = rmc_max(outbox->window_bytes / 2, WINDOW_MIN_BYTES);
    send_from_acked(outbox);
    return true;
}

void rmc_inbox_fini(rmc_inbox_t *inbox)
{
    rmc_value_unref(inbox->value);
}

static int begin_value(rmc_inbox_t *inbox)
{
    rmc_codec_t codec = rmc_codec_reader(inbox->header, sizeof inbox->header);
    rmc_value_header_t header;

    rmc_codec_value_header(&codec, &header);
    if (codec.failed)
        return RMC_EPROTO;
    if ((inbox->value = rmc_value_create(header.size)) == NULL)
        return RMC_ENOMEM;
    rmc_value_set_header(inbox->value, header);
    return 0;
}

/* Takes bytes up to the end of a header or of a value, and sets `*size` to their number. */
static int take_part(rmc_inbox_t *inbox, const uint8_t *bytes, size_t *size, rmc_inbox_fn accept,
                     void *arg)
{
    bool in_header = inbox->value == NULL;
    size_t end = in_header ? RMC_VALUE_HEADER : rmc_value_wire_size(inbox->value);

    *size = rmc_min(*size, end - inbox->filled);
    memcpy((in_header ? inbox->header : inbox->value->bytes) + inbox->filled, bytes, *size);
    size_t filled = inbox->filled + *size;
    int rc = in_header && filled == end ? begin_value(inbox) : 0;
    if (rc != 0)
        return rc;
    if (inbox->value != NULL && filled == rmc_value_wire_size(inbox->value)) {
        rc = accept(inbox->value, arg);
        if (rc == 0 || in_header) {
            rmc_value_unref(inbox->value);
            inbox->value = NULL;
        }
        filled = 0;
    }
    if (rc == 0)
        inbox->filled = filled;
    return rc;
}

int rmc_inbox_take(rmc_inbox_t *inbox, const rmc_edge_position_t *start, const uint8_t *bytes,
                   size_t size, rmc_inbox_fn accept, void *arg)
{
    rmc_edge_position_t *received = &inbox->received;

    if (!inbox->is_open || rmc_serial_after(start->session, received->session)) {
        rmc_inbox_fini(inbox);
        *inbox = (rmc_inbox_t){.is_open = true, .received.session = start->session};
    }
    if (start->session != received->session)
        return 0;
    received->pass = start->pass;
    inbox->has_gap = start->position > received->position;
    if (inbox->has_gap)
        return 0;
    for (uint64_t at; (at = received->position - start->position) < size;) {
        size_t part = size - at;
        int rc = take_part(inbox, bytes + at, &part, accept, arg);
        if (rc != 0)
            return rc;
        received->position += part;
    }
    return 0;
}
