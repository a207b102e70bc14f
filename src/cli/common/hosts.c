#include "cli/common/hosts.h"

#include "cli/common/display.h"
#include "cli/common/report.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* Room for 65,536 hosts with long names. */
#define FILE_SIZE_MAX (4U << 20)

static void blank_comments(char *text)
{
    for (char *at = text; (at = strchr(at, '#')) != NULL;)
        memset(at, ' ', strcspn(at, "\r\n"));
}

/* The caller frees `*text` in each case. */
static int read_file(const char *path, char **text)
{
    *text = reallocate_or_exit(NULL, FILE_SIZE_MAX + 2, 1);
    FILE *file = fopen(path, "re");
    size_t size = file != NULL ? fread(*text, 1, FILE_SIZE_MAX + 1, file) : 0;
    int error = file == NULL || ferror(file) ? errno : 0;

    if (file != NULL)
        fclose(file);
    (*text)[size] = '\0';
    if (error != 0)
        return report(STATUS_USAGE, "cannot read the hosts in %s: %s", path, strerror(error));
    if (size > FILE_SIZE_MAX || strlen(*text) < size)
        return report(STATUS_USAGE, "%s is not a list of hosts: that is UTF-8 text of up to 4 MiB",
                      path);
    if (strncmp(*text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
        memset(*text, ' ', strlen(BYTE_ORDER_MARK));
    blank_comments(*text);
    return STATUS_OK;
}

/* The library expands the list. The user's config may be a pipe, so it is not read for this. */
static int check_settings(const char *settings, char **config, rmc_error_t *error)
{
    const char *variable = getenv("RMCAST_CONFIG");
    char *saved = variable != NULL ? strdup(variable) : NULL;
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;

    opts.config_json = settings;
    opts.rank = RMC_RANK_NONE;
    opts.error = error;
    unsetenv("RMCAST_CONFIG");
    int rc = rmc_config_check(&opts, config);
    if (saved != NULL)
        setenv("RMCAST_CONFIG", saved, 1);
    free(saved);
    return rc;
}

static int expand(const char *given, const char *expression, json_t **hosts)
{
    json_t *settings = json_pack("{ss ss}", "hosts", expression, "security", "none");
    if (settings == NULL)
        return report(STATUS_USAGE, "the hosts in '%.200s' are not UTF-8 text", given);

    char *text = json_dumps(settings, 0);
    char *config = NULL;
    rmc_error_t error;
    int rc = check_settings(text, &config, &error);
    json_t *resolved = rc == 0 ? json_loads(config, 0, NULL) : NULL;
    *hosts = json_incref(json_object_get(resolved, "hosts"));
    json_decref(resolved);
    json_decref(settings);
    free(config);
    free(text);
    if (rc == 0)
        return STATUS_OK;
    const char *cause = strstr(error.text, "hosts: ");
    return cause == NULL ? report(STATUS_SETUP, "%s", error.text)
                         : report(STATUS_USAGE, "bad hosts in '%.200s': %s", given,
                                  cause + strlen("hosts: "));
}

int hosts_expand(const char *given, json_t **hosts)
{
    struct stat status;
    char *text = NULL;
    bool is_file =
        strchr(given, '/') != NULL || (stat(given, &status) == 0 && S_ISREG(status.st_mode));

    display_init();
    *hosts = NULL;
    int result = is_file ? read_file(given, &text) : STATUS_OK;
    const char *expression = is_file ? text : given;
    if (result == STATUS_OK && expression[strspn(expression, " \t\r\n,")] == '\0')
        result = report(STATUS_USAGE, "there is no host in '%.200s'", given);
    if (result == STATUS_OK)
        result = expand(given, expression, hosts);
    free(text);
    return result;
}

void name_list_add(name_list_t *list, const char *name)
{
    enum { ENDING_ROOM = 32 };
    char *end = list->text + list->size;
    size_t room = sizeof(list->text) - list->size;

    if (list->shown == list->count++ && strlen(name) + 2 + ENDING_ROOM < room)
        list->size += (size_t)snprintf(end, room, "%s%s", list->shown++ > 0 ? ", " : "", name);
    else
        snprintf(end, room, " and %zu more", list->count - list->shown);
}

typedef struct host_key {
    char text[256];
} host_key_t;

/* A name counts without its domain and in lower case, and an address as it is. */
static host_key_t key_of(const char *host)
{
    host_key_t key = {""};
    bool is_address = strchr(host, ':') != NULL || host[strspn(host, "0123456789.")] == '\0';
    size_t length = is_address ? strlen(host) : strcspn(host, ".");

    for (size_t i = 0; i < MIN(length, sizeof(key.text) - 1); i++)
        key.text[i] = (char)tolower((unsigned char)host[i]);
    return key;
}

static void add_missing_hosts(name_list_t *missing, const json_t *seen, const char *config)
{
    json_t *settings = json_loads(config, 0, NULL);
    const json_t *hosts = json_object_get(settings, "hosts");

    for (size_t i = 0; i < json_array_size(hosts); i++) {
        const char *host = json_string_value(json_array_get(hosts, i));
        if (json_object_get(seen, key_of(host).text) == NULL)
            name_list_add(missing, host);
    }
    json_decref(settings);
}

static void add_missing_ranks(name_list_t *missing, rmc_node_t *node)
{
    for (uint32_t rank = 0; rank < rmc_node_size(node); rank++) {
        rmc_name_t name = {.job = rmc_node_name(node).job, .rank = rank};
        if (rank != rmc_node_name(node).rank && rmc_node_lookup(node, &name, &(rmc_name_t){0}) != 0)
            name_list_add(missing, rmc_node_label(node, &name).text);
    }
}

attendance_t hosts_attendance(rmc_node_t *node, const char *config)
{
    size_t capacity = (size_t)rmc_node_members(node, NULL, 0);
    rmc_member_t *members = reallocate_or_exit(NULL, capacity, sizeof(*members));
    size_t count = (size_t)rmc_node_members(node, members, capacity);
    json_t *seen = json_object();
    name_list_t present = {0};
    name_list_t missing = {0};
    attendance_t attendance;

    for (size_t i = 0; i < MIN(count, capacity); i++) {
        json_object_set_new_nocheck(seen, key_of(members[i].host).text, json_true());
        json_object_set_new_nocheck(seen, key_of(members[i].address).text, json_true());
        if (i > 0) /* the first is this node */
            name_list_add(&present, rmc_node_label(node, &members[i].name).text);
    }
    add_missing_hosts(&missing, seen, config);
    add_missing_ranks(&missing, node);
    snprintf(attendance.text, sizeof(attendance.text), "%s%s%s%s",
             present.count > 0 ? "; present: " : "", present.text,
             missing.count > 0 ? "; missing: " : "", missing.text);
    json_decref(seen);
    free(members);
    return attendance;
}
