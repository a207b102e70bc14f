/* Opening and finding channels: from a name, a number and options to one entry in the registry. */
#include "api/channel/channel.h"
#include "api/internal.h"
#include "channels/names.h"
#include "core/base/names.h"
#include "core/base/sized.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

typedef struct request {
    const char *name;
    char digits[16]; /* the name of a channel that has only a number */
    unsigned direction;
    rmc_channel_settings_t settings;
    const rmc_state_ops_t *state;
    rmc_channel_opts_t opts;
    const char *problem; /* why the request is refused */
} request_t;

static int refuse(request_t *request, const char *problem)
{
    request->problem = problem;
    return RMC_EINVAL;
}

/* Follows "INPUT" and "OUTPUT". Gives NULL if the alias is not set. */
static const char *resolve_alias(rmc_node_t *node, const char *name, unsigned *direction)
{
    bool input = strcmp(name, "INPUT") == 0;
    if (!input && strcmp(name, "OUTPUT") != 0)
        return name;

    const rmc_channel_t *open =
        input ? rmc_node_channels(node)->input : rmc_node_channels(node)->output;
    *direction |= input ? RMC_GROUP_INPUT : RMC_GROUP_OUTPUT;
    return open != NULL ? open->name
           : input      ? rmc_node_config(node)->group_input
                        : rmc_node_config(node)->group_output;
}

static const char *name_of_number(rmc_node_t *node, uint32_t number, char *digits, size_t size)
{
    const rmc_channel_t *open = rmc_channels_find_number(rmc_node_channels(node), number);
    const rmc_declared_channel_t *declared =
        rmc_config_channel_number(rmc_node_config(node), number);

    if (open != NULL || declared != NULL)
        return open != NULL ? open->name : declared->name;
    if (rmc_channel_known_name(number) != NULL)
        return rmc_channel_known_name(number);
    snprintf(digits, size, "%" PRIu32, number);
    return digits;
}

/* A private channel takes its sizes from the program's channel defaults, but not its behaviour. */
static rmc_channel_settings_t defaults_for(const rmc_node_t *node, const request_t *request)
{
    const rmc_channel_settings_t *defaults = &rmc_node_config(node)->channel_defaults;

    if (!(request->direction & RMC_PRIVATE))
        return *defaults;
    return (rmc_channel_settings_t){
        .log_size = defaults->log_size,
        .hold_size = defaults->hold_size,
        .lookback_size = defaults->lookback_size,
        .stall_after_ns = defaults->stall_after_ns,
    };
}

/* Settles the name and the number, and takes the settings that the config has for them. */
static int identify(rmc_node_t *node, request_t *request, const char *name, uint32_t asked)
{
    uint32_t implied;

    name = resolve_alias(node, name, &request->direction);
    if (name == NULL)
        return RMC_ENOENT;
    if (rmc_channel_name_number(name, &implied) != 0)
        return refuse(
            request,
            "the name is reserved, or is not 1 to 255 bytes of UTF-8 without control characters");
    if (rmc_channel_name_is_digits(name))
        name = name_of_number(node, implied, request->digits, sizeof request->digits);

    const rmc_declared_channel_t *declared = rmc_config_channel(rmc_node_config(node), name);
    const rmc_channel_t *open = rmc_channels_find(rmc_node_channels(node), name);
    request->name = name;
    request->settings = declared != NULL ? declared->settings : defaults_for(node, request);
    uint32_t known = implied != 0   ? implied
                     : open != NULL ? open->settings.number
                                    : request->settings.number;
    request->settings.number = known != 0 ? known : asked;
    if (asked == 0 || asked == known)
        return 0;
    if (asked < RMC_CHANNEL_FIRST && rmc_channel_known_name(asked) == NULL)
        return refuse(request, "number is reserved: a program's own begin at 10");
    bool taken = asked < RMC_CHANNEL_FIRST ||
                 rmc_config_channel_number(rmc_node_config(node), asked) != NULL;
    return known != 0 || open != NULL || taken ? RMC_EEXIST : 0;
}

static void overlay(uint64_t *setting, uint64_t option)
{
    if (option != 0)
        *setting = option;
}

