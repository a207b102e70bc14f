/* Settings that hold a list: hosts, ranks and users. One item may stand in place of a list. */
#include "config/hostlist.h"
#include "config/reader.h"

#include <pwd.h>
#include <stdlib.h>
#include <string.h>

#define EXPECTED_RANKS "ranks, such as [1, 2, 3] or \"1-3,7\""

static size_t item_count(const json_t *value)
{
    return json_is_array(value) ? json_array_size(value) : 1;
}

static const json_t *item_at(const json_t *value, size_t index)
{
    return json_is_array(value) ? json_array_get(value, index) : value;
}

typedef struct host_set {
    rmc_config_reader_t *reader;
    json_t *names; /* its keys keep their order and drop repeats */
    size_t visits;
} host_set_t;

static int add_host(const char *host, void *arg)
{
    host_set_t *set = arg;
    if (++set->visits > RMC_CONFIG_MAX_HOSTS)
        return rmc_refuse(set->reader, "more than the limit of %d hosts", RMC_CONFIG_MAX_HOSTS);
    return json_object_set_new(set->names, host, json_null()) == 0 ? 0 : RMC_ENOMEM;
}

static int add_expression(host_set_t *set, const json_t *item)
{
    if (!json_is_string(item))
        return rmc_refuse_value(set->reader, "hosts, such as [\"a\", \"b\"] or \"n[1-4]\"", item);
    rmc_hostlist_t list = {.visit = add_host, .arg = set};
    int rc = rmc_hostlist_expand(&list, json_string_value(item));
    return rc == RMC_EINVAL ? rmc_refuse(set->reader, "\"%.60s\" %s", list.host, list.problem) : rc;
}

static int store_hosts(rmc_config_t *config, json_t *names)
{
    config->host_count = 0;
    config->hosts = rmc_config_allocate(config, json_object_size(names) * sizeof(char *));
    if (config->hosts == NULL)
        return RMC_ENOMEM;
    for (void *at = json_object_iter(names); at != NULL; at = json_object_iter_next(names, at)) {
        char *host = rmc_config_copy_text(config, json_object_iter_key(at));
        if (host == NULL)
            return RMC_ENOMEM;
        config->hosts[config->host_count++] = host;
    }
    return 0;
}

int rmc_read_hosts(rmc_config_reader_t *reader, json_t *value)
{
    host_set_t set = {.reader = reader, .names = json_object()};
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < item_count(value); i++)
        rc = add_expression(&set, item_at(value, i));
    if (rc == 0)
        rc = store_hosts(reader->config, set.names);
    json_decref(set.names);
    return rc;
}

/* Counts the ranks, and also stores them if there is somewhere to. */
typedef struct rank_list {
    uint32_t *ranks;
    uint64_t count;
} rank_list_t;

static void add_range(rank_list_t *list, rmc_number_range_t range)
{
    uint64_t count = (uint64_t)range.last - range.first + 1;
    for (uint32_t i = 0; list->ranks != NULL && i < count; i++)
        list->ranks[list->count + i] = range.first + i;
    list->count += count;
}

static bool add_ranks(rank_list_t *list, const json_t *item)
{
    if (json_is_integer(item)) {
        json_int_t rank = json_integer_value(item);
        add_range(list, (rmc_number_range_t){.first = (uint32_t)rank, .last = (uint32_t)rank});
        return rank >= 0 && rank < RMC_RANK_AUTO;
    }
    for (const char *text = json_string_value(item); text != NULL; text++) {
        rmc_number_range_t range;
        text = rmc_range_parse(text, &range);
        if (text == NULL || range.last >= RMC_RANK_AUTO)
            return false;
        add_range(list, range);
        if (*text != ',')
            return *text == '\0';
    }
    return false;
}

static int compare_ranks(const void *a, const void *b)
{
    uint32_t left = *(const uint32_t *)a;
    uint32_t right = *(const uint32_t *)b;
    return (left > right) - (left < right);
}

static size_t sort_and_drop_repeats(uint32_t *ranks, size_t count)
{
    qsort(ranks, count, sizeof(*ranks), compare_ranks);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (kept == 0 || ranks[i] != ranks[kept - 1])
            ranks[kept++] = ranks[i];
    return kept;
}

int rmc_read_ranks(rmc_config_reader_t *reader, const rmc_setting_t *setting, json_t *value,
                   rmc_rank_list_t *out)
{
    rank_list_t list = {0};
    for (size_t i = 0; i < item_count(value); i++)
        if (!add_ranks(&list, item_at(value, i)))
            return rmc_refuse_value(reader, EXPECTED_RANKS, item_at(value, i));
    if (list.count > RMC_CONFIG_MAX_RANKS - reader->ranks_read)
        return rmc_refuse(reader, "more than the limit of %d listed ranks in one config",
                          RMC_CONFIG_MAX_RANKS);
    reader->ranks_read += list.count;

    list = (rank_list_t){rmc_config_allocate(reader->config, list.count * sizeof(uint32_t)), 0};
    if (list.ranks == NULL)
        return RMC_ENOMEM;
    for (size_t i = 0; i < item_count(value); i++)
        add_ranks(&list, item_at(value, i));
    out->count = sort_and_drop_repeats(list.ranks, list.count);
    out->ranks = list.count > 0 ? list.ranks : NULL;
    if (setting->max != 0 && out->count > setting->max)
        return rmc_refuse(reader, "%zu ranks are more than the limit of %d", out->count,
                          (int)setting->max);
    return 0;
}

static int read_user(rmc_config_reader_t *reader, const json_t *item, uid_t *user)
{
    const char *name = json_string_value(item);
    json_int_t number = json_is_integer(item) ? json_integer_value(item) : -1;

    if (name != NULL) {
        char room[16384];
        struct passwd entry, *found = NULL;
        rmc_number_range_t range;
        const char *end = rmc_range_parse(name, &range);
        if (end != NULL && *end == '\0' && range.first == range.last)
            number = range.first;
        else if (getpwnam_r(name, &entry, room, sizeof(room), &found) == 0 && found != NULL)
            number = found->pw_uid;
    }
    if (number < 0 || number >= UINT32_MAX)
        return rmc_refuse_value(reader, "a user's number, or the name of one on this host", item);
    *user = (uid_t)number;
    return 0;
}

int rmc_read_users(rmc_config_reader_t *reader, json_t *value, rmc_shm_settings_t *settings)
{
    size_t count = item_count(value);
    if (count > RMC_CONFIG_MAX_USERS)
        return rmc_refuse(reader, "more than the limit of %d users", RMC_CONFIG_MAX_USERS);

    settings->user_count = count;
    settings->users = rmc_config_allocate(reader->config, count * sizeof(uid_t));
    int rc = settings->users != NULL ? 0 : RMC_ENOMEM;
    for (size_t i = 0; rc == 0 && i < count; i++)
        rc = read_user(reader, item_at(value, i), &settings->users[i]);
    return rc;
}
