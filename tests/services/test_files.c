/* File broadcast as a library call, and how an acceptor handles a sender that breaks the protocol.
 * tests/cli has whole trees, full disks and interruptions. */
#include "calls.h"
#include "nfs.h"

#include "services/files/source.h"
#include "services/files/topic.h"

#include <unistd.h>

static char scratch[] = "/tmp/rmcast-files-XXXXXX";
static call_t call;

typedef struct receipts {
    _Atomic unsigned count;
    int status;
    char cause[512];
} receipts_t;

static receipts_t receipts;

static void shell(const char *line)
{
    cr_assert_eq(system(line), 0, "failed: %s", line); // NOLINT(cert-env33-c)
}

static void enter_scratch(void)
{
    HOLDS(mkdtemp(scratch) != NULL && chdir(scratch) == 0);
    shell("mkdir in in2 outside; seq 1000000 >a; seq 5 900000 >b");
}

static void remove_scratch(void)
{
    shell("rm -rf \"$(pwd)\"");
}

TestSuite(files, .init = enter_scratch, .fini = remove_scratch);

static void record_receipt(const rmc_file_transfer_t *transfer, void *arg)
{
    (void)arg;
    receipts.status = transfer->status;
    snprintf(receipts.cause, sizeof receipts.cause, "%s", transfer->cause);
    receipts.count++;
}

static rmc_acceptor_t *accept_in(rmc_node_t *node, const char *directory, const char *topic)
{
    rmc_acceptor_t *acceptor;
    OK(rmc_file_accept(
        node, directory,
        &(rmc_file_accept_opts_t){sizeof(rmc_file_accept_opts_t), topic, .on_end = record_receipt},
        &acceptor));
    return acceptor;
}

#define TO(count, ...)                                                                             \
    (&(rmc_file_send_opts_t){sizeof(rmc_file_send_opts_t), .receivers = (count), __VA_ARGS__})

RMC_JOB_TEST(files, concurrent_transfers_reach_only_their_topics, 3)
{
    static call_t second;
    rmc_acceptor_t *acceptor;
    rmc_node_t *node = start(job, 0);
    rmc_result_t *result;

    OK(rmc_file_send_notify(node, "a", TO(2), record_result, &call, PATIENCE));
    OK(rmc_file_send_notify(node, "b", TO(2, .name = "renamed"), record_result, &second, PATIENCE));
    accept_in(start_threaded(job, 1), "in", NULL);
    /* This acceptor runs on another thread than rank 1's, so it must not share `receipts`. */
    OK(rmc_file_accept(start(job, 2), "in2", NULL, &acceptor));
    accept_in(job->nodes[1], "outside", "other");
    ENDS(job, &call, 0, "1= 2=");
    ENDS(job, &second, 0, "1= 2=");

    OK(rmc_file_send(node, "b", TO(1, .topic = "other"), &result, PATIENCE));
    EQUAL(result->count, 1);
    rmc_result_free(result);
    shell("cmp a in/a && cmp a in2/a && cmp b in/renamed && cmp b in2/renamed &&"
          "test $(ls -A outside) = b");
    EQUAL(rmc_file_accept(job->nodes[1], "in", NULL, NULL), RMC_EEXIST);
    EQUAL(rmc_file_send(node, "a", TO(1, .name = "../x"), NULL, PATIENCE), RMC_EINVAL);
}

RMC_JOB_BASIC_TEST(files, arrive_whole_on_a_file_system_like_nfs, 2)
{
    static const char *const only_whole_files =
        "diff -r tree in/tree && test -L in/tree/link && test $(find in | wc -l) = 4";

    shell("mkdir tree; mv a tree; ln -s a tree/link");
    nfs_imitate();
    start_rest(job);
    rmc_acceptor_t *acceptor = accept_in(job->nodes[1], "in", NULL);
    OK(rmc_file_send_notify(job->nodes[0], "tree", TO(1), record_result, &call, PATIENCE));
    ENDS(job, &call, 0, "1=");
    shell(only_whole_files);

    shell("mv b tree/a");
    OK(rmc_file_send_notify(job->nodes[0], "tree", TO(1), record_result, &call, PATIENCE));
    RMC_JOB_UNTIL(job, receipts.count == 2 && call.ends == 1);
    call.ends--;
    EQUAL(receipts.status, RMC_EEXIST);
    shell("test $(head -1 in/tree/a) = 1 && test $(find in | wc -l) = 4");

    OK(rmc_file_accept_stop(acceptor));
    OK(rmc_file_accept(job->nodes[1], "in",
                       &(rmc_file_accept_opts_t){sizeof(rmc_file_accept_opts_t), .replace = true},
                       NULL));
    OK(rmc_file_send_notify(job->nodes[0], "tree", TO(1), record_result, &call, PATIENCE));
    ENDS(job, &call, 0, "1=");
    shell(only_whole_files);
    HOLDS(nfs_refusals() > 0);
}