/* A rank that cannot exist would hold the sender up for ever. */
static bool can_expect(rmc_node_t *node, const uint32_t *ranks, size_t count)
{
    rmc_node_lock_passive(node);
    uint32_t size = rmc_membership_ranks(rmc_node_membership(node))->size;
    rmc_node_unlock_passive(node);
    uint32_t end = size != 0 ? size : RMC_RANK_AUTO;

    for (size_t i = 0; i < count; i++) {
        if (ranks == NULL || ranks[i] >= end)
            return false;
    }
    return true;
}

static void overlay_flag(bool *setting, int option)
{
    if (option != RMC_UNSET)
        *setting = option != 0;
}

static int apply_opts(rmc_node_t *node, request_t *request)
{
    const rmc_channel_opts_t *opts = &request->opts;
    rmc_channel_settings_t *settings = &request->settings;

    if (!can_expect(node, opts->expect, opts->expect_count))
        return refuse(request, opts->expect == NULL
                                   ? "expect is NULL, but expect_count is not 0"
                                   : "expect has a rank that is not below the job's size");
    overlay_flag(&settings->self_delivery, opts->self_delivery);
    overlay_flag(&settings->observer, opts->observer);
    overlay_flag(&settings->replay, opts->replay);
    if (opts->latest != RMC_UNSET)
        settings->delivery = opts->latest ? RMC_DELIVER_LATEST : RMC_DELIVER_ALL;
    settings->observer |= rmc_node_config(node)->observer;
    overlay(&settings->log_size, opts->log_size);
    overlay(&settings->history_size, opts->history_size);
    overlay(&settings->send_queue_size, opts->send_queue_size);
    overlay(&settings->hold_size, opts->hold_size);
    overlay(&settings->lookback_size, opts->lookback_size);
    overlay(&settings->stall_after_ns, opts->stall_after_ms * RMC_MS);
    overlay(&settings->evict_after_ns, opts->evict_after_ms * RMC_MS);
    if (opts->expect_count > 0)
        settings->expect = (rmc_rank_list_t){opts->expect, opts->expect_count};

    uint64_t size = settings->log_size;
    if (size < rmc_max(RMC_LOG_SIZE_MIN, (uint64_t)getpagesize()) || size > RMC_LOG_SIZE_MAX ||
        (size & (size - 1)) != 0)
        return refuse(request,
                      "log_size is not a power of two from 16 KiB, or a page if more, to 1 GiB");
    if (settings->history_size > size / 4)
        return refuse(request, "history_size is more than a quarter of log_size");
    return 0;
}

static int check_agreed(const rmc_node_t *node, request_t *request)
{
    const rmc_channel_settings_t *settings = &request->settings;
    const rmc_state_ops_t *state = request->state;

    if (settings->observer || settings->replay || settings->history_size > 0)
        return refuse(request, "an agreed channel cannot have observer, replay or history_size");
    if (settings->delivery == RMC_DELIVER_LATEST)
        return refuse(request, "a channel cannot be both agreed and latest");
    if (request->direction & RMC_PRIVATE)
        return refuse(request, "an agreed channel cannot be RMC_PRIVATE");
    if (rmc_node_config(node)->max_message_size < RMC_AGREED_MESSAGE_SIZE_MIN)
        return refuse(request, "an agreed channel needs a max_message_size of 4 KiB or more");
    if (state != NULL &&
        (state->save == NULL || state->load == NULL || !(request->direction & RMC_RECV)))
        return refuse(request, "a state needs both save and load, and the direction RMC_RECV");
    return 0;
}

int rmc_plain_open(rmc_channel_t *channel, unsigned direction, const rmc_channel_settings_t *asked,
                   const rmc_state_ops_t *state)
{
    rmc_node_t *node = channel->node;
    rmc_channel_settings_t settings = *asked;

    (void)state;
    if ((direction & RMC_XMIT) && channel->completions.count > 0)
        return RMC_EAGAIN;
    settings.unhurried = direction & RMC_UNHURRIED;
    settings.unrelayed = direction & RMC_UNRELAYED;
    settings.self_delivery |= channel->settings.self_delivery;
    if (channel->direction == 0 || (direction & RMC_RECV)) {
        channel->settings = settings;
        channel->settings.expect = (rmc_rank_list_t){0};
    }
    rmc_engine_t *engine = rmc_node_lock(node);
    if (direction & RMC_XMIT) {
        rmc_log_init(&channel->shared.log, settings.log_size,
                     rmc_node_config(node)->max_message_size);
        rmc_channel_restart_seq(channel);
    }
    int rc = rmc_channel_open_directions(rmc_node_streams(node), channel, &settings, direction);
    rmc_engine_run(engine);
    rmc_node_unlock(node);
    return rc;
}

