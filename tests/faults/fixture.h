/* The process's one lab and the actors on it. What fails here ends in rmc_lab_fail. */
#ifndef RMC_TESTS_FAULTS_FIXTURE_H
#define RMC_TESTS_FAULTS_FIXTURE_H

#include "faults/actor.h"
#include "support/lab.h"
#include "support/lab_clock.h"

/* Makes the hosts. One alone gets no network in its config. `settings` is JSON members, or "". */
rmc_lab_t *stage_open(int hosts, const char *settings);
/* Changes the config for the actors that start from now on. */
void stage_configure(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Likewise, to a config with a key and otherwise default settings. */
void stage_seal(int hosts);
const char *stage_config(void);
/* Kills the actors that are left. */
void stage_close(void);

/* The actor's reports can be read until the stage is closed. */
actor_t *stage_start(role_t role);
#define START(...) stage_start((role_t){__VA_ARGS__})
#define SENDER(at, as, ...) START(.host = (at), .rank = (as), .direction = RMC_XMIT, __VA_ARGS__)
#define RECEIVER(at, as, ...) START(.host = (at), .rank = (as), .direction = RMC_RECV, __VA_ARGS__)

/* Whether the process has ended, or is stopped. */
bool actor_has_ended(const actor_t *actor);
bool actor_is_stopped(const actor_t *actor);
/* Waits for it to end by itself, and returns its result. */
int actor_join(actor_t *actor);
/* Has it close its node, and returns its result. */
int actor_dismiss(actor_t *actor);
/* kill -9. */
void actor_kill(actor_t *actor);
/* Over all peers. */
uint32_t actor_count(const actor_t *actor, rmc_event_kind_t kind);

/* Waits until it has returned from the call to the library that it is in. */
void actor_await_turn(actor_t *actor);
/* Ends what the sender sends, and waits until it has noticed. */
void actor_hush(actor_t *sender);
/* Whether all that the sender has sent was delivered, or declared lost. */
bool actor_is_level(const actor_t *receiver, const actor_t *sender);
/* Waits for all that the sender has sent, and requires that none of it was lost. */
void actor_await_all(const actor_t *receiver, const actor_t *sender);

/* Waits for a condition. Fails if a promise is broken meanwhile, or after long. */
#define AWAIT(condition)                                                                           \
    for (uint64_t since_ns = rmc_lab_now_ns(); !(condition);)                                      \
    stage_pause(since_ns, #condition, __FILE__, __LINE__)
void stage_pause(uint64_t since_ns, const char *condition, const char *file, int line);

/* Lets a fault last for a while. */
void stage_endure(uint64_t span_ns);

#endif
