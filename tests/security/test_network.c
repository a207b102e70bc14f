/* A sealed job on test hosts 1 and 2, and an outsider on host 3 who has all their packets. */
#include "core/wire/packet.h"
#include "core/wire/seal.h"
#include "security/member.h"
#include "security/tap.h"

#include <unistd.h>

#define SECRET "launch /bin/secret"
#define SETTINGS "\"hosts\": \"10.77.0.[1-2]\", \"udp\": {\"offload\": false}"
#define UNSEALED SETTINGS ", \"security\": \"none\""

/* Where the fields of a packet's prefix are. */
enum { VERSION_AT = 1, TYPE_AT = 2, JOB_TAG_AT = 12 };
enum { OUTSIDER = 3 };

static const uint8_t key[RMC_KEY_SIZE] = {1, 2, 3};
static rmc_job_t *job;
static member_t alice = {.key = key}, bob = {.key = key};
static tap_t *recording; /* of host 1 */
static tap_t *replies;   /* of the outsider's host */
static int outsider;

static void start(void)
{
    /* With "security" set, the job makes no key: each node here has its own, or none. */
    job = rmc_job_create(&(rmc_job_transport_t){"udp", true, "{\"security\": \"none\"}"}, 3);
    job->transport.config_json = "{\"transports\": \"udp\"}";
    job->size = 0;
    recording = tap_create(job->lab, 1);
    replies = tap_create(job->lab, OUTSIDER);
    outsider = tap_socket(job->lab, OUTSIDER);
}

static void stop(void)
{
    if (job == NULL)
        return;
    close(outsider);
    tap_destroy(recording);
    tap_destroy(replies);
    rmc_job_destroy(job);
}

TestSuite(network, .init = start, .fini = stop, .timeout = 120);

static void converse(const char *settings)
{
    member_start(&alice, job, 0, settings);
    member_start(&bob, job, 1, settings);
    member_meet(job, &alice, &bob);
    member_pass(job, &alice, &bob, SECRET);
    member_pass(job, &bob, &alice, SECRET);
}

/* Records a whole run, to its goodbyes. */
static void record_run(const char *settings)
{
    converse(settings);
    rmc_job_close(job, 1, 0);
    rmc_job_close(job, 0, 0);
    tap_read(recording);
}

static void inject(const datagram_t *datagram, int to)
{
    tap_send(outsider, datagram, to);
    rmc_progress(job->nodes[to - 1], 0);
}

/* Each packet goes to both hosts: to its addressee, and back to its sender. */
static void replay(void)
{
    for (size_t i = 0; i < recording->count; i++) {
        for (int to = 1; to <= 2; to++) {
            if (job->nodes[to - 1] != NULL)
                inject(&recording->datagrams[i], to);
        }
    }
}

static void assert_undisturbed(void)
{
    member_pass(job, &alice, &bob, "still here");
    member_pass(job, &bob, &alice, "so am I");
    cr_assert(alice.joins == 1 && bob.joins == 1);
    cr_assert(alice.troubles == 0 && bob.troubles == 0);
}

static void assert_no_state_and_no_reply(void)
{
    cr_assert(member_peers(&alice) == 2 && member_peers(&bob) == 2);
    tap_read(replies);
    for (size_t i = 0; i < replies->count; i++)
        cr_assert_neq(replies->datagrams[i].to, OUTSIDER);
}

static bool is_recorded(const char *text)
{
    bool found = false;
    for (const datagram_t *at = recording->datagrams; at < recording->datagrams + recording->count;
         at++)
        found |= memmem(at->bytes, at->size, text, strlen(text)) != NULL;
    return found;
}

/* The latest of its type from Alice, probes aside. */
static datagram_t *find_recorded(rmc_packet_type_t type)
{
    tap_read(recording);
    for (size_t i = recording->count; i-- > 0;) {
        datagram_t *datagram = &recording->datagrams[i];
        if (datagram->from == 1 && datagram->bytes[TYPE_AT] == (type | RMC_PACKET_SEALED) &&
            datagram->size > RMC_DATA_HEADER + RMC_SEAL_OVERHEAD)
            return datagram;
    }
    return NULL;
}

