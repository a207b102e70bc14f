#include "transports/shm/control_block.h"

#include "core/stream/streams.h"

bool rmc_control_block_notify(rmc_control_block_t *control_block, rmc_wake_flag_t *wake_flag,
                              rmc_side_t side, uint32_t session)
{
    rmc_session_bitmap_t *bitmap = &control_block->changed[side];
    uint32_t word = session / 64;

    /* The bits are set from the session's bit up to the wake flag, and cleared in the opposite
     * order, so that no notification is missed. */
    atomic_fetch_or(&bitmap->words[word], UINT64_C(1) << session % 64);
    atomic_fetch_or(&bitmap->summary[word / 64], UINT64_C(1) << word % 64);
    atomic_store_explicit(&control_block->notified, 1, memory_order_release);
    atomic_store(&wake_flag->raised, 1);
    return atomic_load(&wake_flag->asleep) != 0 && atomic_exchange(&wake_flag->asleep, 0) != 0;
}

static uint64_t take(_Atomic uint64_t *word)
{
    return atomic_load(word) != 0 ? atomic_exchange(word, 0) : 0;
}

static void poll_side(rmc_session_bitmap_t *bitmap, rmc_adapter_t *adapter,
                      const rmc_address_t *peer, rmc_side_t side)
{
    for (uint32_t i = 0; i < RMC_COUNT(bitmap->summary); i++) {
        for (uint64_t words = take(&bitmap->summary[i]); words != 0; words &= words - 1) {
            uint32_t word = 64 * i + (uint32_t)__builtin_ctzll(words);
            for (uint64_t bits = take(&bitmap->words[word]); bits != 0; bits &= bits - 1)
                rmc_streams_on_notify(adapter, peer, side,
                                      64 * word + (uint32_t)__builtin_ctzll(bits));
        }
    }
}

void rmc_control_block_poll(rmc_control_block_t *control_block, rmc_adapter_t *adapter,
                            const rmc_address_t *peer)
{
    if (atomic_load(&control_block->notified) == 0 ||
        atomic_exchange(&control_block->notified, 0) == 0)
        return;
    poll_side(&control_block->changed[RMC_SIDE_SENDER], adapter, peer, RMC_SIDE_SENDER);
    poll_side(&control_block->changed[RMC_SIDE_RECEIVER], adapter, peer, RMC_SIDE_RECEIVER);
}
