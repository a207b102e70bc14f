#include "plain.h"

#include "inspect.h"
#include "runtime/node.h"

static void on_event(const rmc_event_t *event, void *process)
{
    plain_t *plain = ((sim_process_t *)process)->arg;

    sim_trace(process, "event: %s", event->text);
    plain->losses += event->kind == RMC_EVENT_LOSS;
    plain->undelivered += event->kind == RMC_EVENT_UNDELIVERED;
    plain->errors += event->kind == RMC_EVENT_ERROR;
    if (event->kind == RMC_EVENT_LOSS)
        plain->last_loss = *event;
    else if (event->kind == RMC_EVENT_UNDELIVERED)
        plain->last_undelivered = *event;
    else if (event->kind == RMC_EVENT_ERROR)
        plain->last_error = *event;
}

static void on_message(const rmc_message_t *message, void *plain)
{
    (void)message;
    ((plain_t *)plain)->messages++;
}

static void on_completion(const rmc_completion_t *completion, void *arg)
{
    plain_t *plain = arg;

    plain->successes += completion->status == 0;
    plain->failures += completion->status != 0;
}

plain_t *plain_start(sim_t *sim, unsigned host, uint32_t rank, unsigned direction,
                     const rmc_channel_opts_t *opts)
{
    plain_t *plain = sim_allocate(sim, sizeof *plain);

    plain->process = sim_spawn(sim, host, rank, on_event, 0);
    cr_assert_not_null(plain->process);
    plain->process->arg = plain;
    sim_enter(plain->process);
    int rc = rmc_channel_open(plain->process->node, "a", direction, opts, &plain->channel);
    sim_leave(plain->process);
    cr_assert_eq(rc, 0);
    return plain;
}

int plain_send(plain_t *plain, rmc_tag_t tag, size_t size)
{
    static const uint8_t zeros[SIM_SIZE_MAX];

    sim_enter(plain->process);
    int rc = rmc_send_notify(plain->channel, tag, zeros, size, on_completion, plain, 0);
    sim_leave(plain->process);
    return rc;
}

int plain_subscribe(plain_t *plain, rmc_tag_t tag, unsigned flags)
{
    sim_enter(plain->process);
    int rc = rmc_subscribe(plain->channel, tag, flags, on_message, plain);
    sim_leave(plain->process);
    return rc;
}

int plain_close(plain_t *plain)
{
    sim_enter(plain->process);
    int rc = rmc_channel_close(plain->channel, 0);
    sim_leave(plain->process);
    return rc;
}

void plain_reset_link(plain_t *plain, uint32_t rank)
{
    rmc_node_t *node = plain->process->node;

    sim_enter(plain->process);
    rmc_node_lock(node);
    rmc_link_reset(inspect_link(node, rank), "the test says so");
    rmc_node_unlock(node);
    sim_leave(plain->process);
}

void plain_end(sim_t *sim)
{
    for (unsigned i = 0; i < sim->process_count; i++)
        sim->processes[i]->fail_countdown = 0;
    for (unsigned i = 0; i < sim->process_count; i++)
        sim_exit(sim->processes[i], 100);
    cr_assert_not(sim_failed(sim), "%s", sim->failure);
    sim_destroy(sim);
}