Test(network, a_capture_holds_no_payload_or_name)
{
    record_run(SETTINGS);
    cr_assert_not_null(find_recorded(RMC_PACKET_DATA));
    cr_assert(!is_recorded("secret") && !is_recorded("news") && !is_recorded(job->name));

    alice.key = bob.key = NULL;
    record_run(UNSEALED);
    cr_assert(is_recorded(SECRET) && is_recorded("news") && is_recorded(job->name));
}

static void inject_with_each_bit_changed(const datagram_t *datagram)
{
    for (size_t bit = 0; bit < 8 * datagram->size; bit++) {
        datagram_t changed = *datagram;
        changed.bytes[bit / 8] ^= 1 << bit % 8;
        inject(&changed, 2);
    }
}

Test(network, a_packet_with_any_bit_changed_does_nothing)
{
    converse(SETTINGS);
    datagram_t hello = *find_recorded(RMC_PACKET_HELLO);
    datagram_t link = *find_recorded(RMC_PACKET_LINK);

    /* Bob must not have seen the original, or the copies would be dropped as mere repeats. */
    rmc_lab_cut_one_way(job->lab, 1, 2);
    job->driven[0] = false;
    tap_read(recording);
    recording->count = 0;
    cr_assert_eq(rmc_send(alice.news, RMC_TAG_FIRST, "held up", 7, 0), 0);
    while (find_recorded(RMC_PACKET_DATA) == NULL)
        rmc_progress(alice.node, 0);
    datagram_t data = *find_recorded(RMC_PACKET_DATA);

    inject_with_each_bit_changed(&hello);
    inject_with_each_bit_changed(&link);
    inject_with_each_bit_changed(&data);
    size_t past_prefixes = hello.size + link.size + data.size - 3 * (JOB_TAG_AT + sizeof(uint32_t));
    RMC_JOB_UNTIL(job, member_stats(&bob).packets_unauthentic >= 8 * past_prefixes);
    cr_assert_eq(bob.received, 1);
    cr_assert_eq(bob.errors, 1, "one complaint stands for all the bad hellos");
    assert_no_state_and_no_reply();

    inject(&data, 2);
    RMC_JOB_UNTIL(job, bob.received == 2);
    cr_assert_str_eq(bob.last, "held up");
    rmc_lab_heal(job->lab, 1);
    job->driven[0] = true;
    assert_undisturbed();
}

/* Most of a batch is decrypted straight into the ring, before its tag has been checked. */
Test(network, a_changed_packet_within_a_batch_does_nothing)
{
    enum { BATCH = 6, CHANGED = 3 };
    static char text[200000];
    datagram_t batch[BATCH];
    size_t count = 0;

    memset(text, 'x', sizeof text - 1);
    member_start(&alice, job, 0, SETTINGS);
    member_start(&bob, job, 1, "\"hosts\": \"10.77.0.[1-2]\"");
    member_meet(job, &alice, &bob);
    member_pass(job, &alice, &bob, text); /* Bob's ring is now a large one */

    rmc_lab_cut_one_way(job->lab, 1, 2);
    job->driven[0] = false;
    tap_read(recording);
    recording->count = 0;
    cr_assert_eq(rmc_send(alice.news, RMC_TAG_FIRST, text, 20000, 0), 0);
    for (size_t i = 0; count < BATCH; i++) {
        for (; recording->count == i; tap_read(recording))
            rmc_progress(alice.node, 0);
        if (recording->datagrams[i].from == 1 && recording->datagrams[i].size > 1000)
            batch[count++] = recording->datagrams[i];
    }
    batch[CHANGED].bytes[500] ^= 1;
    tap_send_batch(outsider, batch, BATCH, 2);
    RMC_JOB_UNTIL(job, member_stats(&bob).packets_unauthentic > 0);

    rmc_lab_heal(job->lab, 1);
    job->driven[0] = true;
    RMC_JOB_UNTIL(job, bob.received == 2);
    cr_assert_eq(bob.last_sum, 20000 * (uint64_t)'x');
    assert_undisturbed();
}

