/* The absentee search. A node whose call has timed out walks the tree from the root, to find the
 * ranks that never made the call. It queries only incomplete subtrees, and queries the children of
 * a rank that does not answer. Then it sends the list to the ranks that are present, so that all
 * fail together and name the same ranks. Calls with different roots have different trees, and never
 * meet, so the search is also what finds that mismatch. */
#include "services/collective/collective.h"

#include <assert.h>
#include <stdlib.h>

typedef enum presence { NOT_QUERIED, QUERIED, PRESENT, ABSENT } presence_t;

typedef struct rmc_absentee_search {
    uint32_t outstanding; /* unanswered queries */
    unsigned waits;       /* that have ended since the latest query */
    rmc_mismatch_t mismatch;
    struct {
        presence_t presence;
        uint64_t call_id;
    } members[]; /* by place */
} search_t;

/* Bit I is set if the contribution of child I is complete. */
static uint64_t complete_children(const rmc_collective_t *collective)
{
    return collective->phase == RMC_GATHERING ? collective->arrived : UINT64_MAX;
}

static void query(rmc_collective_t *collective, uint32_t place);

static void record(rmc_collective_t *collective, uint32_t place, presence_t presence,
                   uint64_t complete)
{
    uint32_t children[RMC_TREE_CHILDREN_MAX];
    uint32_t count = rmc_tree_children(collective->tree, place, children);

    assert(collective->search->members[place].presence == QUERIED);
    assert(collective->search->outstanding > 0);
    collective->search->outstanding--;
    collective->search->members[place].presence = presence;
    for (uint32_t i = 0; i < count; i++) {
        if (!(complete >> i & 1))
            query(collective, children[i]);
    }
}

static void query(rmc_collective_t *collective, uint32_t place)
{
    rmc_operation_t *operation = &collective->operation;
    rmc_name_t member = rmc_collective_member(collective, place);

    collective->search->outstanding++;
    collective->search->members[place].presence = QUERIED;
    if (place == collective->place) {
        record(collective, place, PRESENT, complete_children(collective));
        return;
    }
    rmc_wire_put(rmc_draft_begin(operation->services, operation->key), operation->id);
    rmc_draft_send_to(operation->services, &member, RMC_WIRE_SEARCH, 0);
    collective->search->waits = 0;
    rmc_operation_set_timer(operation, RMC_SEARCH_WAIT_MS);
}

static void finish_if_all_answered(rmc_collective_t *collective)
{
    const search_t *search = collective->search;
    const rmc_tree_t *tree = collective->tree;

    if (search->outstanding > 0)
        return;
    for (uint32_t i = 0; i < tree->ranks.count; i++) {
        if (search->members[tree->place_of[i]].presence == ABSENT)
            rmc_collective_blame(collective, rmc_ranks_at(&tree->ranks, i), RMC_ETIMEDOUT);
    }
    if (collective->operation.results->result.count == 0 && rmc_is_mismatch(search->mismatch))
        rmc_collective_fail_mismatch(collective, search->mismatch);
    rmc_operation_finish(&collective->operation, RMC_ETIMEDOUT);
    for (uint32_t place = 0; place < tree->ranks.count; place++) {
        rmc_name_t member = rmc_collective_member(collective, place);
        if (search->members[place].presence == PRESENT && place != collective->place)
            rmc_collective_send_failure(collective, &member, search->members[place].call_id);
    }
}

static void mark_unanswered_absent(rmc_collective_t *collective)
{
    search_t *search = collective->search;

    /* Backwards, because marking a rank absent queries its children, which have later places and
     * must get time to answer. */
    for (uint32_t place = collective->tree->ranks.count; place-- > 0;) {
        if (search->members[place].presence == QUERIED)
            record(collective, place, ABSENT, 0);
    }
}

void rmc_absentee_search_on_due(rmc_collective_t *collective)
{
    search_t *search = collective->search;

    if (search == NULL && collective->phase != RMC_RELEASING)
        collective->search =
            calloc(1, sizeof *search + collective->tree->ranks.count * sizeof *search->members);
    if (collective->search == NULL || collective->phase == RMC_RELEASING) {
        rmc_operation_finish(&collective->operation, RMC_ETIMEDOUT);
        return;
    }
    if (search == NULL)
        query(collective, 0);
    else if (++search->waits < RMC_SEARCH_WAITS)
        rmc_operation_set_timer(&collective->operation, RMC_SEARCH_WAIT_MS);
    else
        mark_unanswered_absent(collective);
    finish_if_all_answered(collective);
}

void rmc_collective_on_search(rmc_services_t *services, const rmc_message_t *message, uint64_t key,
                              rmc_wire_t *wire)
{
    const rmc_collective_t *collective =
        rmc_operation_find(services, RMC_OPERATION_COLLECTIVE, key);
    uint64_t asker = rmc_wire_get(wire);

    /* A rank that is not in the collective does not answer. Another node's search may just have
     * failed it, and that node's list of absentees is then on its way to the asker. */
    if (collective == NULL || wire->status != 0)
        return;
    rmc_wire_t *draft = rmc_draft_begin(services, key);
    rmc_wire_put(draft, asker);
    rmc_wire_put(draft, collective->operation.id);
    rmc_wire_put(draft, collective->tree->layout);
    rmc_wire_put(draft, collective->signature);
    rmc_wire_put(draft, complete_children(collective));
    rmc_draft_send_to(services, &message->sender, RMC_WIRE_PRESENT, RMC_DRAFT_ANSWER);
}

void rmc_collective_on_present(rmc_services_t *services, const rmc_message_t *message, uint64_t key,
                               rmc_wire_t *wire)
{
    rmc_collective_t *collective = rmc_operation_find(services, RMC_OPERATION_COLLECTIVE, key);
    uint64_t asker = rmc_wire_get(wire);
    uint64_t call_id = rmc_wire_get(wire);
    uint64_t layout = rmc_wire_get(wire);
    uint64_t signature = rmc_wire_get(wire);
    uint64_t complete = rmc_wire_get(wire);

    if (wire->status != 0 || collective == NULL || collective->operation.id != asker ||
        collective->search == NULL || collective->phase == RMC_RELEASING)
        return;
    search_t *search = collective->search;
    uint32_t place = rmc_tree_find(collective->tree, message->sender.rank);
    if (place == RMC_NOT_A_MEMBER || search->members[place].presence != QUERIED)
        return;
    search->members[place].call_id = call_id;
    if (signature != collective->signature && !rmc_is_mismatch(search->mismatch))
        search->mismatch = (rmc_mismatch_t){{services->self.rank, message->sender.rank}};
    record(collective, place, PRESENT, layout == collective->tree->layout ? complete : 0);
    finish_if_all_answered(collective);
}