static void stop_accepting(const rmc_file_transfer_t *transfer, void *acceptor)
{
    OK(rmc_file_accept_stop(*(rmc_acceptor_t **)acceptor));
    SAME_TEXT(transfer->name, "a");
}

RMC_JOB_BASIC_TEST(files, an_acceptor_may_stop_and_start_on_a_node_that_also_sends, 2)
{
    static rmc_acceptor_t *acceptor;

    start_rest(job);
    OK(rmc_file_send_notify(job->nodes[1], "a", NULL, record_result, &call, PATIENCE));
    ENDS(job, &call, RMC_ENORECEIVERS, "");
    OK(rmc_file_accept(job->nodes[1], "in",
                       &(rmc_file_accept_opts_t){sizeof(rmc_file_accept_opts_t),
                                                 .on_progress = stop_accepting, .arg = &acceptor},
                       &acceptor));
    OK(rmc_file_send_notify(job->nodes[0], "a", TO(1), record_result, &call, PATIENCE));
    ENDS(job, &call, RMC_EPARTIAL, "1!-34");
    OK(rmc_file_send_notify(job->nodes[0], "a", NULL, record_result, &call, PATIENCE));
    ENDS(job, &call, RMC_ENORECEIVERS, "");
    shell("test -z \"$(ls -A in)\"");

    accept_in(job->nodes[1], "in", NULL);
    OK(rmc_file_send_notify(job->nodes[0], "a", TO(2), record_result, &call, BRIEF));
    RMC_JOB_UNTIL(job, call.ends == 1);
    HOLDS(call.ends-- && call.status == RMC_ETIMEDOUT && strstr(call.text, " of 2 receivers"));
    OK(rmc_file_send_notify(job->nodes[0], "a", TO(1), record_result, &call, PATIENCE));
    ENDS(job, &call, 0, "1=");
    EQUAL(receipts.count, 1);
}

/* Streaming moves the services' alarm ahead of the time that an earlier operation set. */
RMC_JOB_BASIC_TEST(files, timeouts_still_expire_after_a_transfer, 2)
{
    enum { LONGER_THAN_THE_TRANSFER = 300 };
    rmc_node_t *node = start(job, 0);

    shell("echo hi >small");
    accept_in(start(job, 1), "in", NULL);
    next_event(job, 0, RMC_EVENT_JOINED);
    OK(rmc_barrier(node, "alone", AMONG(0), NULL, LONGER_THAN_THE_TRANSFER));
    OK(rmc_file_send_notify(node, "small", TO(1), record_result, &call, PATIENCE));
    ENDS(job, &call, 0, "1=");
    OK(rmc_ask_notify(node, LIST(1), TAG_A, NULL, 0, record_result, &call,
                      LONGER_THAN_THE_TRANSFER));
    ENDS(job, &call, RMC_EPARTIAL, "1!-2");
}

RMC_JOB_BASIC_TEST(files, acceptor_restarted_during_the_offer_gets_the_file, 3)
{
    start_rest(job);
    rmc_acceptor_t *acceptor = accept_in(job->nodes[1], "in", NULL);
    OK(rmc_file_send_notify(job->nodes[0], "a", TO(2), record_result, &call, PATIENCE));
    let_traffic_pass(job);
    OK(rmc_file_accept_stop(acceptor));
    let_traffic_pass(job);
    accept_in(job->nodes[1], "in", NULL);
    accept_in(job->nodes[2], "in2", NULL);
    ENDS(job, &call, 0, "1= 2=");
    shell("cmp a in/a && cmp a in2/a");
}

