/* Extensions, and holding a node. */
#include "api/internal.h"
#include "channels/attachment.h"
#include "core/base/sized.h"

#include <stdlib.h>

int rmc_node_hold(rmc_node_t *node)
{
    if (node == NULL)
        return RMC_EINVAL;
    int rc = rmc_call_begin(node, 0);
    return rmc_call_end(node, rc != 0 ? rc : rmc_hold_acquire(node));
}

void rmc_node_release(rmc_node_t *node)
{
    rmc_call_begin(node, 0);
    rmc_hold_release(node);
    rmc_call_end(node, 0);
}

int rmc_node_await(rmc_node_t *node, const bool *flag, int timeout_ms)
{
    if (node == NULL || flag == NULL || timeout_ms < RMC_FOREVER)
        return RMC_EINVAL;
    int rc = rmc_call_begin(node, 0);
    return rmc_call_end(node, rc != 0 ? rc : rmc_hold_await(node, flag, timeout_ms));
}

uint64_t rmc_node_clock_ns(const rmc_node_t *node)
{
    return rmc_node_now_ns(node);
}

int rmc_node_locate(rmc_node_t *node, uint32_t rank, uint64_t *host)
{
    if (node == NULL || rank == RMC_RANK_NONE || host == NULL)
        return RMC_EINVAL;
    rmc_node_lock_passive(node);
    int rc = rmc_membership_locate(rmc_node_membership(node), rank, host);
    rmc_node_unlock_passive(node);
    return rc;
}

int rmc_channel_set_series(rmc_channel_t *channel, bool in_series)
{
    if (channel == NULL)
        return RMC_EINVAL;
    int rc = rmc_channel_call_begin(channel, RMC_XMIT, 0);
    if (rc == 0) {
        rmc_node_lock(channel->node);
        channel->shared.in_series = in_series;
        rmc_node_unlock(channel->node);
    }
    return rmc_channel_call_end(channel, rc);
}

static void on_alarm(rmc_alarm_t *alarm)
{
    rmc_attachment_t *attachment = RMC_OWNER(alarm, rmc_attachment_t, alarm);

    rmc_dispatch_enter(rmc_node_dispatcher(alarm->node));
    attachment->extension.on_alarm(attachment->state);
    rmc_dispatch_leave(rmc_node_dispatcher(alarm->node));
}

void rmc_extension_wake(rmc_attachment_t *attachment, uint64_t at_ns)
{
    rmc_node_t *node = attachment->alarm.node;

    rmc_call_begin(node, 0);
    rmc_alarm_set(&attachment->alarm, at_ns);
    rmc_call_end(node, 0);
}

static rmc_attachment_t *find(rmc_node_t *node, const rmc_extension_t *extension)
{
    rmc_attachment_t *attachment = rmc_node_dispatcher(node)->attachments;

    while (attachment != NULL && attachment->key != extension)
        attachment = attachment->next;
    return attachment;
}

static int attach(rmc_node_t *node, const rmc_extension_t *key, const rmc_extension_t *extension,
                  void *state, rmc_attachment_t **out)
{
    if (rmc_node_is_closing(node))
        return RMC_ECLOSED;
    if (find(node, key) != NULL)
        return RMC_EEXIST;
    rmc_attachment_t *attachment = malloc(sizeof *attachment);
    if (attachment == NULL)
        return RMC_ENOMEM;

    *attachment = (rmc_attachment_t){
        .next = rmc_node_dispatcher(node)->attachments,
        .key = key,
        .extension = *extension,
        .state = state,
    };
    rmc_alarm_init(&attachment->alarm, node, on_alarm);
    *out = rmc_node_dispatcher(node)->attachments = attachment;
    return 0;
}

int rmc_extension_attach_sized(rmc_node_t *node, const rmc_extension_t *extension, size_t size,
                               void *state, rmc_attachment_t **out)
{
    rmc_extension_t own = {0};

    if (node == NULL || extension == NULL || state == NULL || out == NULL ||
        rmc_sized_read(&own, sizeof own, extension, size) != NULL || own.on_event == NULL ||
        own.on_alarm == NULL || own.on_close == NULL || own.destroy == NULL)
        return RMC_EINVAL;
    int rc = rmc_call_begin(node, 0);
    return rmc_call_end(node, rc != 0 ? rc : attach(node, extension, &own, state, out));
}

void *rmc_extension_state(rmc_node_t *node, const rmc_extension_t *extension)
{
    if (node == NULL)
        return NULL;
    rmc_call_begin(node, 0);
    const rmc_attachment_t *attachment = find(node, extension);
    void *state = attachment != NULL ? attachment->state : NULL;
    rmc_call_end(node, 0);
    return state;
}

static void call_on_close(rmc_node_t *node)
{
    for (rmc_attachment_t *each = rmc_node_dispatcher(node)->attachments; each != NULL;
         each = each->next)
        each->extension.on_close(each->state);
}

void rmc_node_close_extensions(rmc_node_t *node)
{
    if (rmc_node_dispatcher(node)->attachments != NULL)
        rmc_hold_run(node, call_on_close);
}

void rmc_node_destroy_extensions(rmc_node_t *node)
{
    for (rmc_attachment_t *each; (each = rmc_node_dispatcher(node)->attachments) != NULL;) {
        rmc_node_dispatcher(node)->attachments = each->next;
        rmc_alarm_cancel(&each->alarm);
        each->extension.destroy(each->state);
        free(each);
    }
}