static const rmc_channel_ops_t *ops_for(const rmc_channel_t *channel, const request_t *request)
{
    if (request->settings.order == RMC_ORDER_AGREED)
        return &rmc_agreed_channel_ops;
    return request->settings.delivery == RMC_DELIVER_LATEST ? &rmc_latest_channel_ops
                                                            : channel->ops;
}

static int open_directions(rmc_channel_t *channel, const request_t *request)
{
    int rc = ops_for(channel, request)
                 ->open(channel, request->direction, &request->settings, request->state);
    if (rc != 0)
        return rc;
    channel->direction |= request->direction & RMC_BIDIR;
    channel->opens++;
    if (request->direction & RMC_RECV)
        channel->receiving_closed = false;
    if (request->direction & RMC_XMIT)
        channel->queued_sends.capacity = request->settings.send_queue_size;
    if (request->opts.on_event != NULL || request->opts.arg != NULL) {
        channel->on_event = request->opts.on_event;
        channel->arg = request->opts.arg;
    }
    return 0;
}

static int open_new(rmc_node_t *node, const request_t *request, rmc_channel_t **out)
{
    if (rmc_channels_count(rmc_node_channels(node)) >= rmc_node_config(node)->max_channels)
        return RMC_ELIMIT;
    rmc_channel_t *channel = rmc_channel_create(rmc_node_dispatcher(node), request->name);
    if (channel == NULL)
        return RMC_ENOMEM;

    channel->settings.number = request->settings.number;
    channel->shared.is_private = request->direction & RMC_PRIVATE;
    int rc = rmc_channels_add(rmc_node_channels(node), channel);
    if (rc == 0)
        rc = open_directions(channel, request);
    if (rc == 0)
        *out = channel;
    else
        rmc_node_shut_channel(node, channel);
    return rc;
}

static bool is_alias_free(const rmc_channel_t *holder, const rmc_channel_t *channel, bool wanted)
{
    return !wanted || holder == NULL || holder == channel;
}

/* A channel with no opens left is being closed, and its handle is about to go. */
static bool can_add(const rmc_channel_t *channel, unsigned direction)
{
    return channel->opens > 0 && !(channel->direction & direction);
}

/* `request` has the direction and, if the caller insists on it, the agreed order. */
static int open_channel(rmc_node_t *node, const char *name, request_t *request, rmc_channel_t **out)
{
    unsigned direction = request->direction;
    bool agreed = request->settings.order == RMC_ORDER_AGREED;
    rmc_channels_t *channels = rmc_node_channels(node);

    if (!(direction & RMC_BIDIR) ||
        (direction & ~(unsigned)(RMC_BIDIR | RMC_GROUP_INPUT | RMC_GROUP_OUTPUT | RMC_PRIVATE |
                                 RMC_UNHURRIED | RMC_UNRELAYED)))
        return refuse(request, "the direction needs RMC_XMIT or RMC_RECV, and no unknown flag");
    if (rmc_node_config(node)->observer && (direction & RMC_XMIT))
        return RMC_EDIRECTION;
    if (rmc_node_is_closing(node) || rmc_node_fatal_error(node) != 0)
        return rmc_node_is_closing(node) ? RMC_ECLOSED : rmc_node_fatal_error(node);
    int rc = identify(node, request, name, request->opts.number);
    if (rc != 0 || (rc = apply_opts(node, request)) != 0)
        return rc;

    /* An extension's channel is not subject to the program's choice of order. */
    if (agreed || (direction & RMC_PRIVATE))
        request->settings.order = agreed ? RMC_ORDER_AGREED : RMC_ORDER_SENDER;
    if (agreed && request->opts.latest == RMC_UNSET)
        request->settings.delivery = RMC_DELIVER_ALL;
    if (request->settings.order == RMC_ORDER_AGREED && (rc = check_agreed(node, request)) != 0)
        return rc;

    rmc_channel_t *channel = rmc_channels_find(channels, request->name);
    if (!is_alias_free(channels->input, channel, request->direction & RMC_GROUP_INPUT) ||
        !is_alias_free(channels->output, channel, request->direction & RMC_GROUP_OUTPUT) ||
        (channel != NULL && !can_add(channel, direction)))
        return RMC_EEXIST;
    rc = channel != NULL ? open_directions(channel, request) : open_new(node, request, &channel);
    if (rc != 0)
        return rc;

    if (request->direction & RMC_GROUP_INPUT)
        channels->input = channel;
    if (request->direction & RMC_GROUP_OUTPUT)
        channels->output = channel;
    *out = channel;
    return 0;
}

