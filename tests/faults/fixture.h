/* The process's one lab and the actors on it. What fails here ends in rmc_lab_fail. */
#ifndef RMC_TESTS_FAULTS_FIXTURE_H
#define RMC_TESTS_FAULTS_FIXTURE_H

#include "faults/actor.h"
#include "support/lab.h"
#include "support/lab_clock.h"

/* Makes the hosts. One alone gets no network in its config. `settings` is JSON members, or "". */
rmc_lab_t *fixture_open(int hosts, const char *settings);
/* Changes the config for the actors that start from now on. */
void fixture_configure(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Likewise, to a config with a key and otherwise default settings. */
void fixture_seal(int hosts);
const char *fixture_config(void);
/* Kills the actors that are left. */
void fixture_close(void);

/* The actor's reports can be read until fixture_close. */
actor_t *fixture_start(role_t role);
#define START(...) fixture_start((role_t){__VA_ARGS__})
#define SENDER(at, as, ...) START(.host = (at), .rank = (as), .direction = RMC_XMIT, __VA_ARGS__)
#define RECEIVER(at, as, ...) START(.host = (at), .rank = (as), .direction = RMC_RECV, __VA_ARGS__)

/* Whether the process has ended, or is stopped. */
bool actor_has_ended(const actor_t *actor);
bool actor_is_stopped(const actor_t *actor);
/* Waits for the actor to end by itself, and returns its result. */
int actor_join(actor_t *actor);
/* Makes the actor close its node, and returns its result. */
int actor_quit(actor_t *actor);
/* kill -9. */
void actor_kill(actor_t *actor);
/* The number of such events, over all peers. */
uint32_t actor_count(const actor_t *actor, rmc_event_kind_t kind);

/* Waits until the actor has returned from the call to the library that it is in. */
void actor_await_turn(actor_t *actor);
/* Tells the sender to stop sending, and waits until it has stopped. */
void actor_stop_sending(actor_t *sender);
/* Whether all that the sender has sent was delivered, or declared lost. */
bool actor_has_caught_up(const actor_t *receiver, const actor_t *sender);
/* Waits for all that the sender has sent, and requires that none of it was lost. */
void actor_await_all(const actor_t *receiver, const actor_t *sender);

/* Waits for a condition. Fails if a promise is broken meanwhile, or at a timeout. */
#define AWAIT(condition)                                                                           \
    for (uint64_t since_ns = rmc_lab_now_ns(); !(condition);)                                      \
    fixture_await_step(since_ns, #condition, __FILE__, __LINE__)
void fixture_await_step(uint64_t since_ns, const char *condition, const char *file, int line);

/* Lets a fault last for a while. */
void fixture_sleep(uint64_t span_ns);

#endif
