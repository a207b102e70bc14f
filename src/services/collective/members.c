/* Which members of a collective have gone. A large collective looks up only its parent, its
 * children and the ranks that are known to have departed, so its cost does not grow with the job.
 */
#include "services/collective/collective.h"

#include <stdlib.h>

#define WORD_BITS 64U

/* So few members are each looked up. */
#define FEW_MEMBERS 16U

static size_t words_for(uint32_t ranks)
{
    return ((size_t)ranks + WORD_BITS - 1) / WORD_BITS;
}

static uint64_t bit_of(uint32_t rank)
{
    return UINT64_C(1) << rank % WORD_BITS;
}

static uint64_t identity_of(const rmc_services_t *services, uint32_t rank)
{
    rmc_name_t name = {.job = services->self.job, .rank = rank};

    return rmc_node_lookup(services->node, &name, &name) == RMC_EPEER ? RMC_AWAITING_RESTART
                                                                      : rmc_identity(&name);
}

static bool is_gone(const rmc_services_t *services, uint32_t rank)
{
    return identity_of(services, rank) == RMC_AWAITING_RESTART;
}

void rmc_collectives_note_departure(rmc_services_t *services, uint32_t rank)
{
    if (rank < services->departed_end)
        services->departed[rank / WORD_BITS] |= bit_of(rank);
}

/* Each rank is looked up once, for a departure that came before the services heard events. */
static int extend_departed(rmc_services_t *services, uint32_t end)
{
    uint32_t first = services->departed_end;

    if (end <= first)
        return 0;
    uint64_t *departed = realloc(services->departed, words_for(end) * sizeof *departed);
    if (departed == NULL)
        return RMC_ENOMEM;
    memset(departed + words_for(first), 0, (words_for(end) - words_for(first)) * sizeof *departed);
    services->departed = departed;
    services->departed_end = end;
    for (uint32_t rank = first; rank < end; rank++) {
        if (is_gone(services, rank))
            rmc_collectives_note_departure(services, rank);
    }
    return 0;
}

static void blame_departed(rmc_collective_t *collective, uint32_t end)
{
    rmc_services_t *services = collective->operation.services;

    for (size_t word = 0; word < words_for(end); word++) {
        for (uint64_t bits = services->departed[word]; bits != 0; bits &= bits - 1) {
            uint32_t rank = (uint32_t)(word * WORD_BITS) + (uint32_t)__builtin_ctzll(bits);
            if (rmc_tree_find(collective->tree, rank) == RMC_NOT_A_MEMBER)
                continue;
            if (is_gone(services, rank))
                rmc_collective_blame(collective, rank, RMC_EPEER);
            else
                services->departed[word] &= ~bit_of(rank);
        }
    }
}

static int blame_gone(rmc_collective_t *collective)
{
    rmc_services_t *services = collective->operation.services;
    const rmc_ranks_t *ranks = &collective->tree->ranks;
    uint32_t end = rmc_ranks_at(ranks, ranks->count - 1) + 1;

    /* In a job of unknown size, listed ranks may be too far apart for a bitmap. */
    if (ranks->count <= FEW_MEMBERS ||
        (words_for(end) > ranks->count && rmc_node_size(services->node) == 0)) {
        for (uint32_t i = 0; i < ranks->count; i++) {
            if (is_gone(services, rmc_ranks_at(ranks, i)))
                rmc_collective_blame(collective, rmc_ranks_at(ranks, i), RMC_EPEER);
        }
    } else if (extend_departed(services, end) == 0) {
        blame_departed(collective, end);
    } else {
        return RMC_ENOMEM;
    }
    return collective->operation.results->result.count > 0 ? RMC_EPEER : 0;
}

int rmc_collective_look_up_members(rmc_collective_t *collective)
{
    rmc_services_t *services = collective->operation.services;

    collective->view = rmc_node_view(services->node);
    collective->parent_identity = identity_of(services, rmc_collective_parent(collective).rank);
    for (uint32_t i = 0; i < collective->child_count; i++)
        collective->child_identities[i] =
            identity_of(services, rmc_tree_rank(collective->tree, collective->children[i]));
    return collective->awaits_restarts ? 0 : blame_gone(collective);
}

uint64_t *rmc_collective_identity(rmc_collective_t *collective, uint32_t place)
{
    for (uint32_t i = 0; i < collective->child_count; i++) {
        if (collective->children[i] == place)
            return &collective->child_identities[i];
    }
    return place == rmc_collective_parent_place(collective) ? &collective->parent_identity : NULL;
}

bool rmc_collective_counts_on(rmc_collective_t *collective, uint32_t place,
                              const rmc_event_t *departure)
{
    const uint64_t *identity = rmc_collective_identity(collective, place);

    /* The event may be older than the call, and the rank may have a new incarnation. */
    if (identity != NULL && *identity == RMC_AWAITING_RESTART)
        return !collective->awaits_restarts;
    if (identity != NULL)
        return *identity == 0 || *identity == rmc_identity(&departure->peer);
    return departure->view > collective->view ||
           is_gone(collective->operation.services, departure->peer.rank);
}
