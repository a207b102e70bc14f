#include "config/hostlist.h"

#include <criterion/criterion.h>
#include <rmcast/error.h>
#include <stdio.h>
#include <string.h>

#define TEXT_SIZE 1024

static int append(const char *host, void *text)
{
    size_t used = strlen(text);
    snprintf((char *)text + used, TEXT_SIZE - used, "%s%s", used > 0 ? " " : "", host);
    return 0;
}

static void expands(const char *expression, const char *expected)
{
    char text[TEXT_SIZE] = "";
    rmc_hostlist_t list = {.visit = append, .arg = text};
    cr_assert_eq(rmc_hostlist_expand(&list, expression), 0, "%s", expression);
    cr_assert_str_eq(text, expected);
}

static void fails(const char *expression, const char *problem)
{
    rmc_hostlist_t list = {.visit = append, .arg = (char[TEXT_SIZE]){""}};
    cr_assert_eq(rmc_hostlist_expand(&list, expression), RMC_EINVAL, "%s", expression);
    cr_assert(strstr(list.problem, problem) != NULL, "%s: %s", expression, list.problem);
}

Test(hostlist, ranges)
{
    expands("", "");
    expands(" a, b\r\nc,", "a b c");
    expands("n[1-3,7].example", "n1.example n2.example n3.example n7.example");
    expands("n[08-10],m[9-10]", "n08 n09 n10 m9 m10");
    expands("r[1-2]n[1, 3]", "r1n1 r1n3 r2n1 r2n3");
    expands("[10-11].0.0.1", "10.0.0.1 11.0.0.1");
    expands("n[4294967294-4294967295]", "n4294967294 n4294967295");
}

Test(hostlist, ipv6)
{
    expands("::1,[fd77::2] fe80::1%eth0", "::1 fd77::2 fe80::1%eth0");
    expands("fd77::[9-10]", "fd77::9 fd77::10");
}

Test(hostlist, mistakes)
{
    fails("n[3-1]", "rising");
    fails("n[1-3", "brackets");
    fails("n[]", "brackets");
    fails("n[a-c]", "decimal");
    fails("n[4294967296]", "brackets");
    fails("n1]", "not a host name");
    fails("a;b", "not a host name");
    fails("10.0.0.[255-256]", "not an IPv4 address");
    fails("10.0.0.[01-02]", "not an IPv4 address");
    fails("fd77:::1", "not an IPv6 address");
    fails("[fd77::1]:7470", "udp.port");
}

Test(hostlist, longest_name)
{
    char name[RMC_HOST_MAX + 2] = "";
    memset(name, 'a', RMC_HOST_MAX);
    expands(name, name);
    name[RMC_HOST_MAX] = 'a';
    fails(name, "253 bytes");
}
