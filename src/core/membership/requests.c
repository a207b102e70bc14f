/* What this node asks of the root. A request may be lost with any node on its way, so each is
 * worked out again from the difference between the view and the facts, until there is none. */
#include "core/membership/internal.h"

#include <stdio.h>

static rmc_frame_t join_of(const rmc_member_record_t *record, const char *host, uint32_t size,
                           bool was_member)
{
    rmc_frame_t join = {.kind = RMC_FRAME_JOIN,
                        .flags = was_member ? RMC_FLAG_REJOIN : 0,
                        .member = *record,
                        .size = size};

    snprintf(join.name, sizeof join.name, "%s", host != NULL ? host : "");
    return join;
}

rmc_frame_t rmc_own_join(const rmc_membership_t *membership)
{
    rmc_member_record_t record = rmc_view_own_record(membership);
    const rmc_adapter_t *network = rmc_membership_network(membership);
    rmc_frame_t join = join_of(&record, membership->settings.host, membership->settings.job_size,
                               membership->has_joined);

    if (network != NULL)
        join.alternates = *rmc_adapter_alternates(network);
    return join;
}

static void request_departure(rmc_membership_t *membership, const rmc_member_record_t *record,
                              uint8_t how)
{
    rmc_ask_root(membership, &(rmc_frame_t){.kind = RMC_FRAME_GONE, .member = *record, .how = how});
}

static bool request_for_others(rmc_membership_t *membership)
{
    const rmc_view_state_t *view = &membership->view;
    uint32_t ended = 0;
    bool any = false;

    for (size_t role = 0; role < RMC_ROLES; role++)
        ended += view->ended[role];
    RMC_EACH_LISTED (member, membership) {
        if (ended == 0)
            break;
        if (member->ended)
            request_departure(membership, &member->record, member->how);
        ended -= member->ended;
        any |= member->ended;
    }
    /* The root either lists such a member, or says that it has gone. */
    RMC_LIST_EACH (rmc_job_member_t, member, &view->unlisted, in_view) {
        if (member->state != RMC_MEMBER_UNCONFIRMED || member == view->self)
            continue;
        rmc_frame_t join = join_of(&member->record, member->host, 0, true);
        join.alternates = rmc_member_alternates(member);
        rmc_ask_root(membership, &join);
        any = true;
    }
    return any;
}

static bool request_all(rmc_membership_t *membership)
{
    const rmc_job_member_t *self = membership->view.self;
    bool any = rmc_channel_records_request(membership);

    any |= request_for_others(membership);
    if (membership->withdrawn_ns != 0) {
        if (self != NULL)
            request_departure(membership, &self->record, RMC_DEPARTURE_LEFT);
        return any;
    }
    rmc_frame_t own = rmc_own_join(membership);
    if (!rmc_is_listed(self) || !rmc_member_has_addresses(self, &own)) {
        if (rmc_is_listed(self))
            own = (rmc_frame_t){
                .kind = RMC_FRAME_ADDRESS, .member = own.member, .alternates = own.alternates};
        rmc_ask_root(membership, &own);
        any = true;
    }
    any |= rmc_subscriptions_request(membership);
    return rmc_size_request(membership) || any;
}

void rmc_requests_run(rmc_membership_t *membership)
{
    const rmc_peer_t *parent = membership->overlay.parent;
    rmc_frame_list_t *held = &membership->requests.held;

    if (parent == NULL && membership->root.state != RMC_ROOT_NUMBERING)
        return;
    if (rmc_is_due(membership, membership->requests.due_ns)) {
        membership->requests.due_ns = RMC_NEVER;
        if (request_all(membership))
            rmc_requests_plan(membership, rmc_span_ns(membership, RMC_SPAN_RETRY));
    }
    /* Those of the nodes below come after this node's own, so that it joins before them. */
    for (uint32_t i = 0; parent != NULL && i < held->count; i++)
        rmc_link_queue_encoded(parent->link, held->frames[i]);
    if (parent != NULL)
        rmc_frame_list_clear(held);
}
