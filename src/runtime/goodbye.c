/* Leaving the job, in steps that each wait for peers. */
#include "runtime/internal.h"

/* Nobody is left to resend a lost goodbye, so the last one is sent several times. */
#define GOODBYE_REPEATS 3

static bool is_step_done(const rmc_node_t *node)
{
    switch (node->program.goodbye.step) {
    case RMC_GOODBYE_HANDING_OVER:
        return rmc_engine_has_handed_over(node->engine);
    case RMC_GOODBYE_WITHDRAWING:
        return rmc_engine_has_withdrawn(node->engine);
    case RMC_GOODBYE_LEAVING:
        return rmc_engine_has_left(node->engine);
    default:
        return true;
    }
}

static void begin_step(rmc_node_t *node)
{
    rmc_engine_t *engine = node->engine;

    switch (node->program.goodbye.step) {
    case RMC_GOODBYE_HANDING_OVER:
        rmc_timed_send_all(rmc_engine_timed(engine));
        break;
    case RMC_GOODBYE_WITHDRAWING:
        rmc_engine_withdraw(engine);
        break;
    case RMC_GOODBYE_LEAVING:
        rmc_engine_leave(engine);
        break;
    default:
        for (int i = 0; i < GOODBYE_REPEATS; i++)
            rmc_links_resend_now(rmc_node_links(node));
        return;
    }
    if (node->program.goodbye.step == RMC_GOODBYE_LEAVING || !is_step_done(node))
        rmc_engine_run(engine);
}

bool rmc_node_continue_goodbye(rmc_node_t *node)
{
    rmc_goodbye_t *goodbye = &node->program.goodbye;
    uint64_t now_ns = rmc_now_ns(rmc_node_context(node));

    while (goodbye->step != RMC_GOODBYE_SAID &&
           (is_step_done(node) || now_ns >= goodbye->step_deadline_ns)) {
        goodbye->step++;
        goodbye->step_deadline_ns = rmc_min(goodbye->deadline_ns, now_ns + RMC_GOODBYE_NS);
        begin_step(node);
    }
    return goodbye->step == RMC_GOODBYE_SAID;
}

void rmc_node_say_goodbye(rmc_node_t *node)
{
    rmc_platform_t *platform = node->platform;

    if (node->program.state == RMC_NODE_STARTING)
        return;
    platform->ops->set_signal(platform, false);
    rmc_context_set_time(rmc_node_context(node), rmc_node_now_ns(node));
    if (platform->unwatched)
        platform->ops->poll(platform, RMC_POLL_ALL);
    while (!rmc_node_continue_goodbye(node)) {
        platform->ops->wait(platform, rmc_min(node->program.goodbye.step_deadline_ns,
                                              rmc_engine_deadline_ns(node->engine)));
        rmc_context_set_time(rmc_node_context(node), rmc_node_now_ns(node));
        platform->ops->poll(platform, RMC_POLL_ALL);
        rmc_engine_run(node->engine);
    }
}
