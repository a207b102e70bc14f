/* A barrier or allgather as an operation: its start, its events and its end. */
#include "services/collective/collective.h"

#include <stdlib.h>

/* A node forwards the whole result to each child, so an allgather's tree is narrow. */
#define ALLGATHER_RADIX 2U
#define BARRIER_RADIX 8U

/* A step of FNV-1a. */
static uint64_t mix(uint64_t hash, uint32_t value)
{
    return (hash ^ value) * UINT64_C(0x100000001b3);
}

static uint64_t hash_name(const char *name, bool is_allgather)
{
    uint64_t hash = mix(UINT64_C(0xcbf29ce484222325), is_allgather);

    while (*name != '\0')
        hash = mix(hash, (uint8_t)*name++);
    return mix(hash, UINT32_MAX);
}

static uint64_t key_of(const rmc_collective_t *collective)
{
    const rmc_ranks_t *ranks = &collective->ranks;
    uint64_t hash = mix(collective->name_hash, ranks->count);

    for (uint32_t i = 0; i < ranks->run_count; i++)
        hash = mix(mix(hash, ranks->runs[i].rank), ranks->runs[i].index);
    return hash;
}

/* Finds this node's subtree, and whether its release comes by channel or by direct message. The
 * tree depends on the ranks alone, since members learn of a new size at different times. */
static int find_subtree(rmc_collective_t *collective)
{
    rmc_services_t *services = collective->operation.services;
    uint32_t count = collective->ranks.count;
    uint32_t index = rmc_ranks_find(&collective->ranks, services->self.rank);
    bool flat = count <= RMC_TREE_RADIX_MAX + 1 && collective->ranks.run_count == 0;

    if (index == RMC_NOT_A_MEMBER)
        return RMC_EINVAL;
    uint32_t radix = flat                       ? RMC_TREE_RADIX_MAX
                     : collective->is_allgather ? ALLGATHER_RADIX
                                                : BARRIER_RADIX;
    collective->subtree = rmc_subtree_at(count, radix, index);
    /* Any other collective waits for a member's message, and so for this node's join. The channel
     * becomes ready with that join. */
    collective->awaits_join = collective->is_whole_job && count == 1 && !services->releases_ready &&
                              rmc_node_view(services->node) == 0;
    if (!collective->awaits_join && (!flat || index == 0 || count == 2))
        return 0;

    /* Until the channel is ready, the release comes as a direct message. */
    collective->by_channel = services->releases_ready;
    return services->releases_in != NULL
               ? 0
               : rmc_services_listen(services, RMC_RELEASES, NULL, &services->releases_in);
}

int rmc_collective_begin(rmc_collective_t *collective)
{
    rmc_operation_t *operation = &collective->operation;
    uint64_t key = key_of(collective);

    int rc = find_subtree(collective);
    if (rc != 0)
        return rc;
    if (rmc_operation_find(operation->services, RMC_OPERATION_COLLECTIVE, key) != NULL)
        return RMC_EEXIST;
    rmc_operation_set_key(operation, key);
    rc = rmc_collective_look_up_members(collective);
    if (rc == RMC_EPEER) {
        rmc_operation_finish(operation, rc);
        return 0;
    }
    if (rc == 0) {
        rmc_collective_attach_all(collective);
        rmc_collective_advance(collective);
    }
    return rc;
}

