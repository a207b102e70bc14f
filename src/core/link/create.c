/* Making and freeing a link, and its one timer. */
#include "core/link/internal.h"

#include <stdlib.h>

static void repeat_question(rmc_link_t *link)
{
    rmc_route_try_others(link, rmc_route_send_trial);
    link->must_ask = true;
    rmc_link_schedule_send(link);
}

static void on_timer(rmc_timer_t *timer)
{
    rmc_link_t *link = RMC_OWNER(timer, rmc_link_t, timer);

    if (link->aborting) {
        rmc_link_abort(link, link->abort_cause);
    } else if (link->status == RMC_LINK_CONNECTING) {
        rmc_link_retry_handshake(link);
    } else {
        if (link->has_put_off)
            rmc_link_schedule_send(link);
        /* A neighbour that has answered has read the frames, and refused those without a receipt.
         */
        if (link->question.open)
            link->frames.resend_ns =
                rmc_max(link->frames.resend_ns, rmc_question_next_repeat_ns(link));
        if (link->frames.resend_ns <= rmc_now_ns(link->ctx)) {
            rmc_frame_queue_on_timeout(&link->frames);
            rmc_link_schedule_send(link);
        }
        rmc_arm_at(link->ctx, timer, link->frames.resend_ns);
        if (rmc_question_is_due(link))
            repeat_question(link);
    }
}

rmc_link_t *rmc_link_create(rmc_adapter_t *adapter, const rmc_name_t *name,
                            const rmc_address_t *address)
{
    rmc_links_t *links = adapter->links;
    rmc_link_t *link = calloc(1, links->link_size);
    if (link == NULL)
        return NULL;

    *link = (rmc_link_t){
        .links = links,
        .ctx = links->ctx,
        .timer.fire = on_timer,
        .peer.name = *name,
        .id = rmc_name_id(name),
        .adapter = adapter,
        .address = *address,
        .route.address = *address,
        .peer_path = RMC_PATHS,
        .data_adapter = adapter,
        .own_token = rmc_context_random(links->ctx) | 1,
        .created_ns = rmc_now_ns(links->ctx),
        .heard_ns = rmc_now_ns(links->ctx),
    };
    rmc_frame_queue_init(&link->frames, (uint32_t)link->own_token);
    rmc_list_init(&link->pending_acks);
    if (adapter->transport->ops->connect != NULL)
        adapter->transport->ops->connect(adapter->transport, address);
    return link;
}

int rmc_link_enlist(rmc_link_t *link)
{
    rmc_links_t *links = link->links;

    assert(rmc_links_by_id(links, link->id) == NULL);
    int rc = rmc_map_put(&links->by_id, link->id, link);
    if (rc == 0)
        rmc_list_append(&links->sets[RMC_LINKS_OPEN], &link->in_links);
    return rc;
}

void rmc_link_destroy(rmc_link_t *link)
{
    rmc_transport_t *transport = link->adapter->transport;

    assert(link->status != RMC_LINK_UP && !link->timer.armed && link->fabric.adapter == NULL);
    assert(rmc_list_empty(&link->pending_acks));
    if (transport->ops->disconnect != NULL)
        transport->ops->disconnect(transport, &link->address);
    rmc_opener_fini(&link->opener);
    rmc_list_remove(&link->in_links);
    free(link);
}
