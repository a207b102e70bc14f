/* Runs the RMA channels: dispatches their messages, and flushes their queued operations. */
#include "rma/internal.h"

/* The link that is up with that generation of the node, or NULL. */
static rmc_link_t *find_link(const rmc_rma_t *rma, const rmc_name_t *name)
{
    rmc_link_t *link = rmc_links_by_id(rma->links, rmc_name_id(name));
    bool current = link != NULL && rmc_link_is_up(link) &&
                   rmc_name_generation(rmc_link_name(link)) == rmc_name_generation(name);
    return current ? link : NULL;
}

static void on_message(const rmc_message_t *message, void *arg)
{
    rmc_rma_t *rma = arg;
    rmc_link_t *link = find_link(rma, &message->sender);
    if (link == NULL || rmc_link_is_aborting(link, NULL))
        return;

    rmc_rma_channel_t *channel = rmc_rma_channel_for(rma, link);
    rmc_codec_t codec = rmc_codec_reader(message->data, message->size);
    rmc_rma_header_t header;
    rmc_codec_rma_header(&codec, &header);
    if (channel == NULL)
        rmc_link_reset(link, "no memory for an RMA channel");
    else if (codec.failed || message->tag > RMC_RMA_REVOKE_KEY)
        rmc_link_reject(link, "its RMA message is malformed");
    else if (message->tag < RMC_RMA_DATA)
        rmc_target_read(channel, message->tag, &header, codec.at, rmc_codec_left(&codec));
    else
        rmc_initiator_read(channel, message->tag, &header, codec.at, rmc_codec_left(&codec));
}

/* Without the reset, an access would wait for ever for a message that was dropped. */
static void on_event(const rmc_event_t *event, void *arg)
{
    rmc_rma_t *rma = arg;
    rmc_link_t *link = find_link(rma, &event->peer);

    if (link != NULL && (event->status == RMC_EPROTO || event->status == RMC_EMSGSIZE))
        rmc_link_reject(link, "its RMA stream is malformed");
    else if (link != NULL && event->status == RMC_ENOMEM)
        rmc_link_reset(link, "no memory for an RMA stream");
}

size_t rmc_rma_size(void)
{
    return sizeof(rmc_rma_t);
}

rmc_rma_t *rmc_rma_init(void *memory, rmc_links_t *links, rmc_node_t *node)
{
    rmc_rma_t *rma = memory;

    *rma = (rmc_rma_t){
        .ctx = rmc_links_context(links),
        .links = links,
        .node = node,
        .dispatcher = {.max_message_size = RMC_RMA_HEADER_SIZE + RMC_RMA_PIECE_MAX,
                       .on_event = on_event,
                       .arg = rma},
    };
    rmc_list_init(&rma->channels);
    rmc_list_init(&rma->busy);
    rmc_links_add_layer(links, RMC_LAYER_RMA, rma, sizeof(rmc_rma_channel_t *));
    return rma;
}

int rmc_rma_open(rmc_rma_t *rma)
{
    if (rmc_dispatcher_init(&rma->dispatcher) != 0 ||
        (rma->inbox = rmc_channel_create(&rma->dispatcher, "RMA")) == NULL)
        return RMC_ENOMEM;

    rma->inbox->settings.number = RMC_CHANNEL_RMA;
    int rc =
        rmc_receive_table_subscribe(rma->inbox, RMC_TAG_WILDCARD, NULL, false, on_message, rma);
    return rc != 0 ? rc : rmc_channel_subscribe(rmc_streams_of(rma->links), rma->inbox);
}

bool rmc_rma_has_work(const rmc_rma_t *rma)
{
    return !rmc_stream_news_is_empty(rmc_news_of(&rma->dispatcher)) ||
           !rmc_list_empty(&rma->busy) || !rmc_list_empty(&rma->dispatcher.active);
}

void rmc_rma_run(rmc_rma_t *rma)
{
    rmc_send_stream_t *stream;
    rmc_rma_channel_t *channel;

    rmc_news_collect_readable(rmc_streams_of(rma->links), &rma->dispatcher);
    rmc_dispatch_run(&rma->dispatcher);
    rmc_dispatch_prepare_sleep(&rma->dispatcher);
    rmc_news_report(&rma->dispatcher);

    while ((stream = rmc_send_stream_take_news(&rma->dispatcher.stream_news)) != NULL) {
        rmc_send_status_t status = rmc_send_stream_status(stream);
        rmc_link_t *link = find_link(rma, &status.target);
        if (link != NULL && (channel = *rmc_rma_channel_slot(link)) != NULL)
            rmc_list_append(&rma->busy, &channel->in_busy);
    }
    while ((channel = RMC_LIST_POP(&rma->busy, rmc_rma_channel_t, in_busy)) != NULL) {
        /* A peer that is closing lets go of the stream before it says goodbye. */
        if (!rmc_send_stream_status(rmc_channel_send_stream(channel->sender)).target_gone)
            rmc_rma_channel_run(channel);
    }
}

void rmc_rma_on_peer_up(rmc_link_t *link)
{
    if (rmc_rma_has_channel(link))
        rmc_send_stream_connect(rmc_channel_send_stream((*rmc_rma_channel_slot(link))->sender),
                                link);
}

void rmc_rma_on_peer_down(rmc_link_t *link)
{
    if (rmc_rma_has_channel(link))
        rmc_rma_channel_destroy(*rmc_rma_channel_slot(link), RMC_EPEER);
}

bool rmc_rma_has_channel(const rmc_link_t *link)
{
    return *rmc_rma_channel_slot(link) != NULL;
}

void rmc_rma_move_channel(rmc_link_t *from, rmc_link_t *to)
{
    rmc_rma_channel_t *channel = *rmc_rma_channel_slot(from);

    *rmc_rma_channel_slot(to) = channel;
    *rmc_rma_channel_slot(from) = NULL;
    if (channel != NULL)
        channel->link = to;
}

void rmc_rma_close(rmc_rma_t *rma)
{
    if (rma->inbox == NULL || rma->inbox->closed)
        return;
    RMC_LIST_EACH (rmc_rma_channel_t, channel, &rma->channels, in_rma)
        rmc_rma_channel_destroy(channel, RMC_ECLOSED);
    rmc_channel_shut(rma->inbox);
    rmc_channel_unsubscribe(rma->inbox);
}

static void withdraw(void *region)
{
    rmc_region_deregister(region);
    rmc_region_unref(region);
}

void rmc_rma_withdraw(rmc_rma_t *rma)
{
    rmc_map_fini(&rma->regions, withdraw);
}

void rmc_rma_fini(rmc_rma_t *rma)
{
    rmc_channel_unref(rma->inbox);
    rmc_dispatcher_fini(&rma->dispatcher);
}
