/* Help, mistakes on the command line, and the commands that start no node. */
#include "cli/shell.h"

CLI_SUITE(usage);

Test(usage, every_command_has_help_and_version_is_printed)
{
    succeeds("rmcast --version | grep -Ex 'rmcast [0-9]+[.][0-9]+[.][0-9]+' >/dev/null");
    succeeds("commands=$(rmcast --help | sed -n '/^Commands/,/^$/s/^  \\([a-z]*\\) .*/\\1/p');"
             "grep -qx doctor <<<$commands; for command in $commands; do"
             "  rmcast $command --help >help; grep -q Examples help;"
             "  rmcast help $command | cmp - help;"
             "done");
    expect_exit(start("rmcast 2>/dev/null"), 2);
}

Test(usage, invalid_arguments_print_one_error)
{
    fails("rmcast pbu", 2, "unknown command 'pbu'");
    fails("rmcast $'\\e[2J'", 2, "'\\x1b[2J'");
    fails("rmcast pub", 2, "CHANNEL");
    fails("rmcast pub a b", 2, "unexpected argument 'b'");
    fails("rmcast pub a --count 1", 2, "unknown option '--count'");
    fails("rmcast sub a -vxj", 2, "unknown option '-x'");
    fails("rmcast sub a --count", 2, "a value must follow '--count'");
    fails("rmcast sub a --count -1", 2, "--count takes a number");
    fails("rmcast sub a --tag 1", 2, "--tag takes a number from 2");
    fails("rmcast sub a --timeout soon", 2, "--timeout takes a time");
    fails("rmcast sub a --raw --json", 2, "--raw does not go with '--json'");
    fails("rmcast top now", 2, "unexpected argument 'now'");
    fails("rmcast top --interval 0", 2, "--interval takes a time");
    fails("rmcast run true", 2, "how many ranks");
    fails("rmcast run -n 0 true", 2, "--ranks takes a number from 1");
}

Test(usage, check_prints_a_config)
{
    succeeds("rmcast check net.json >first; grep -q 10.77.0.4 first;"
             "rmcast check first | cmp - first;"
             "RMCAST_CONFIG=net.json rmcast check | cmp - first");
    fails("rmcast check missing.json", 3, "missing.json: cannot read the config");
    fails("rmcast check >/dev/full", 1, "No space left");
}

Test(usage, dss_prints_an_item_a_line)
{
    prints("printf '\\202\\001\\142hi\\365' | rmcast dss", "[1,\"hi\"]\ntrue\n");
    prints("rmcast dss /dev/null", "");
    fails("printf '\\001\\202\\001' | rmcast dss >out", 1, "the item at byte 1: ");
    prints("cat out", "1\n");
    fails("printf '\\377' | rmcast dss", 1, "not well-formed");
    fails("rmcast dss missing", 1, "cannot open missing");
}

Test(usage, dss_reads_items_larger_than_a_pipe)
{
    prints("{ printf '\\237'; head -c 2000000 /dev/zero; printf '\\377'; } | rmcast dss | wc -c",
           "4000002\n");
}
