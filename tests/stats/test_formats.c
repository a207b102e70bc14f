/* A snapshot in its wire encoding, as JSON and as metrics. */
#include "core/base/base.h"
#include "stats/encoding.h"

#include <criterion/criterion.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#define AWKWARD "a \"b\" \\ é"

static rmc_encoded_snapshot_t encode_sample(const char *channel)
{
    const rmc_name_t guest = {"", RMC_RANK_NONE, {{0xab, 0xcd, 0xef, 0x01}}};
    rmc_encoded_snapshot_t encoded = {.limit = RMC_ENCODED_SNAPSHOT_MAX};

    rmc_encoded_snapshot_add_row(&encoded, RMC_ROW_CHANNEL,
                                 &(rmc_channel_stats_t){.name = channel,
                                                        .sends = true,
                                                        .laggard = guest,
                                                        .waited_ns = 1500000007,
                                                        .counters.evictions = UINT64_MAX});
    rmc_encoded_snapshot_add_row(
        &encoded, RMC_ROW_PEER,
        &(rmc_peer_stats_t){.name = guest, .transport = "udp", .address = "::1"});
    rmc_encoded_snapshot_add_row(
        &encoded, RMC_ROW_RECEIVER,
        &(rmc_receiver_stats_t){.channel = channel, .peer = guest, .lag_bytes = 9});
    rmc_encoded_snapshot_add_row(&encoded, RMC_ROW_NODE,
                                 &(rmc_snapshot_t){.name = {.job = "", .rank = 3},
                                                   .host = "h",
                                                   .program = "p",
                                                   .interface = "",
                                                   .address = "",
                                                   .provider = "",
                                                   .stats.accesses_by_rdma = 5});
    return encoded;
}

static rmc_snapshot_t *sample(void)
{
    rmc_encoded_snapshot_t encoded = encode_sample(AWKWARD);
    rmc_snapshot_t *snapshot;
    cr_assert_eq(rmc_snapshot_decode(&encoded, "j\"", &snapshot), 0);
    free(encoded.bytes);
    return snapshot;
}

/* A field that is missing from its table would leave more of a gap than padding does. */
Test(formats, the_tables_cover_every_field)
{
    static const size_t sizes[] = {[RMC_FIELD_TEXT] = sizeof(char *),
                                   [RMC_FIELD_NAME] = sizeof(rmc_name_t),
                                   [RMC_FIELD_FLAG] = sizeof(bool),
                                   [RMC_FIELD_GAUGE] = sizeof(uint64_t),
                                   [RMC_FIELD_COUNTER] = sizeof(uint64_t)};
    const size_t counters_room =
        sizeof((rmc_peer_stats_t){0}.counters_room) - sizeof(rmc_counters_t);
    const size_t uncovered[RMC_ROW_KINDS] = {
        [RMC_ROW_NODE] = offsetof(rmc_snapshot_t, name) + sizeof((rmc_snapshot_t){0}.stats_room) -
                         sizeof(rmc_stats_t),
        [RMC_ROW_CHANNEL] = counters_room,
        [RMC_ROW_PEER] = counters_room,
    };

    for (size_t kind = 0; kind < RMC_ROW_KINDS; kind++) {
        size_t covered = uncovered[kind];
        for (const rmc_field_t *field = rmc_row_layouts[kind].fields; field->key != NULL; field++)
            covered += sizes[field->kind];
        cr_assert_lt(rmc_row_layouts[kind].size - covered, 8, "%s", rmc_row_layouts[kind].name);
    }
}

Test(formats, json_keeps_text_as_text)
{
    rmc_snapshot_t *snapshot = sample();
    char *text;
    cr_assert_eq(rmc_snapshot_to_json(snapshot, &text), 0);
    json_t *root = json_loads(text, 0, NULL);
    const char *job, *channel, *incarnation;
    json_int_t rank, accesses, evictions;
    int sends;
    cr_assert_eq(json_unpack(root, "{s{ss sI} sI s[{ss sb sI s{sn ss}}]}", "name", "job", &job,
                             "rank", &rank, "accesses_by_rdma", &accesses, "channels", "name",
                             &channel, "sends", &sends, "evictions", &evictions, "laggard", "rank",
                             "incarnation", &incarnation),
                 0, "%s", text);
    cr_assert_str_eq(job, "j\"");
    cr_assert_str_eq(channel, AWKWARD);
    cr_assert_str_eq(incarnation, "abcdef01000000000000000000000000");
    cr_assert(rank == 3 && accesses == 5 && sends && evictions == INT64_MAX);
    json_decref(root);
    free(text);
    rmc_snapshot_free(snapshot);
}

Test(formats, metrics_have_units_and_escaped_labels)
{
    static const char *const lines[] = {
        ("# TYPE rmcast_channel_waited_seconds_total counter\n"
         "rmcast_channel_waited_seconds_total{rmcast_job=\"j\\\"\",node=\"3\","
         "channel=\"a \\\"b\\\" \\\\ é\"} 1.500000007\n"),
        ("rmcast_peer_info{rmcast_job=\"j\\\"\",node=\"3\",peer=\"guest-abcdef01\","
         "transport=\"udp\",address=\"::1\"} 1\n"),
        "rmcast_node_accesses_by_rdma_total{rmcast_job=\"j\\\"\",node=\"3\"} 5\n",
    };
    rmc_snapshot_t *snapshot = sample();
    char *text;
    cr_assert_eq(rmc_snapshots_to_prometheus((const rmc_snapshot_t *[]){snapshot}, 1, &text), 0);
    for (size_t i = 0; i < RMC_COUNT(lines); i++)
        cr_assert_not_null(strstr(text, lines[i]), "no %s in %s", lines[i], text);
    free(text);
    cr_assert_eq(rmc_snapshots_to_prometheus((const rmc_snapshot_t *[]){NULL}, 1, &text),
                 RMC_EINVAL);
    rmc_snapshot_free(snapshot);
}

Test(formats, an_encoded_snapshot_with_control_characters_is_refused)
{
    static const char *const names[] = {"\x1b[2J", "a\nb", "\xff", "\xc2\x9b"};
    for (size_t i = 0; i < RMC_COUNT(names); i++) {
        rmc_encoded_snapshot_t encoded = encode_sample(names[i]);
        cr_assert_eq(rmc_snapshot_decode(&encoded, "j", &(rmc_snapshot_t *){NULL}), RMC_EPROTO);
        free(encoded.bytes);
    }
}

Test(formats, a_damaged_encoded_snapshot_is_refused_or_can_be_printed)
{
    rmc_encoded_snapshot_t encoded = encode_sample("c");
    rmc_snapshot_t *snapshot;
    for (rmc_encoded_snapshot_t cut = encoded; cut.size-- > 0;)
        cr_assert_eq(rmc_snapshot_decode(&cut, "j", &snapshot), RMC_EPROTO);

    static const uint8_t damage[] = {0, 1, 2, 3, '\n', 0xff};
    for (size_t at = 0; at < encoded.size; at++) {
        uint8_t sound = encoded.bytes[at];
        for (size_t i = 0; i < RMC_COUNT(damage); i++) {
            encoded.bytes[at] = damage[i];
            char *text;
            if (rmc_snapshot_decode(&encoded, "j", &snapshot) != 0)
                continue;
            if (rmc_snapshot_to_json(snapshot, &text) != 0)
                cr_assert_fail("byte %zu as %u", at, damage[i]);
            free(text);
            rmc_snapshot_free(snapshot);
        }
        encoded.bytes[at] = sound;
    }
    free(encoded.bytes);
}
