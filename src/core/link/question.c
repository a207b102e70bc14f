/* Asking the peer until it answers. How long that has taken is the measure of the peer's silence,
 * since only an answer shows that packets pass both ways. */
#include "core/link/internal.h"

uint64_t rmc_link_allowance_ns(const rmc_link_t *link)
{
    return RMC_USUAL_WAIT_FACTOR * link->links->usual_wait_ns;
}

static void plan_repeat(rmc_link_t *link)
{
    rmc_question_t *question = &link->question;
    uint64_t wait_ns = question->waited_ns > RMC_ASK_SLOW_AFTER_NS
                           ? RMC_ASK_SLOW_NS
                           : rmc_backoff_ns(RMC_ASK_FIRST_NS, question->tries, RMC_ASK_BRISK_NS);

    wait_ns = rmc_max(wait_ns, rmc_min(link->links->usual_wait_ns, RMC_ASK_SLOW_NS));
    /* The first answer may simply be on its way. Later questions overlap. */
    if (question->tries == 0)
        wait_ns += rmc_min(rmc_rtt_timeout_ns(&link->frames.rtt), RMC_DETOUR_AFTER_NS);
    question->last_ns = rmc_now_ns(link->ctx);
    question->due_ns = question->last_ns + wait_ns;
    rmc_arm_at(link->ctx, &link->timer, question->due_ns);
}

void rmc_question_open(rmc_link_t *link)
{
    rmc_question_t *question = &link->question;
    uint64_t silence_ns = rmc_now_ns(link->ctx) - link->heard_ns;

    link->asked_ns = rmc_now_ns(link->ctx);
    if (question->open)
        return;
    question->open = true;
    question->credit_ns = rmc_min(silence_ns, 2 * rmc_links_heartbeat_interval_ns(link->links));
    plan_repeat(link);
}

void rmc_link_ask(rmc_link_t *link)
{
    if (link->status != RMC_LINK_UP)
        return;
    link->question.renewed_ns = rmc_now_ns(link->ctx);
    link->must_ask = true;
    rmc_link_schedule_send(link);
}

uint64_t rmc_question_next_repeat_ns(const rmc_link_t *link)
{
    if (!rmc_link_is_local(link) || link->refused)
        return 0;
    uint64_t steps = rmc_excess(link->links->by_id.count, RMC_LOCAL_REPEAT_FREE_LINKS);
    return link->asked_ns + rmc_min(steps * RMC_LOCAL_REPEAT_STEP_NS, RMC_LOCAL_REPEAT_MAX_NS);
}

bool rmc_question_is_due(rmc_link_t *link)
{
    rmc_question_t *question = &link->question;
    uint64_t now_ns = rmc_now_ns(link->ctx);

    if (!question->open)
        return false;
    if (now_ns < question->due_ns) {
        rmc_arm_at(link->ctx, &link->timer, question->due_ns);
        return false;
    }
    /* If the timer is very late, this node was not running, and the answer may be waiting. */
    question->waited_ns += rmc_min(now_ns, question->due_ns + RMC_ASK_BRISK_NS) - question->last_ns;
    question->tries++;
    plan_repeat(link);
    if (question->waited_ns >= RMC_DETOUR_AFTER_NS)
        link->links->ops->on_change(link, RMC_LINK_UNANSWERED);
    return now_ns >= rmc_question_next_repeat_ns(link);
}

void rmc_question_on_answer(rmc_link_t *link, uint64_t sent_ns)
{
    rmc_question_t *question = &link->question;
    bool was_overdue = question->waited_ns >= RMC_DETOUR_AFTER_NS;

    if (question->open) {
        uint64_t *usual_ns = &link->links->usual_wait_ns;
        bool was_slow = question->waited_ns + rmc_now_ns(link->ctx) - question->last_ns >
                        *usual_ns + RMC_USUAL_WAIT_STEP_NS;
        *usual_ns = was_slow ? rmc_min(*usual_ns + RMC_USUAL_WAIT_STEP_NS, RMC_USUAL_WAIT_MAX_NS)
                             : rmc_excess(*usual_ns, RMC_USUAL_WAIT_STEP_NS);
    }
    link->answered_ns = rmc_max(link->answered_ns, sent_ns);
    link->route.has_candidate = false;
    question->open &= sent_ns + RMC_US < question->renewed_ns;
    question->waited_ns = question->credit_ns = 0;
    question->tries = 0;
    if (!was_overdue)
        return;
    /* Frames need not wait out the backoff that the silence has built up. */
    if (!rmc_frame_queue_is_settled(&link->frames)) {
        rmc_frame_queue_on_timeout(&link->frames);
        rmc_link_schedule_send(link);
    }
    link->links->ops->on_change(link, RMC_LINK_ANSWERED);
}

bool rmc_link_is_asking(const rmc_link_t *link)
{
    return link->question.open || link->must_ask;
}

uint64_t rmc_link_unanswered_ns(const rmc_link_t *link)
{
    return link->question.waited_ns;
}

uint64_t rmc_link_silent_ns(const rmc_link_t *link)
{
    return rmc_min(link->question.waited_ns + link->question.credit_ns,
                   rmc_now_ns(link->ctx) - link->trial_answered_ns);
}

uint64_t rmc_link_answered_ns(const rmc_link_t *link)
{
    return link->answered_ns;
}

void rmc_link_backdate(rmc_link_t *link, uint64_t silence_ns)
{
    rmc_question_t *question = &link->question;

    if (link->status != RMC_LINK_CONNECTING || link->peer_token != 0)
        return;
    link->heard_ns = rmc_min(link->heard_ns, rmc_excess(rmc_now_ns(link->ctx), silence_ns));
    question->credit_ns = rmc_max(question->credit_ns, rmc_excess(silence_ns, question->waited_ns));
}
