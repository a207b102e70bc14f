/* Extensions, and holding a node. */
#include "channels/attachment.h"
#include "runtime/node.h"

#include <sched.h>
#include <stdlib.h>

/* A collective's partners may share this processor. Handing it to them costs less than sleeping and
 * being woken, so an await that is likely to end within this time does that. */
#define YIELD_NS RMC_MS
#define YIELD_PAUSE_MAX 255U

/* Under `program_lock`, from outside any callback. */
static void begin_hold(rmc_node_t *node)
{
    rmc_dispatcher_t *dispatcher = &node->dispatcher;

    node->hold_waiters++;
    while (node->threaded && dispatcher->running)
        pthread_cond_wait(&node->changed, &node->program_lock);
    node->hold_waiters--;
    node->held = dispatcher->running = dispatcher->calling = true;
    node->holder = pthread_self();
}

static void end_hold(rmc_node_t *node)
{
    node->held = node->dispatcher.running = node->dispatcher.calling = false;
    if (node->threaded)
        pthread_cond_broadcast(&node->changed);
}

int rmc_node_hold(rmc_node_t *node)
{
    if (node == NULL)
        return RMC_EINVAL;
    int rc = rmc_call_begin(node, 0);
    if (rc != 0)
        return rmc_call_end(node, rc);

    /* The hold counts as a call under way, so a close frees nothing before the release. */
    node->depth++;
    if (rmc_node_in_callback(node)) {
        node->nested_holds++;
        return rmc_call_end(node, 1);
    }
    begin_hold(node);
    return rmc_call_end(node, 0);
}

void rmc_node_release(rmc_node_t *node)
{
    rmc_call_begin(node, 0);
    node->depth--;
    if (node->nested_holds > 0) {
        node->nested_holds--;
    } else {
        end_hold(node);
        if (node->closed && !node->threaded)
            rmc_dispatch_flush_events(&node->dispatcher);
    }
    rmc_call_end(node, 0);
}

static int take_turn(rmc_node_t *node, rmc_wait_t *wait)
{
    end_hold(node);
    int rc = node->dispatcher.disabled ? RMC_EDISABLED : rmc_node_wait(node, wait);
    begin_hold(node);
    return rc;
}

/* It is tried less and less often while it fails, as when the processor goes to a long computation.
 */
static int yield_until(rmc_node_t *node, const bool *flag)
{
    uint64_t end_ns = rmc_node_now_ns(node) + YIELD_NS;
    bool in_time = true;
    int rc = 0;

    if (node->yield_skips > 0) {
        node->yield_skips--;
        return 0;
    }
    rmc_node_report(node);
    while (rc == 0 && !*flag && in_time) {
        if (!rmc_dispatch_is_busy(&node->dispatcher) || !node->networked)
            sched_yield();
        rc = take_turn(node, &(rmc_wait_t){0});
        in_time = rmc_node_now_ns(node) < end_ns;
    }
    node->yield_pause =
        in_time ? node->yield_pause / 2 : (2 * node->yield_pause + 1) & YIELD_PAUSE_MAX;
    node->yield_skips = in_time ? 0 : node->yield_pause / 2;
    return rc;
}

static int await(rmc_node_t *node, const bool *flag, int timeout_ms)
{
    rmc_wait_t wait = {.deadline_ns = rmc_node_deadline_ns(node, timeout_ms)};
    int rc = node->threaded || timeout_ms == 0 || *flag ? 0 : yield_until(node, flag);

    while (rc == 0 && !*flag)
        rc = take_turn(node, &wait);
    return *flag ? 0 : rc;
}

int rmc_node_await(rmc_node_t *node, const bool *flag, int timeout_ms)
{
    if (node == NULL || flag == NULL || timeout_ms < RMC_FOREVER)
        return RMC_EINVAL;
    int rc = rmc_call_begin(node, 0);
    if (rc == 0 && !rmc_node_in_callback(node))
        rc = RMC_EINVAL;
    else if (rc == 0 && (!node->held || node->nested_holds > 0))
        rc = RMC_ECALLBACK;
    return rmc_call_end(node, rc != 0 ? rc : await(node, flag, timeout_ms));
}

uint64_t rmc_node_clock_ns(const rmc_node_t *node)
{
    return rmc_node_now_ns(node);
}

static void ring(rmc_alarm_t *alarm)
{
    rmc_attachment_t *attachment = RMC_OWNER(alarm, rmc_attachment_t, alarm);

    rmc_dispatch_enter(&alarm->node->dispatcher);
    attachment->extension->on_alarm(attachment->state);
    rmc_dispatch_leave(&alarm->node->dispatcher);
}

void rmc_extension_wake(rmc_attachment_t *attachment, uint64_t at_ns)
{
    rmc_node_t *node = attachment->alarm.node;

    rmc_call_begin(node, 0);
    rmc_alarm_set(&attachment->alarm, at_ns);
    rmc_call_end(node, 0);
}

static rmc_attachment_t *find(const rmc_node_t *node, const rmc_extension_t *extension)
{
    rmc_attachment_t *attachment = node->dispatcher.attachments;

    while (attachment != NULL && attachment->extension != extension)
        attachment = attachment->next;
    return attachment;
}

static int attach(rmc_node_t *node, const rmc_extension_t *extension, void *state,
                  rmc_attachment_t **out)
{
    if (node->closing)
        return RMC_ECLOSED;
    if (find(node, extension) != NULL)
        return RMC_EEXIST;
    rmc_attachment_t *attachment = malloc(sizeof *attachment);
    if (attachment == NULL)
        return RMC_ENOMEM;

    *attachment = (rmc_attachment_t){
        .next = node->dispatcher.attachments,
        .extension = extension,
        .state = state,
    };
    rmc_alarm_init(&attachment->alarm, node, ring);
    *out = node->dispatcher.attachments = attachment;
    return 0;
}

int rmc_extension_attach(rmc_node_t *node, const rmc_extension_t *extension, void *state,
                         rmc_attachment_t **out)
{
    if (node == NULL || extension == NULL || state == NULL || out == NULL ||
        extension->on_event == NULL || extension->on_alarm == NULL || extension->on_close == NULL ||
        extension->destroy == NULL)
        return RMC_EINVAL;
    int rc = rmc_call_begin(node, 0);
    return rmc_call_end(node, rc != 0 ? rc : attach(node, extension, state, out));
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

void rmc_node_close_extensions(rmc_node_t *node)
{
    rmc_dispatcher_t *dispatcher = &node->dispatcher;
    bool outermost = !rmc_node_in_callback(node);

    if (dispatcher->attachments == NULL)
        return;
    if (outermost)
        begin_hold(node);
    if (node->threaded)
        pthread_mutex_unlock(&node->program_lock);
    for (rmc_attachment_t *each = dispatcher->attachments; each != NULL; each = each->next)
        each->extension->on_close(each->state);
    if (node->threaded)
        pthread_mutex_lock(&node->program_lock);
    if (outermost)
        end_hold(node);
}

void rmc_node_destroy_extensions(rmc_node_t *node)
{
    for (rmc_attachment_t *each; (each = node->dispatcher.attachments) != NULL;) {
        node->dispatcher.attachments = each->next;
        rmc_alarm_cancel(&each->alarm);
        each->extension->destroy(each->state);
        free(each);
    }
}
