#include "stats/encoding.h"

#include "channels/names.h"
#include "core/base/array.h"
#include "core/wire/codec.h"

#include <assert.h>
#include <stdlib.h>

/* The node's row is the longest: five texts, a name, and at most 255 numbers. */
#define ROW_MAX 4096U

void rmc_encoded_snapshot_add(rmc_encoded_snapshot_t *encoded, const void *bytes, size_t size)
{
    if (encoded->status == 0 && size > encoded->limit - encoded->size)
        encoded->status = RMC_ELIMIT;
    if (encoded->status != 0 || size == 0)
        return;
    uint8_t *grown =
        rmc_array_reserve(encoded->bytes, &encoded->capacity, encoded->size + size, sizeof *grown);
    if (grown == NULL) {
        encoded->status = RMC_ENOMEM;
        return;
    }
    encoded->bytes = grown;
    memcpy(encoded->bytes + encoded->size, bytes, size);
    encoded->size += size;
}

static void code_name(rmc_codec_t *codec, rmc_name_t *name, const char *job)
{
    uint8_t present = name->job != NULL;

    rmc_codec_u8(codec, &present);
    rmc_codec_u32(codec, &name->rank);
    rmc_codec_bytes(codec, &name->incarnation, sizeof name->incarnation);
    name->job = present ? job : NULL;
}

static size_t write_row(rmc_row_kind_t kind, const void *row, uint8_t *bytes)
{
    rmc_codec_t codec = rmc_codec_writer(bytes, ROW_MAX);
    const rmc_field_t *field = rmc_row_layouts[kind].fields;

    rmc_codec_u8(&codec, &(uint8_t){(uint8_t)kind});
    for (; !rmc_field_is_number(field); field++) {
        if (field->kind == RMC_FIELD_TEXT) {
            const char *text = rmc_field_text(field, row);
            rmc_codec_bytes(&codec, (char *)text, strlen(text) + 1);
        } else {
            rmc_name_t name = *(const rmc_name_t *)rmc_field_at(field, row);
            code_name(&codec, &name, NULL);
        }
    }
    uint8_t count = 0;
    while (field[count].key != NULL)
        count++;
    rmc_codec_u8(&codec, &count);
    for (; field->key != NULL; field++)
        rmc_codec_u64(&codec, &(uint64_t){rmc_field_number(field, row)});
    assert(!codec.failed);
    return (size_t)(codec.at - bytes);
}

void rmc_encoded_snapshot_add_row(rmc_encoded_snapshot_t *encoded, rmc_row_kind_t kind,
                                  const void *row)
{
    uint8_t bytes[ROW_MAX];

    if (kind == RMC_ROW_NODE && encoded->status == RMC_ELIMIT)
        encoded->status = 0;
    else if (kind != RMC_ROW_NODE && encoded->status == 0 &&
             encoded->limit - encoded->size < 2 * ROW_MAX)
        encoded->status = RMC_ELIMIT;
    if (encoded->status == 0)
        rmc_encoded_snapshot_add(encoded, bytes, write_row(kind, row, bytes));
}

/* Gives the text where it lies. Whatever another node sent may be bound for a terminal. */
static const char *read_text(rmc_codec_t *codec)
{
    const char *text = (const char *)codec->at;
    uint8_t *end = memchr(text, '\0', rmc_codec_left(codec));

    rmc_codec_require(codec, end != NULL && (*text == '\0' || rmc_name_is_valid(text)));
    if (end != NULL)
        codec->at = end + 1;
    return text;
}

static void read_row(rmc_codec_t *codec, rmc_row_kind_t kind, const char *job, char *row)
{
    const rmc_field_t *field = rmc_row_layouts[kind].fields;

    for (; !rmc_field_is_number(field); field++) {
        void *at = row + field->offset;
        if (field->kind == RMC_FIELD_TEXT) {
            *(const char **)at = read_text(codec);
        } else {
            code_name(codec, at, job);
            rmc_codec_require(codec, field->label == NULL || ((rmc_name_t *)at)->job != NULL);
        }
    }
    uint8_t count = 0;
    for (rmc_codec_u8(codec, &count); count > 0; count--) {
        uint64_t number = 0;
        rmc_codec_u64(codec, &number);
        if (field->key == NULL)
            continue;
        void *at = row + field->offset;
        if ((field++)->kind == RMC_FIELD_FLAG)
            *(bool *)at = number != 0;
        else
            *(uint64_t *)at = number;
    }
}

/* Counts the rows of each kind and, if `rows` is given, reads each into its place there. */
static bool read_rows(const uint8_t *bytes, size_t size, const char *job, void **const *rows,
                      size_t *counts)
{
    rmc_codec_t codec = rmc_codec_reader(bytes, size);

    memset(counts, 0, RMC_ROW_KINDS * sizeof *counts);
    while (rmc_codec_left(&codec) > 0 && !codec.failed) {
        union {
            rmc_snapshot_t node;
            rmc_channel_stats_t channel;
            rmc_peer_stats_t peer;
            rmc_receiver_stats_t receiver;
        } scratch;
        uint8_t kind = 0;

        rmc_codec_u8(&codec, &kind);
        if (kind >= RMC_ROW_KINDS)
            return false;
        read_row(&codec, kind, job,
                 rows != NULL ? rows[kind][counts[kind]] : memset(&scratch, 0, sizeof scratch));
        counts[kind]++;
    }
    return !codec.failed && counts[RMC_ROW_NODE] == 1;
}

int rmc_snapshot_decode(const rmc_encoded_snapshot_t *encoded, const char *job,
                        rmc_snapshot_t **out)
{
    size_t counts[RMC_ROW_KINDS];
    if (encoded->status == RMC_ENOMEM)
        return RMC_ENOMEM;
    if (encoded->status != 0 || encoded->size == 0 ||
        !read_rows(encoded->bytes, encoded->size, job, NULL, counts))
        return RMC_EPROTO;

    /* For each kind its rows and then the pointers to them, the snapshot itself first. */
    size_t size = encoded->size + strlen(job) + 1;
    for (size_t kind = 0; kind < RMC_ROW_KINDS; kind++)
        size += counts[kind] * (rmc_row_layouts[kind].size + sizeof(uint64_t));
    void *block = calloc(1, size);
    if (block == NULL)
        return RMC_ENOMEM;

    void **rows[RMC_ROW_KINDS];
    char *at = block;
    for (size_t kind = 0; kind < RMC_ROW_KINDS; kind++) {
        rows[kind] = (void *)(at + counts[kind] * rmc_row_layouts[kind].size);
        for (size_t i = 0; i < counts[kind]; i++, at += rmc_row_layouts[kind].size)
            rows[kind][i] = at;
        at += counts[kind] * sizeof(uint64_t);
    }
    char *own_job = mempcpy(at, encoded->bytes, encoded->size);
    memcpy(own_job, job, strlen(job) + 1);
    read_rows((const uint8_t *)at, encoded->size, own_job, rows, counts);

    rmc_snapshot_t *snapshot = block;
    snapshot->channels = (const void *)rows[RMC_ROW_CHANNEL];
    snapshot->channel_count = counts[RMC_ROW_CHANNEL];
    snapshot->peers = (const void *)rows[RMC_ROW_PEER];
    snapshot->peer_count = counts[RMC_ROW_PEER];
    snapshot->receivers = (const void *)rows[RMC_ROW_RECEIVER];
    snapshot->receiver_count = counts[RMC_ROW_RECEIVER];
    *out = snapshot;
    return 0;
}