static int start(rmc_operation_t *operation, const void *given)
{
    static const rmc_collective_opts_t defaults = RMC_COLLECTIVE_OPTS_INIT;
    rmc_collective_t *collective = (rmc_collective_t *)operation;
    rmc_services_t *services = operation->services;
    const rmc_collective_args_t *arguments = given;
    const rmc_collective_opts_t *opts = arguments->opts != NULL ? arguments->opts : &defaults;

    if (arguments->name == NULL || strnlen(arguments->name, RMC_NAME_MAX + 1) > RMC_NAME_MAX ||
        opts->version != 1)
        return RMC_EINVAL;
    collective->is_allgather = arguments->is_allgather;
    collective->name_hash = hash_name(arguments->name, arguments->is_allgather);
    collective->is_whole_job = opts->ranks == NULL;
    collective->awaits_restarts = opts->await_restart;
    collective->on_answer = opts->on_answer;
    collective->arg = opts->arg;
    int rc = rmc_services_check_data(services, arguments->data, arguments->size);
    if (rc == 0)
        rc = rmc_ranks_init(&collective->ranks, services->node, opts->ranks, opts->rank_count);
    if (rc == 0 && collective->is_allgather) {
        rmc_wire_put_bytes(&collective->own_part, arguments->data, arguments->size);
        rc = collective->own_part.status;
    }
    return rc != 0 ? rc : rmc_collective_begin(collective);
}

static void on_due(rmc_operation_t *operation)
{
    rmc_absentee_search_on_due((rmc_collective_t *)operation);
}

static void on_event(rmc_operation_t *operation, const rmc_event_t *event)
{
    rmc_collective_t *collective = (rmc_collective_t *)operation;

    /* An open-ended loss is followed by the root's departure. */
    if (event->kind == RMC_EVENT_LOSS && event->last_seq != RMC_SEQ_OPEN &&
        event->channel == operation->services->releases_in && collective->by_channel)
        rmc_operation_finish(operation, RMC_ELOST);
    if (event->kind == RMC_EVENT_READY && collective->awaits_join &&
        event->channel == operation->services->releases_in) {
        collective->awaits_join = false;
        rmc_collective_advance(collective);
    }
    if (event->kind == RMC_EVENT_RESIZED)
        rmc_collective_on_resized(collective);
    if (event->kind != RMC_EVENT_JOINED && !rmc_is_departure(event))
        return;
    uint32_t index = rmc_ranks_find(&collective->ranks, event->peer.rank);
    if (index == RMC_NOT_A_MEMBER)
        return;

    uint64_t *identity = rmc_collective_identity(collective, index);
    rmc_name_t current;
    if (rmc_is_departure(event)) {
        if (rmc_collective_counts_on(collective, index, event))
            rmc_collective_on_departure(collective, index);
    } else if (identity != NULL && *identity == RMC_AWAITING_RESTART &&
               rmc_node_lookup(operation->services->node, &event->peer, &current) == 0) {
        *identity = rmc_identity(&current);
        rmc_collective_attach_all(collective);
        rmc_collective_advance(collective);
    }
}

static void on_finish(rmc_operation_t *operation)
{
    rmc_collective_t *collective = (rmc_collective_t *)operation;

    if (operation->results->result.status != 0)
        rmc_collective_propagate_failure(collective);
    for (uint32_t i = 0; i < RMC_TREE_RADIX_MAX; i++) {
        rmc_contribution_destroy(collective->children[i]);
        collective->children[i] = NULL;
    }
}

static void destroy(rmc_operation_t *operation)
{
    rmc_collective_t *collective = (rmc_collective_t *)operation;

    rmc_ranks_fini(&collective->ranks);
    rmc_buffer_fini(&collective->own_part.buffer);
    free(collective->search);
}

const rmc_operation_kind_t rmc_collective_kind = {
    RMC_OPERATION_COLLECTIVE, sizeof(rmc_collective_t), start, on_due, on_event, on_finish, destroy,
};

void rmc_collectives_on_event(rmc_services_t *services, const rmc_event_t *event)
{
    if (event->kind == RMC_EVENT_READY && event->channel == services->releases_in)
        services->releases_ready = true;
    if (rmc_is_departure(event)) {
        rmc_contributions_drop_all(services, &event->peer);
        rmc_collectives_note_departure(services, event->peer.rank);
    }
}

void rmc_collectives_fini(rmc_services_t *services)
{
    rmc_contributions_drop_all(services, NULL);
    rmc_send_queue_clear(&services->releases);
    free(services->departed);
}
