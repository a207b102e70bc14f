/* Making keys, key files as people save them, and nodes whose keys differ. */
#include "cli/shell.h"
#include "core/base/base.h"

#include <signal.h>
#include <stdio.h>

CLI_SUITE(keys);

Test(keys, keygen_writes_a_fresh_private_key_whatever_the_umask)
{
    prints("umask 0; rmcast keygen a; umask 777; rmcast keygen b; stat -c '%a %s' a b",
           "600 65\n600 65\n");
    prints("sort -u a b job.key | grep -cEx '[0-9a-f]{64}'", "3\n");
}

Test(keys, keygen_never_overwrites)
{
    fails("cp job.key before; rmcast keygen job.key", 1, "job.key already exists");
    fails("ln -s elsewhere link; rmcast keygen link", 1, "link already exists");
    succeeds("cmp job.key before; test ! -e elsewhere");
    fails("rmcast keygen missing/job.key", 1, "cannot create missing/job.key: No such file");
    fails("rmcast keygen -", 2, "never printed");
    fails("rmcast keygen", 2, "expected 'FILE'");
}

Test(keys, a_readable_key_is_refused_with_the_command_that_fixes_it)
{
    succeeds("mkdir \"it's \\$(here)\"; mv net.json job.key it*; ln -s it*/job.key link");
    fails("chmod 640 link; rmcast check it*/net.json", 3, "other users can read or change the key");
    fails("chmod 602 link; rmcast sub news -c it*/net.json", 3, "run: chmod 600 '/");
    succeeds("{ rmcast check it*/net.json 2>&1 || true; } | sed 's/.*run: //' | sh;"
             "rmcast check it*/net.json >/dev/null");
}

Test(keys, a_key_saved_by_another_editor_is_the_same_key)
{
    succeeds(
        "mkdir other; cp -p net.json job.key other;"
        "printf '\\357\\273\\277\\r\\n  %s \\r\\n\\r\\n' $(tr a-f A-F <job.key) >other/job.key");
    pid_t sub = start_on(2, "exec rmcast sub news -c other/net.json --count 1 >out");
    succeeds("exec rmcast pub news -c net.json --wait 1 -T 30 <<<hello");
    expect_exit(sub, 0);
    prints("cat out", "hello\n");
}

Test(keys, nodes_with_lists_of_keys_meet_if_each_opens_the_others_first)
{
    succeeds("rmcast keygen new.key; list() { sed \"s/\\\"job.key\\\"/$1/\" net.json >$2; };"
             "list '[\"new.key\", \"job.key\"]' a; list '[\"job.key\", \"new.key\"]' b;"
             "list '[\"job.key\", \"gone.key\"]' c; list [] d; list \"[$(seq -s, 9)]\" e");
    pid_t sub = start_on(2, "rmcast sub news -c a --count 1 -T 30 | grep -qx hello");
    succeeds("rmcast check b >checked; exec rmcast pub news -c checked --wait 1 -T 30 <<<hello");
    expect_exit(sub, 0);
    fails("rmcast check c", 3, "gone.key: No such file");
    fails("rmcast check d", 3, "the list is empty");
    fails("rmcast check e", 3, "more than the limit of 8");
}

Test(keys, invalid_key_file_is_named_in_the_error)
{
    succeeds("cp job.key good");
    fails("head -c 63 good >job.key; rmcast check net.json", 3, "must hold 64 hex digits");
    fails("cat good good >job.key; rmcast check net.json", 3, "must hold 64 hex digits");
    fails(": >job.key; rmcast check net.json", 3, "must hold 64 hex digits");
    fails("iconv -t UTF-16 good >job.key; rmcast check net.json", 3, "job.key is UTF-16");
    fails("rm job.key; mkdir job.key; rmcast check net.json", 3, "job.key is not a file");
}

Test(keys, no_output_shows_the_key_even_when_it_is_misplaced)
{
    succeeds("key=1234567a$(cut -c 9- job.key); echo $key >job.key;"
             "{ rmcast check net.json;"
             "  rmcast pub news -c net.json --verbose </dev/null || true;"
             "  rmcast check job.key || true;"
             "  for name in key key_file security; do"
             "    rmcast check <(echo \"{\\\"$name\\\": \\\"$key\\\"}\") || true;"
             "  done; } >out 2>&1");
    prints("grep -c 'this is a key\\|unknown key\\|the key itself\\|not a key' out", "4\n");
    prints("grep -c 123456 out || true", "0\n");
}

static void assert_each_reports_once(const char *first_report, const char *second_report)
{
    pid_t first = start_on(1, "exec rmcast sub news -c net.json >out 2>first");
    pid_t second = start_on(2, "exec rmcast pub news -c other/net.json --wait 1 <<<hi 2>second");
    await("test -s first -a -s second");
    kill(first, SIGTERM);
    expect_exit(first, 0);
    kill(second, SIGTERM);
    expect_exit(second, 128 + SIGTERM);
    prints("cat out first", first_report);
    prints("grep 'some node' second", second_report);
}

#define REPORT(host, fault)                                                                        \
    "rmcast: some node: it is on 10.77.0." #host " and " fault ", so it cannot join this job\n"

Test(keys, another_key_is_reported_on_both_sides)
{
    succeeds("mkdir other; cp net.json other; rmcast keygen other/job.key");
    assert_each_reports_once(REPORT(2, "has another key"), REPORT(1, "has another key"));
}

Test(keys, a_missing_key_is_reported_on_both_sides)
{
    succeeds("mkdir other; sed 's/\"key_file.*/\"security\": \"none\"/' net.json >other/net.json");
    assert_each_reports_once(REPORT(2, "has no key"),
                             REPORT(1, "has a key while this node has none"));
}

Test(keys, another_version_is_reported)
{
    /* The prefix of a hello for the job "demo", in version 99. */
    char line[256];
    uint32_t tag = (uint32_t)rmc_hash_text("demo");
    snprintf(line, sizeof(line),
             "printf '\\xb7\\x63\\x83\\x00sourceid\\x%02x\\x%02x\\x%02x\\x%02x' >hello;"
             "until test -s err; do ((SECONDS < 30)); cat hello >/dev/udp/10.77.0.1/7470; done",
             tag & 0xff, tag >> 8 & 0xff, tag >> 16 & 0xff, tag >> 24);

    pid_t sub = start("exec rmcast sub news -c net.json 2>err");
    expect_exit(start_on(2, line), 0);
    kill(sub, SIGTERM);
    expect_exit(sub, 0);
    prints("cat err", REPORT(2, "speaks another version of the protocol"));
}
