#include "config/hostlist.h"

#include <arpa/inet.h>
#include <rmcast/error.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
#define SPACES " \t\r\n"
#define SEPARATORS "," SPACES
#define NAME_CHARACTERS DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ._-"

/* Each of an item's brackets adds a digit or more to the name, which bounds their number. */
typedef struct part {
    const char *text; /* what stands before the brackets */
    size_t text_size;
    const char *ranges; /* just inside them; NULL in the last part */
    const char *rest;   /* what follows `range` */
    rmc_number_range_t range;
    uint32_t value;
} part_t;

static const char *parse_number(const char *text, uint32_t *value, int *width)
{
    text += strspn(text, SPACES);
    size_t digits = strspn(text, DIGITS);
    if (digits == 0 || digits > 10)
        return NULL;
    unsigned long long number = strtoull(text, NULL, 10);
    if (number > UINT32_MAX)
        return NULL;
    *value = (uint32_t)number;
    *width = (int)digits;
    return text + digits + strspn(text + digits, SPACES);
}

const char *rmc_range_parse(const char *text, rmc_number_range_t *range)
{
    text = parse_number(text, &range->first, &range->width);
    if (text == NULL)
        return NULL;
    range->last = range->first;
    if (*text == '-')
        text = parse_number(text + 1, &range->last, &(int){0});
    return range->last >= range->first ? text : NULL;
}

static bool is_made_of(const char *text, const char *characters)
{
    return text[strspn(text, characters)] == '\0';
}

static bool is_ipv6(const char *host)
{
    char address[INET6_ADDRSTRLEN];
    size_t size = strcspn(host, "%");
    if (size >= sizeof(address))
        return false;
    if (host[size] == '%' &&
        (host[size + 1] == '\0' || !is_made_of(host + size + 1, NAME_CHARACTERS)))
        return false;
    snprintf(address, sizeof(address), "%.*s", (int)size, host);
    return inet_pton(AF_INET6, address, &(struct in6_addr){0}) == 1;
}

static const char *problem_with(const char *host)
{
    if (strchr(host, ':') != NULL)
        return is_ipv6(host) ? NULL : "is not an IPv6 address (a port belongs in udp.port)";
    if (is_made_of(host, DIGITS "."))
        return inet_pton(AF_INET, host, &(struct in_addr){0}) == 1 ? NULL
                                                                   : "is not an IPv4 address";
    if (host[0] == '-' || !is_made_of(host, NAME_CHARACTERS))
        return "is not a host name or an address";
    return NULL;
}

static int refuse(rmc_hostlist_t *list, const char *item, const char *problem)
{
    snprintf(list->host, sizeof(list->host), "%.*s", RMC_HOST_MAX, item);
    list->problem = problem;
    return RMC_EINVAL;
}

static void enter_range(part_t *part, const char *text)
{
    part->rest = rmc_range_parse(text, &part->range);
    part->value = part->range.first;
}

/* Counts like an odometer, the last brackets fastest. False once every value has had its turn. */
static bool advance(part_t *parts, size_t count)
{
    for (size_t i = count - 1; i-- > 0;) {
        part_t *part = &parts[i];
        if (part->value < part->range.last) {
            part->value++;
            return true;
        }
        bool more = *part->rest == ',';
        enter_range(part, more ? part->rest + 1 : part->ranges);
        if (more)
            return true;
    }
    return false;
}

static int visit_current(rmc_hostlist_t *list, const part_t *parts, size_t count)
{
    size_t size = 0;
    for (const part_t *part = parts; part < parts + count; part++) {
        char number[16] = "";
        if (part->ranges != NULL)
            snprintf(number, sizeof(number), "%0*u", part->range.width, part->value);
        if (size + part->text_size + strlen(number) > RMC_HOST_MAX)
            return refuse(list, parts->text, "makes a name of more than 253 bytes");
        size += (size_t)snprintf(list->host + size, sizeof(list->host) - size, "%.*s%s",
                                 (int)part->text_size, part->text, number);
    }
    list->problem = problem_with(list->host);
    return list->problem != NULL ? RMC_EINVAL : list->visit(list->host, list->arg);
}

/* Steps over "1-3,7]". NULL if that is not what `text` holds. */
static const char *skip_ranges(const char *text)
{
    rmc_number_range_t range;
    while ((text = rmc_range_parse(text, &range)) != NULL && *text == ',')
        text++;
    return text != NULL && *text == ']' ? text + 1 : NULL;
}

/* Fills `parts` from the item at `*cursor`, and moves past it. Returns how many, or an error. */
static int split_item(rmc_hostlist_t *list, const char **cursor, part_t parts[RMC_HOST_MAX])
{
    const char *at = *cursor;
    for (int count = 0; count < RMC_HOST_MAX; count++) {
        part_t *part = &parts[count];
        *part = (part_t){.text = at, .text_size = strcspn(at, "[" SEPARATORS)};
        at += part->text_size;
        if (*at != '[') {
            *cursor = at;
            return count + 1;
        }
        part->ranges = at + 1;
        at = skip_ranges(part->ranges);
        if (at == NULL)
            return refuse(list, *cursor, "needs rising decimal ranges in brackets, as in n[1-4,7]");
        enter_range(part, part->ranges);
    }
    return refuse(list, *cursor, "has too many brackets");
}

static int expand_item(rmc_hostlist_t *list, const char **cursor)
{
    part_t parts[RMC_HOST_MAX];
    const char *item = *cursor;
    size_t size = strcspn(item, "]" SEPARATORS);
    if (item[0] == '[' && item[size] == ']' && memchr(item, ':', size) != NULL) {
        if (strchr(SEPARATORS, item[size + 1]) == NULL)
            return refuse(list, item, "has text after the address (a port belongs in udp.port)");
        *cursor = item + size + 1;
        return visit_current(list, &(part_t){.text = item + 1, .text_size = size - 1}, 1);
    }

    int count = split_item(list, cursor, parts);
    if (count < 0)
        return count;
    int rc;
    do
        rc = visit_current(list, parts, (size_t)count);
    while (rc == 0 && advance(parts, (size_t)count));
    return rc;
}

int rmc_hostlist_expand(rmc_hostlist_t *list, const char *expression)
{
    for (;;) {
        expression += strspn(expression, SEPARATORS);
        if (*expression == '\0')
            return 0;
        int rc = expand_item(list, &expression);
        if (rc != 0)
            return rc;
    }
}
