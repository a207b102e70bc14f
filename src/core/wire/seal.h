/* Sealing packets with AES-128-GCM. A sealed packet is its readable part, the rest encrypted, a
 * counter and a tag.
 *
 * The counter is the nonce. It counts transmissions, not log positions, so a repair never reuses
 * one. Its upper bits are an epoch, and each node has its own key for each epoch, derived from the
 * job's key with HKDF (RFC 5869). A node starts its counters at random.
 *
 * A node may hold several of the job's keys. Packets do not say which one sealed them, so a
 * receiver tries each on the first packet of an epoch. A change of key begins a new epoch. */
#ifndef RMC_CORE_WIRE_SEAL_H
#define RMC_CORE_WIRE_SEAL_H

#include "core/wire/replay.h"

#include <rmcast/types.h>

#define RMC_SEAL_OVERHEAD 24U

/* An epoch is this many bits of counter: few enough packets for one AES-GCM key. */
#define RMC_SEAL_EPOCH_BITS 22U

/* Packets that may overtake each other by far are counted on separate tracks. */
#define RMC_SEAL_TRACKS 4U

#define RMC_KEYS_MAX 8U

/* The first key seals, and each of them opens. */
typedef struct rmc_keys {
    size_t count;
    uint8_t items[RMC_KEYS_MAX][RMC_KEY_SIZE];
} rmc_keys_t;

typedef struct rmc_sealer rmc_sealer_t;

/* What a node keeps to open one peer's packets. Starts all zero. */
typedef struct rmc_opener {
    struct rmc_track *tracks[RMC_SEAL_TRACKS];
} rmc_opener_t;

/* `random` sets the counters' start. */
int rmc_sealer_create(const rmc_keys_t *keys, const char *job, uint64_t id, uint64_t random,
                      rmc_sealer_t **out);

/* From now on only these keys count. RMC_ESYSTEM: libcrypto has failed, and nothing has changed. */
int rmc_sealer_set_keys(rmc_sealer_t *sealer, const rmc_keys_t *keys);

/* These wipe the keys. The first accepts NULL. */
void rmc_sealer_destroy(rmc_sealer_t *sealer);
void rmc_opener_fini(rmc_opener_t *opener);

/* Seals a packet of `size` bytes, whose first `clear` are in place and stay readable. The others
 * are read from `rest`, which may be their place too. RMC_SEAL_OVERHEAD more are written. On
 * failure, as in a forked child, the packet is blanked instead. */
void rmc_seal(rmc_sealer_t *sealer, unsigned track, uint8_t *packet, size_t clear,
              const uint8_t *rest, size_t size);

/* Writes the `size - clear - RMC_SEAL_OVERHEAD` bytes that were encrypted to `plain`. Without an
 * `opener` nothing is remembered, so replays pass.
 *   RMC_EAUTH   it is not from `source` under one of the job's keys, or was changed
 *   RMC_EEXIST  it is a replay
 *   RMC_ENOMEM */
int rmc_unseal(rmc_sealer_t *sealer, rmc_opener_t *opener, uint64_t source, const uint8_t *packet,
               size_t clear, size_t size, uint8_t *plain);

/* Seals a range of a log into `out`, with no clear part. Its counter and tag go to `trailer`, which
 * must travel in a sealed packet: that packet says where the range belongs, and rules replays out.
 */
void rmc_seal_range(rmc_sealer_t *sealer, unsigned track, const uint8_t *bytes, size_t size,
                    uint8_t *out, uint8_t trailer[RMC_SEAL_OVERHEAD]);

/* Opens such a range in place. After RMC_EAUTH or RMC_ENOMEM, its bytes must not be used. */
int rmc_unseal_range(rmc_sealer_t *sealer, rmc_opener_t *opener, uint64_t source, uint8_t *bytes,
                     size_t size, const uint8_t trailer[RMC_SEAL_OVERHEAD]);

#endif