/* Only a wrong argument is logged, since a program may well expect the other failures. */
static void explain(rmc_node_t *node, const char *name, const request_t *request, int rc)
{
    rmc_error_t error;

    snprintf(error.text, sizeof error.text, "channel \"%s\": %s",
             rmc_name_is_valid(name) ? name : "?",
             request->problem != NULL ? request->problem : rmc_strerror(rc));
    if (request->opts.error != NULL)
        *request->opts.error = error;
    else if (request->problem != NULL)
        rmc_node_log(node, RMC_LOG_ERROR, error.text);
}

static int open_call(rmc_node_t *node, const char *name, request_t *request,
                     const rmc_channel_opts_t *opts, rmc_channel_t **out)
{
    if (node == NULL || name == NULL || out == NULL)
        return RMC_EINVAL;
    request->opts = (rmc_channel_opts_t)RMC_CHANNEL_OPTS_INIT;
    const char *problem = rmc_opts_read(&request->opts, sizeof request->opts, opts);

    int rc = rmc_call_begin(node, 0);
    if (rc == 0)
        rc = problem != NULL ? refuse(request, problem) : open_channel(node, name, request, out);
    if (rc != 0)
        explain(node, name, request, rc);
    return rmc_call_end(node, rc);
}

void rmc_channel_opts_init(rmc_channel_opts_t *opts, size_t size)
{
    rmc_opts_write(opts, size, &(rmc_channel_opts_t)RMC_CHANNEL_OPTS_INIT, sizeof *opts);
}

int rmc_channel_open(rmc_node_t *node, const char *name, unsigned direction,
                     const rmc_channel_opts_t *opts, rmc_channel_t **out)
{
    return open_call(node, name, &(request_t){.direction = direction}, opts, out);
}

int rmc_channel_open_agreed_sized(rmc_node_t *node, const char *name, unsigned direction,
                                  const rmc_channel_opts_t *opts, const rmc_state_ops_t *state,
                                  size_t state_size, rmc_channel_t **out)
{
    rmc_state_ops_t own = {0};
    request_t request = {.direction = direction,
                         .settings.order = RMC_ORDER_AGREED,
                         .state = state != NULL ? &own : NULL};

    if (state != NULL && rmc_sized_read(&own, sizeof own, state, state_size) != NULL)
        return RMC_EINVAL;
    return open_call(node, name, &request, opts, out);
}

int rmc_channel_open_number(rmc_node_t *node, uint32_t number, unsigned direction,
                            const rmc_channel_opts_t *opts, rmc_channel_t **out)
{
    char digits[16];
    snprintf(digits, sizeof digits, "%" PRIu32, number);
    return rmc_channel_open(node, digits, direction, opts, out);
}

rmc_channel_t *rmc_channel_find(rmc_node_t *node, const char *name)
{
    if (node == NULL || name == NULL)
        return NULL;
    if (strcmp(name, rmc_node_directs(node)->inbox->name) == 0)
        return rmc_node_directs(node)->inbox;

    request_t request = {0};
    rmc_channel_t *channel = NULL;
    if (rmc_call_begin(node, 0) == 0 && identify(node, &request, name, 0) == 0)
        channel = rmc_channels_find(rmc_node_channels(node), request.name);
    rmc_call_end(node, 0);
    return channel;
}

rmc_channel_t *rmc_channel_find_number(rmc_node_t *node, uint32_t number)
{
    if (node == NULL || number == RMC_CHANNEL_DIRECT)
        return rmc_channel_direct(node);

    rmc_call_begin(node, 0);
    rmc_channel_t *channel = rmc_channels_find_number(rmc_node_channels(node), number);
    rmc_call_end(node, 0);
    return channel;
}