static void shorten(const rmc_file_transfer_t *transfer, void *arg)
{
    (void)arg;
    OK(truncate(transfer->name, 10));
}

RMC_JOB_BASIC_TEST(files, changed_source_file_fails_sender_and_receiver, 2)
{
    accept_in(start(job, 1), "in", NULL);
    OK(rmc_file_send_notify(start(job, 0), "a", TO(1, .on_progress = shorten), record_result, &call,
                            PATIENCE));
    ENDS(job, &call, RMC_ESYSTEM, "1!-34");
    SAME_TEXT(call.text, "a: it changed while it was being sent");
    RMC_JOB_UNTIL(job, receipts.count == 1);
    SAME_TEXT(receipts.cause, "a: the sender gave up");
    shell("test -z \"$(ls -A in)\"");
}

RMC_JOB_BASIC_TEST(files, a_listed_file_that_vanishes_fails_the_transfer, 2)
{
    shell("mkdir tree; mv a b tree");
    accept_in(start(job, 1), "in", NULL);
    OK(rmc_file_send_notify(start(job, 0), "tree", TO(1), record_result, &call, PATIENCE));
    shell("rm tree/b");
    ENDS(job, &call, RMC_ENOENT, "1!-34");
    SAME_TEXT(call.text, "tree/b: No such file or directory");
    RMC_JOB_UNTIL(job, receipts.count == 1);
    shell("test -z \"$(ls -A in)\"");
}

static void note_sent_bytes(const rmc_file_transfer_t *transfer, void *sent_bytes)
{
    *(uint64_t *)sent_bytes = transfer->sent_bytes;
}

RMC_JOB_BASIC_TEST(files, only_what_is_missing_is_sent_again, 2)
{
    static uint64_t sent_bytes;
    const rmc_file_send_opts_t *opts = TO(1, .on_progress = note_sent_bytes, .arg = &sent_bytes);

    shell("mkdir tree; mv a b tree; echo hi >tree/c; cp -a tree in; rm in/tree/c; echo 1 "
          ">in/tree/own");
    accept_in(start(job, 1), "in", NULL);
    start(job, 0);
    for (int round = 0; round < 2; round++) {
        OK(rmc_file_send_notify(job->nodes[0], "tree", opts, record_result, &call, PATIENCE));
        ENDS(job, &call, 0, "1=");
        EQUAL(sent_bytes, round == 0 ? 3 : 0);
        shell("diff -r -x own tree in/tree && test -s in/tree/own && test $(ls -A in) = tree");
    }
}

RMC_JOB_BASIC_TEST(files, error_text_replaces_unprintable_bytes_of_the_path, 1)
{
    static const char *const paths[][2] = {
        {"donn\u00e9es", "donn\u00e9es: "}, {"a\033\302\233z", "a???z: "}, {"a\233z", "a?z: "}};

    start(job, 0);
    for (size_t i = 0; i < 3; i++) {
        OK(rmc_file_send_notify(job->nodes[0], paths[i][0], NULL, record_result, &call, PATIENCE));
        ENDS(job, &call, RMC_ENOENT, "");
        HOLDS(strstr(call.text, paths[i][1]) == call.text);
    }
}

/* A sender that writes the protocol's messages itself. */

static rmc_channel_t *forged;
static rmc_wire_t draft;
static uint64_t transfer_id;

static rmc_wire_t *begin(void)
{
    rmc_buffer_clear(&draft.buffer);
    rmc_wire_put(&draft, transfer_id);
    return &draft;
}

static void post(rmc_tag_t tag)
{
    OK(rmc_send_buffer(forged, tag, &draft.buffer, 0));
}

static void list(rmc_entry_type_t type, uint32_t parent, const char *name, const char *target)
{
    uint64_t fields[] = {type, parent, 0, 07777, type == RMC_ENTRY_FILE ? 2 : 0, 0, 0, 0};

    begin();
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++)
        rmc_wire_put(&draft, fields[i]);
    rmc_wire_put_bytes(&draft, name, strlen(name));
    rmc_wire_put_bytes(&draft, target, strlen(target));
    rmc_wire_put_bytes(&draft, "", 0);
    post(RMC_FILE_LIST);
}

