/* The rules that span several settings. */
#include "config/reader.h"

#include <unistd.h>

#define PORT_DEFAULT 7470

static bool is_given(const rmc_config_reader_t *reader, const char *key)
{
    return json_object_get(rmc_source_of(&reader->sources, (rmc_key_path_t){{key}})->root, key) !=
           NULL;
}

/* The first key given of those that ask for a network, or NULL. */
static const char *network_key(const rmc_config_reader_t *reader)
{
    static const char *const keys[] = {"hosts", "udp", "fabric", "security", "key_file"};
    for (size_t i = 0; i < sizeof(keys) / sizeof(*keys); i++)
        if (is_given(reader, keys[i]))
            return keys[i];
    return NULL;
}

static int settle_transports(rmc_config_reader_t *reader)
{
    rmc_config_t *config = reader->config;
    const char *cause = "transports";
    bool launched = config->bootstrap == RMC_BOOTSTRAP_LAUNCHER;
    bool key_settled = config->keys.count > 0 || config->security != RMC_SECURITY_UNSET;
    if (config->udp.port == 0 && (key_settled || !launched))
        config->udp.port = PORT_DEFAULT;
    if (config->transports == 0) {
        cause = network_key(reader);
        config->transports = RMC_USE_SHM | (cause != NULL || launched ? RMC_USE_UDP : 0) |
                             (is_given(reader, "fabric") ? RMC_USE_FABRIC : 0);
    }
    if (config->keys.count > 0 && config->security != RMC_SECURITY_UNSET) {
        reader->path = (rmc_key_path_t){{"security"}};
        return rmc_refuse(reader, "\"none\" contradicts the key that is also given; drop one");
    }
    if (config->transports == RMC_USE_SHM || key_settled || launched)
        return 0;
    reader->path = (rmc_key_path_t){{cause}};
    return rmc_refuse(reader, "a network needs a \"key_file\" (rmcast keygen makes one), or "
                              "\"security\": \"none\" if you trust everyone on it");
}

static int check_rank(rmc_config_reader_t *reader, rmc_key_path_t path, uint32_t rank)
{
    uint32_t size = reader->config->size;
    if (rank == RMC_RANK_NONE || size == 0 || rank < size)
        return 0;
    reader->path = path;
    return rmc_refuse(reader, "there is no rank %u in a job of size %u (ranks count from 0)", rank,
                      size);
}

static int check_ranks(rmc_config_reader_t *reader, rmc_key_path_t path,
                       const rmc_rank_list_t *list)
{
    return list->count > 0 ? check_rank(reader, path, list->ranks[list->count - 1]) : 0;
}

static int check_channel(rmc_config_reader_t *reader, rmc_key_path_t path,
                         const rmc_channel_settings_t *settings)
{
    if (settings->log_size < (uint64_t)getpagesize()) {
        reader->path = rmc_path_to(path, "log_size");
        return rmc_refuse(reader, "a log is whole pages, and a page on this host is %s",
                          rmc_quantity_print(&rmc_sizes, (uint64_t)getpagesize()).text);
    }
    if (settings->history_size > settings->log_size / 4) {
        reader->path = rmc_path_to(path, "history_size");
        return rmc_refuse(reader, "%s is more than a quarter of log_size, which is %s",
                          rmc_quantity_print(&rmc_sizes, settings->history_size).text,
                          rmc_quantity_print(&rmc_sizes, settings->log_size).text);
    }
    if (settings->order == RMC_ORDER_AGREED) {
        reader->path = rmc_path_to(path, "order");
        if (settings->delivery == RMC_DELIVER_LATEST)
            return rmc_refuse(
                reader,
                "an agreed channel delivers every message, so its delivery cannot be \"latest\"");
        if (settings->observer || settings->replay || settings->history_size > 0)
            return rmc_refuse(reader, "an agreed channel has no observer, replay or history_size");
        if (reader->config->max_message_size < RMC_AGREED_MESSAGE_SIZE_MIN)
            return rmc_refuse(reader, "an agreed channel needs a max_message_size of %s at least",
                              rmc_quantity_print(&rmc_sizes, RMC_AGREED_MESSAGE_SIZE_MIN).text);
    }
    int rc = check_ranks(reader, rmc_path_to(path, "expect"), &settings->expect);
    return rc != 0 ? rc : check_ranks(reader, rmc_path_to(path, "voters"), &settings->voters);
}

static int check_ranks_and_channels(rmc_config_reader_t *reader)
{
    const rmc_config_t *config = reader->config;
    int rc = check_rank(reader, (rmc_key_path_t){{"rank"}}, config->rank);
    if (rc == 0)
        rc = check_channel(reader, (rmc_key_path_t){{"channel_defaults"}},
                           &config->channel_defaults);
    for (size_t i = 0; rc == 0 && i < config->channel_count; i++)
        rc = check_channel(reader, (rmc_key_path_t){{"channels", config->channels[i].name}},
                           &config->channels[i].settings);
    return rc;
}

int rmc_apply_rules(rmc_config_reader_t *reader)
{
    if (reader->config->observer)
        reader->config->rank = RMC_RANK_NONE;
    int rc = settle_transports(reader);
    return rc != 0 ? rc : check_ranks_and_channels(reader);
}

int rmc_config_check_ranks(rmc_config_t *config, rmc_error_t *error)
{
    rmc_config_reader_t reader = {
        .config = config, .error = error, .source = &(rmc_config_source_t){.name = "bootstrap"}};
    return check_ranks_and_channels(&reader);
}
