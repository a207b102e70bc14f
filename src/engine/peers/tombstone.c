#include "engine/peers/tombstone.h"

#include "core/base/identity.h"
#include "engine/sending/outbound.h"

#include <stdlib.h>

#define TOMBSTONES_MAX 4096U

static void destroy(rmc_engine_t *engine, rmc_tombstone_t *tombstone)
{
    if (tombstone == NULL)
        return;
    rmc_map_remove(&engine->tombstones_by_id, rmc_name_id(&tombstone->name), tombstone);
    rmc_map_remove(&engine->tombstones_by_rank, tombstone->name.rank, tombstone);
    rmc_list_remove(&tombstone->in_engine);
    engine->silent_tombstones -= tombstone->how == RMC_DEPARTURE_SILENT;
    free(tombstone);
}

void rmc_tombstone_lay(rmc_engine_t *engine, const rmc_name_t *name, uint32_t own_generation,
                       rmc_departure_t how)
{
    if (rmc_name_id(name) == engine->id)
        return;
    destroy(engine, rmc_map_get(&engine->tombstones_by_id, rmc_name_id(name)));
    if (engine->tombstones_by_id.count == TOMBSTONES_MAX)
        destroy(engine, RMC_LIST_FIRST(&engine->tombstones, rmc_tombstone_t, in_engine));

    rmc_tombstone_t *tombstone = malloc(sizeof *tombstone);
    if (tombstone == NULL) {
        rmc_outbounds_on_forgotten_departure(engine);
        return;
    }
    *tombstone = (rmc_tombstone_t){.name = *name, .own_generation = own_generation, .how = how};
    rmc_list_append(&engine->tombstones, &tombstone->in_engine);
    engine->silent_tombstones += how == RMC_DEPARTURE_SILENT;
    if (rmc_map_put(&engine->tombstones_by_id, rmc_name_id(name), tombstone) != 0 ||
        (name->rank != RMC_RANK_NONE &&
         rmc_map_put(&engine->tombstones_by_rank, name->rank, tombstone) != 0)) {
        destroy(engine, tombstone);
        rmc_outbounds_on_forgotten_departure(engine);
    }
}

void rmc_tombstone_lift(rmc_engine_t *engine, const rmc_name_t *name)
{
    rmc_map_t *by_rank = &engine->tombstones_by_rank;

    destroy(engine, rmc_map_get(&engine->tombstones_by_id, rmc_name_id(name)));
    rmc_map_remove(by_rank, name->rank, rmc_map_get(by_rank, name->rank));
}

const rmc_tombstone_t *rmc_tombstone_find(const rmc_engine_t *engine, const rmc_name_t *pattern)
{
    uint64_t id = rmc_name_id(pattern);
    return id != 0 ? rmc_map_get(&engine->tombstones_by_id, id)
                   : rmc_map_get(&engine->tombstones_by_rank, pattern->rank);
}

void rmc_tombstones_fini(rmc_engine_t *engine)
{
    rmc_map_fini(&engine->tombstones_by_rank, NULL);
    rmc_map_fini(&engine->tombstones_by_id, free);
    rmc_list_init(&engine->tombstones);
    engine->silent_tombstones = 0;
}
