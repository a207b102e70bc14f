#include "agreed/epoch.h"

#include <assert.h>
#include <stdlib.h>

#define HEAD_BYTES (7U * 8U + 5U * 4U)
#define MEMBER_BYTES (sizeof(rmc_incarnation_t) + 4U + 4U + 1U + 8U)

static uint32_t table_size(uint32_t capacity)
{
    return 2 * capacity + 1;
}

rmc_epoch_t *rmc_epoch_create(uint32_t capacity)
{
    assert(capacity <= RMC_EPOCH_MEMBERS_MAX);
    rmc_epoch_t *epoch = calloc(1, sizeof *epoch + capacity * sizeof(rmc_epoch_member_t) +
                                       table_size(capacity) * sizeof(uint32_t));
    if (epoch == NULL)
        return NULL;

    epoch->references = 1;
    epoch->capacity = capacity;
    epoch->by_id = (uint32_t *)(void *)&epoch->members[capacity];
    return epoch;
}

void rmc_epoch_hold(rmc_epoch_t **holder, rmc_epoch_t *epoch)
{
    rmc_epoch_t *last = *holder;

    *holder = epoch;
    if (epoch != NULL)
        epoch->references++;
    if (last != NULL && --last->references == 0)
        free(last);
}

/* The table's entry for the id, or the vacant one where it would go. Ids are random. */
static uint32_t *probe(const rmc_epoch_t *epoch, uint64_t id)
{
    uint32_t size = table_size(epoch->capacity);
    uint32_t at = (uint32_t)id % size;

    while (epoch->by_id[at] != 0 && rmc_member_id(&epoch->members[epoch->by_id[at] - 1]) != id)
        at = (at + 1) % size;
    return &epoch->by_id[at];
}

void rmc_epoch_add(rmc_epoch_t *epoch, const rmc_epoch_member_t *member)
{
    assert(epoch->count < epoch->capacity);
    epoch->members[epoch->count++] = *member;
    *probe(epoch, rmc_member_id(member)) = epoch->count;
}

uint32_t rmc_epoch_find_id(const rmc_epoch_t *epoch, uint64_t id)
{
    return *probe(epoch, id) - 1U;
}

uint32_t rmc_epoch_find(const rmc_epoch_t *epoch, uint64_t id, uint32_t join_id)
{
    uint32_t index = rmc_epoch_find_id(epoch, id);
    return index != RMC_NO_INDEX && epoch->members[index].join_id == join_id ? index : RMC_NO_INDEX;
}

uint32_t rmc_epoch_slot(const rmc_epoch_t *epoch, uint32_t index)
{
    for (uint32_t slot = 0; slot < epoch->voter_count; slot++) {
        if (epoch->voters[slot] == index)
            return slot;
    }
    return RMC_NO_INDEX;
}

bool rmc_epoch_finish(rmc_epoch_t *epoch)
{
    for (uint32_t i = 0; i < epoch->count; i++) {
        unsigned flags = epoch->members[i].flags;
        epoch->receivers += (flags & RMC_ROLE_RECEIVES) != 0;
        epoch->senders += (flags & RMC_ROLE_SENDS) != 0;
        if (!(flags & RMC_ROLE_VOTES))
            continue;
        if (epoch->voter_count == RMC_RECORD_VOTERS_MAX)
            return false;
        epoch->voters[epoch->voter_count++] = i;
    }
    epoch->orderer_slot = rmc_epoch_slot(epoch, epoch->orderer);
    return epoch->orderer_slot != RMC_NO_INDEX && epoch->leader < epoch->count &&
           (epoch->state_provider < epoch->count || epoch->state_provider == RMC_NO_INDEX) &&
           epoch->least_quorum <= epoch->voter_count && rmc_epoch_ordinal(epoch->id) > 0 &&
           epoch->position < INT64_MAX;
}

size_t rmc_epoch_encoded_size(uint32_t count)
{
    return HEAD_BYTES + count * MEMBER_BYTES;
}

static void code_head(rmc_codec_t *codec, rmc_epoch_t *epoch)
{
    rmc_codec_u64(codec, &epoch->id);
    rmc_codec_u64(codec, &epoch->position);
    rmc_codec_u64(codec, &epoch->view_number);
    rmc_codec_u64(codec, &epoch->state_origin);
    rmc_codec_u64(codec, &epoch->removed_consumed);
    rmc_codec_u64(codec, &epoch->job_view);
    rmc_codec_u64(codec, &epoch->term);
    rmc_codec_u32(codec, &epoch->orderer);
    rmc_codec_u32(codec, &epoch->leader);
    rmc_codec_u32(codec, &epoch->state_provider);
    rmc_codec_u32(codec, &epoch->least_quorum);
}

static void code_member(rmc_codec_t *codec, rmc_epoch_member_t *member)
{
    rmc_codec_bytes(codec, &member->name.incarnation, sizeof member->name.incarnation);
    rmc_codec_u32(codec, &member->name.rank);
    rmc_codec_u32(codec, &member->join_id);
    rmc_codec_u8(codec, &member->flags);
    rmc_codec_u64(codec, &member->joined_at);
}

/* A codec stores each field back, so this works on copies: the program may be reading the epoch. */
void rmc_epoch_encode(rmc_codec_t *codec, const rmc_epoch_t *epoch)
{
    rmc_epoch_t head = *epoch;

    rmc_codec_u32(codec, &head.count);
    code_head(codec, &head);
    for (uint32_t i = 0; i < epoch->count; i++) {
        rmc_epoch_member_t member = epoch->members[i];
        code_member(codec, &member);
    }
}

rmc_epoch_t *rmc_epoch_decode(rmc_codec_t *codec, const char *job)
{
    uint32_t count = 0;

    rmc_codec_u32(codec, &count);
    rmc_codec_require(codec, count <= RMC_EPOCH_MEMBERS_MAX &&
                                 count <= rmc_codec_left(codec) / MEMBER_BYTES);
    rmc_epoch_t *epoch = codec->failed ? NULL : rmc_epoch_create(count);
    if (epoch == NULL)
        return NULL;

    code_head(codec, epoch);
    while (epoch->count < count && !codec->failed) {
        rmc_epoch_member_t member = {.name.job = job};
        code_member(codec, &member);
        rmc_codec_require(codec,
                          member.joined_at <= epoch->position &&
                              rmc_epoch_find_id(epoch, rmc_member_id(&member)) == RMC_NO_INDEX);
        rmc_epoch_add(epoch, &member);
    }
    rmc_codec_require(codec, rmc_epoch_finish(epoch));
    if (codec->failed)
        rmc_epoch_hold(&epoch, NULL);
    return epoch;
}
