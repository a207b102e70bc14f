/* Each mistake is refused, with its cause and place. */
#include "config/load.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

CONFIG_SUITE(errors);

Test(errors, name_the_line_and_column)
{
    refuses("{\r\n 'job': 'port',\r\n 'udp': {\r\n  'ttl': 1, 'port': 0}}", ":4:13: udp.port: ");
    refuses("\xef\xbb\xbf{'job': '\xc3\xa9', 'size': []}", ":1:14: size: ");
    refuses("{'channels': {'a': {'replay': true},\n'b\\u002e': {'replay': 1}}}",
            ":2:13: channels.b..replay: expected true or false, not 1");
    refuses("{'size': 1,\n 'size': 2}", ":2:2: duplicate key 'size'");
}

Test(errors, unknown_keys_get_a_suggestion)
{
    refuses("{'hots': 'a'}", "hots: unknown key; the nearest known one is 'hosts'");
    refuses("{'Dead-After': 1}", "nearest known one is 'dead_after'");
    refuses("{'udp': {'prot': 1}}", "udp.prot: unknown key; the nearest known one is 'port'");
    refuses("{'port': 1}", "it belongs in 'udp'");
    refuses("{'udp': {'hosts': 'a'}}", "it belongs at the top level");
    refuses("{'channel_defaults': {'number': 10}}", "it belongs in 'channels', under a name");
}

Test(errors, text_that_is_not_json)
{
    refuses("", "empty");
    refuses("{'job': 'a',}", "trailing commas");
    refuses("{ // mine\n}", "no comments");
    refuses("{'job': 'a'", "near end of file");
    refuses("{'job': 'caf\xe9'}", "not UTF-8");
    refuses("[]", "expected an object");
}

Test(errors, wrong_types)
{
    refuses("{'job': 7}", "job: expected text in quotes, not 7");
    refuses("{'standby': 'yes'}", "standby: expected true or false, not 'yes'");
    refuses("{'size': null}", "not null");
    refuses("{'udp': true}", "udp: expected an object");
    refuses("{'hosts': [1]}", "hosts: expected hosts");
    refuses("{'channels': ['a']}", "channels: expected an object of names, not a list");
    refuses("{'channels': {'a': 10}}", "channels.a: expected an object");
}

Test(errors, bad_values)
{
    refuses("{'dead_after': 10}", "(milliseconds, or text such as '10s') from 100ms to 1h, not 10");
    refuses("{'dead_after': '1,5s'}", "not '1,5s'");
    refuses("{'dead_after': '4 MiB'}", "expected a time");
    refuses("{'max_message_size': '2 TiB'}", "to 1 TiB");
    refuses("{'max_message_size': 1e300}", "to 1 TiB");
    refuses("{'max_peers': 1.5}", "expected a whole number");
    refuses("{'max_channels': 16385}", "from 1 to 16384");
    refuses("{'job': ''}", "must be 1 to 255 bytes");
    refuses("{'job': 'demo '}", "has a space at its start or end");
    refuses("{'job': 'a\\u0000'}", "may not contain \\u0000");
    refuses("{'transports': []}", "the list is empty");
    refuses("{'transports': ['tcp']}", "expected 'shm' or 'udp' or 'fabric', not 'tcp'");
    refuses("{'udp': {'mtu': 575}}", "from 576 to 65535, or 'auto'");
    refuses("{'udp': {'group': '10.0.0.1'}}", "is not a multicast address");
    refuses("{'udp': {'group': '239.255.255.250'}}", "leaves no room");
    refuses("{'udp': {'interface': 'a b'}}", "is not an interface name");
    refuses("{'hosts': 'a:7470'}", "a port belongs in udp.port");
    refuses("{'group': {'input': 'OUTPUT'}}", "is reserved");
}

Test(errors, bad_channels)
{
    refuses("{'channel_defaults': {'log_size': '4 MB'}}", "the nearest are '2 MiB' and '4 MiB'");
    refuses("{'channel_defaults': {'evict_after': 0}}", "or 'never'");
    refuses("{'channel_defaults': {'expect': '3-1'}}", "expected ranks");
    refuses("{'channel_defaults': {'expect': [-1]}}", "expected ranks");
    refuses("{'size': 3, 'channels': {'a': {'expect': '1-3'}}}", "there is no rank 3");
    refuses("{'size': 3, 'channels': {'a': {'voters': '1-3'}}}", "there is no rank 3");
    refuses("{'channels': {'a': {'voters': '0-15'}}}", "15");
    refuses("{'channel_defaults': {'history_size': '1M'}, 'channels': {'a': {'log_size': '2M'}}}",
            ":1:59: channels.a.history_size: 1 MiB is more than a quarter of log_size");
    refuses("{'channels': {'DIRECT': {}}}", "the name is reserved");
    refuses("{'channels': {'a': {'number': 4}}}", "4 is reserved");
    refuses("{'channels': {'SYSTEM': {'number': 10}}}", "always 4");
    refuses("{'channels': {'a': {'number': 10}, 'b': {'number': 10}}}", "is also the number of");
    refuses("{'channels': {'4': {}, 'SYSTEM': {}}}", "is also the number of");
}

Test(errors, a_network_is_never_opened_by_accident)
{
    refuses("{'hosts': 'a'}", "hosts: a network needs a 'key_file'");
    refuses("{'udp': {}}", "udp: a network needs");
    refuses("{'transports': 'udp'}", "transports: a network needs");
    refuses("{'transports': ['shm', 'fabric']}", "transports: a network needs");
    refuses("{'fabric': {'provider': 'tcp'}}", "fabric: a network needs");
    refuses("{'key_file': 'no-such.key'}", "no-such.key: No such file");
}

Test(errors, what_an_agreed_channel_cannot_have)
{
    refuses("{'channels': {'a': {'order': 'agreed', 'replay': true}}}", "no observer, replay");
    refuses("{'max_message_size': 100, 'channel_defaults': {'order': 'agreed'}}", "4 KiB at least");
}

Test(errors, are_safe_on_a_terminal)
{
    refuses("{'\\u001b[2J\\u009b\\u202e': 1}", "\\x1b[2J\\xc2\\x9b\\xe2\\x80\\xae: unknown key");
    refuses("{'job': '%s%n\\n'}", "'%s%n\\x0a'");
}

static char *with_channels(int count)
{
    char *json;
    size_t size;
    FILE *stream = open_memstream(&json, &size);
    fputs("{\"channels\": {", stream);
    for (int i = 0; i < count; i++)
        fprintf(stream, "%s\"c%d\": {\"number\": %d}", i > 0 ? "," : "", i, 100000 - i);
    fputs("}}", stream);
    fclose(stream);
    return json;
}

Test(errors, past_the_limits_but_not_at_them)
{
    accepts("{'security': 'none', 'hosts': '10.0.[0-255].[0-255]'}");
    cr_assert_eq(config.host_count, 65536);
    refuses("{'hosts': 'n[0-4294967295]x[0-4294967295]'}", "limit of 65536 hosts");
    refuses("{'channel_defaults': {'expect': '0-4000000000'}}", "limit of 1048576 listed ranks");

    char *json = with_channels(16384);
    accepts(json);
    cr_assert_str_eq(rmc_config_channel_number(&config, 90001)->name, "c9999");
    free(json);
    json = with_channels(16385);
    refuses(json, "limit of 16384 channels");
    free(json);

    char deep[5000] = "";
    memset(deep, '[', sizeof(deep) - 1);
    refuses(deep, "nested too deeply");
}
