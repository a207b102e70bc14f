#include "engine/snapshot/request.h"

#include "channels/dispatch.h"
#include "engine/snapshot/take.h"
#include "engine/tree/dial.h"

#include <stdlib.h>

typedef struct rmc_snapshot_request {
    rmc_queued_event_t queued_event;
    rmc_snapshot_fn done;
    void *arg;
    rmc_sheet_t sheet;
    unsigned flags;
    bool sent;
    int status;
    rmc_snapshot_t *snapshot;
} rmc_snapshot_request_t;

static void tell_program(rmc_queued_event_t *queued_event, rmc_dispatcher_t *dispatcher)
{
    rmc_snapshot_request_t *request = RMC_OWNER(queued_event, rmc_snapshot_request_t, queued_event);

    if (dispatcher == NULL) {
        free(request->snapshot);
        return;
    }
    rmc_dispatch_enter(dispatcher);
    request->done(request->status, request->snapshot, request->arg);
    rmc_dispatch_leave(dispatcher);
}

static void finish(rmc_peer_t *peer, int status)
{
    rmc_snapshot_request_t *request = peer->request;

    peer->request = NULL;
    request->status = status;
    free(request->sheet.bytes);
    rmc_engine_post(peer->engine, &(rmc_queued_event_t *){&request->queued_event});
}

int rmc_request_send(rmc_peer_t *peer, unsigned flags, rmc_snapshot_fn done, void *arg)
{
    if (peer->request != NULL)
        return RMC_EAGAIN;
    if ((peer->request = malloc(sizeof *peer->request)) == NULL)
        return RMC_ENOMEM;
    *peer->request = (rmc_snapshot_request_t){.queued_event.run = tell_program,
                                              .done = done,
                                              .arg = arg,
                                              .sheet.limit = RMC_SHEET_MAX,
                                              .flags = flags};
    rmc_request_on_linked(peer);
    return 0;
}

void rmc_request_on_linked(rmc_peer_t *peer)
{
    rmc_snapshot_request_t *request = peer->request;

    if (request == NULL || request->sent || (peer->rostered && !rmc_dial_is_usable(peer)))
        return;
    request->sent = true;
    rmc_peer_tell(peer,
                  &(rmc_notice_t){.kind = RMC_NOTICE_INQUIRE, .flags = (uint8_t)request->flags});
}

int rmc_request_on_request(rmc_peer_t *peer, const rmc_notice_t *notice)
{
    /* A peer asks only once it has the last answer, which bounds what is queued for it. */
    if (peer->answered && rmc_link_is_unconfirmed(&peer->link, peer->answer_end - 1))
        return RMC_EPROTO;

    rmc_sheet_t sheet = {.limit = RMC_SHEET_MAX};
    rmc_snapshot_take(peer->engine, notice->flags, &sheet);
    for (size_t at = 0; sheet.status == 0 && at < sheet.size; at += RMC_NOTICE_PIECE_MAX) {
        rmc_notice_t piece = {
            .kind = RMC_NOTICE_SHEET,
            .flags = sheet.size - at <= RMC_NOTICE_PIECE_MAX ? RMC_NOTICE_LAST : 0,
            .piece_size = (uint8_t)rmc_min(sheet.size - at, RMC_NOTICE_PIECE_MAX),
        };
        memcpy(piece.name, sheet.bytes + at, piece.piece_size);
        rmc_peer_tell(peer, &piece);
    }
    peer->answered = sheet.status == 0;
    peer->answer_end = peer->link.next_number;
    free(sheet.bytes);
    return sheet.status;
}

int rmc_request_on_sheet(rmc_peer_t *peer, const rmc_notice_t *notice)
{
    rmc_snapshot_request_t *request = peer->request;
    if (request == NULL)
        return RMC_EPROTO;

    rmc_sheet_add(&request->sheet, notice->name, notice->piece_size);
    if (notice->flags & RMC_NOTICE_LAST)
        finish(peer, rmc_sheet_read(&request->sheet, peer->engine->name.job, &request->snapshot));
    return 0;
}

void rmc_request_on_departure(rmc_peer_t *peer)
{
    if (peer->request != NULL)
        finish(peer, RMC_EPEER);
}