Test(network, another_job_with_the_same_key_does_nothing)
{
    record_run(SETTINGS ", \"job\": \"another\"");
    converse(SETTINGS);
    replay();
    cr_assert(alice.errors == 0 && bob.errors == 0, "jobs may share a port");

    /* Nor does it help to label its hellos as this job's. */
    size_t count = recording->count;
    const datagram_t *ours = find_recorded(RMC_PACKET_HELLO);
    recording->count = count;
    for (datagram_t *at = recording->datagrams; at < recording->datagrams + count; at++) {
        if (at->bytes[TYPE_AT] == ours->bytes[TYPE_AT])
            memcpy(at->bytes + JOB_TAG_AT, ours->bytes + JOB_TAG_AT, sizeof(uint32_t));
    }
    replay();
    RMC_JOB_UNTIL(job, bob.error_status == RMC_EAUTH);
    cr_assert(alice.received == 1 && bob.received == 1);
    assert_no_state_and_no_reply();
    assert_undisturbed();
}

Test(network, a_recording_of_an_earlier_run_does_nothing)
{
    record_run(SETTINGS);

    /* Before Alice is back, while the two link, and afterwards. */
    member_start(&bob, job, 1, SETTINGS);
    replay();
    cr_assert_gt(member_peers(&bob), 1, "the old hellos are authentic, and draw a challenge");
    cr_assert_eq(bob.joins, 0);
    member_start(&alice, job, 0, SETTINGS);
    replay();
    member_meet(job, &alice, &bob);
    replay();

    assert_undisturbed();
    cr_assert(alice.received == 1 && bob.received == 1);
    cr_assert(alice.errors == 0 && bob.errors == 0);
}

Test(network, repeated_and_reflected_packets_do_nothing)
{
    converse(SETTINGS);
    tap_read(recording);
    replay();

    RMC_JOB_UNTIL(job, member_stats(&bob).packets_replayed > 0);
    assert_undisturbed();
    cr_assert(alice.received == 2 && bob.received == 2);
    assert_no_state_and_no_reply();
}

static void assert_stranger_is_ignored(const uint8_t *its_key, const char *settings,
                                       const char *complaint)
{
    static member_t stranger;
    converse(SETTINGS);
    stranger.key = its_key;
    member_start(&stranger, job, 2, settings);

    RMC_JOB_UNTIL(job, member_stats(&bob).packets_unauthentic >= 5 && bob.errors > 0);
    cr_assert(bob.errors == 1 && bob.error_status == RMC_EAUTH);
    cr_assert_not_null(strstr(bob.error_text, complaint), "%s", bob.error_text);
    assert_undisturbed();
    assert_no_state_and_no_reply();
    cr_assert(stranger.joins == 0 && stranger.received == 0);
}

Test(network, a_node_with_another_key_gets_no_answer)
{
    assert_stranger_is_ignored((const uint8_t[RMC_KEY_SIZE]){9}, SETTINGS,
                               "on 10.77.0.3 and has another key");
}

Test(network, a_node_with_no_key_gets_no_answer)
{
    assert_stranger_is_ignored(NULL, UNSEALED, "on 10.77.0.3 and has no key");
}

Test(network, another_version_is_counted_and_reported_once)
{
    converse(SETTINGS);
    datagram_t hello = *find_recorded(RMC_PACKET_HELLO);
    hello.bytes[VERSION_AT]++;
    for (int i = 0; i < 10; i++)
        inject(&hello, 2);

    RMC_JOB_UNTIL(job, member_stats(&bob).packets_invalid == 10);
    assert_undisturbed();
    cr_assert(bob.errors == 1 && bob.error_status == RMC_EVERSION);
    assert_no_state_and_no_reply();
}