static void offer(unsigned entries, rmc_entry_type_t type, const char *name)
{
    transfer_id++;
    rmc_wire_put(begin(), 1);
    rmc_wire_put(&draft, 2);
    rmc_wire_put(&draft, entries);
    rmc_wire_put_bytes(&draft, "0123456789abcdef", RMC_CHECKSUM_SIZE);
    rmc_wire_put_bytes(&draft, name, strlen(name));
    post(RMC_FILE_OFFER);
    list(type, 0, name, "");
}

static void record(rmc_file_record_t kind, uint64_t position, const char *bytes)
{
    rmc_wire_put(begin(), kind);
    rmc_wire_put(&draft, 0);
    rmc_wire_put(&draft, position);
    rmc_wire_put_bytes(&draft, bytes, strlen(bytes));
    post(RMC_FILE_DATA);
}

static void end_transfer(void)
{
    begin();
    post(RMC_FILE_END);
}

#define REFUSED(job, expected)                                                                     \
    do {                                                                                           \
        RMC_JOB_UNTIL(job, receipts.count == transfer_id);                                         \
        EQUAL(receipts.status, expected);                                                          \
    } while (0)

static void start_forging(rmc_job_t *job)
{
    accept_in(start(job, 1), "in", NULL);
    forged = open_on(start(job, 0), "rmcast/files/default", RMC_XMIT, NULL);
    await_receivers(job, forged, 1);
}

RMC_JOB_BASIC_TEST(files, names_and_links_cannot_escape_the_directory, 2)
{
    static const char *const names[] = {"..", ".", "", "../outside/x", "/x"};

    shell("ln -s ../outside in/exit");
    start_forging(job);
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        offer(1, i % 2 == 0 ? RMC_ENTRY_DIRECTORY : RMC_ENTRY_FILE, names[i]);
        REFUSED(job, RMC_EINVAL);
        offer(2, RMC_ENTRY_DIRECTORY, "d");
        list(RMC_ENTRY_DIRECTORY, 0, names[i], "");
        REFUSED(job, RMC_EINVAL);
    }
    offer(3, RMC_ENTRY_DIRECTORY, "d");
    list(RMC_ENTRY_SYMBOLIC_LINK, 0, "link", "../../outside");
    list(RMC_ENTRY_DIRECTORY, 1, "x", "");
    REFUSED(job, RMC_EPROTO);
    offer(3, RMC_ENTRY_DIRECTORY, "d");
    list(RMC_ENTRY_SYMBOLIC_LINK, 0, "link", "../../outside");
    list(RMC_ENTRY_DIRECTORY, 0, "link", "");
    REFUSED(job, RMC_EEXIST);
    offer(2, RMC_ENTRY_DIRECTORY, "exit");
    list(RMC_ENTRY_DIRECTORY, 0, "x", "");
    REFUSED(job, RMC_EEXIST);
    shell("test \"$(find in outside | sort | xargs)\" = 'in in/exit outside'");
}

RMC_JOB_BASIC_TEST(files, corrupt_transfer_leaves_no_file, 2)
{
    start_forging(job);
    offer(1, RMC_ENTRY_FILE, "f");
    record(RMC_RECORD_BYTES, 0, "hi");
    record(RMC_RECORD_CLOSE, 2, "0123456789abcdef");
    REFUSED(job, RMC_ELOST);
    SAME_TEXT(receipts.cause, "f: its checksum is wrong");
    offer(1, RMC_ENTRY_FILE, "f");
    record(RMC_RECORD_BYTES, 0, "too long");
    REFUSED(job, RMC_EPROTO);
    offer(1, RMC_ENTRY_FILE, "f");
    end_transfer();
    REFUSED(job, RMC_ELOST);

    offer(RMC_FILE_DEPTH_MAX + 1, RMC_ENTRY_DIRECTORY, "deep");
    for (uint32_t depth = 0; depth < RMC_FILE_DEPTH_MAX; depth++)
        list(RMC_ENTRY_DIRECTORY, depth, "a rather long name", "");
    REFUSED(job, RMC_ELIMIT);
    shell("test -z \"$(ls -A in)\"");
}
