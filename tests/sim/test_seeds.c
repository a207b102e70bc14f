/* RMC_SIM_SEED is the first seed and RMC_SIM_SEEDS how many to run; with the first alone, that one
 * seed runs. RMC_SIM_TRACE=1 prints all that happens. */
#include "random_run.h"

#include <criterion/criterion.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#define SEED_LIMIT_S 60

static char last_words[64];

static void say_last_words(void)
{
    (void)!write(STDERR_FILENO, last_words, strlen(last_words));
}

static void on_fatal_signal(int number)
{
    say_last_words();
    signal(number, SIG_DFL);
    raise(number);
}

// NOLINTBEGIN(bugprone-reserved-identifier): AddressSanitizer calls this
void __asan_on_error(void);
void __asan_on_error(void)
{
    say_last_words();
}
// NOLINTEND(bugprone-reserved-identifier)

/* A hung simulation spins, so the limit is on CPU time. The wall clock would also count a busy
 * machine, or a suspended run. */
static void limit_cpu_time(time_t seconds)
{
    setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_sec = seconds}, NULL);
}

static uint64_t setting(const char *name, uint64_t fallback)
{
    const char *text = getenv(name);
    return text != NULL ? strtoull(text, NULL, 10) : fallback;
}

void sim_run_seeds(sim_t *(*run)(uint64_t seed, bool tree), bool tree, uint64_t usual_count)
{
    uint64_t first = setting("RMC_SIM_SEED", 1);
    uint64_t count = setting("RMC_SIM_SEEDS", getenv("RMC_SIM_SEED") != NULL ? 1 : usual_count);
    uint64_t failures = 0;

    signal(SIGSEGV, on_fatal_signal);
    signal(SIGABRT, on_fatal_signal);
    signal(SIGPROF, on_fatal_signal);
    for (uint64_t seed = first; seed < first + count; seed++) {
        snprintf(last_words, sizeof last_words, "seed %" PRIu64 " crashed or hung\n", seed);
        limit_cpu_time(SEED_LIMIT_S);

        sim_t *sim = run(seed, tree);
        if (sim_failed(sim)) {
            fprintf(stderr, "%s\n", sim->failure);
            failures++;
        }
        sim_destroy(sim);
    }
    limit_cpu_time(0);
    cr_assert_eq(failures, 0, "%" PRIu64 " of %" PRIu64 " seeds failed; RMC_SIM_SEED replays one",
                 failures, count);
}

Test(seeds, keep_every_promise)
{
    sim_run_seeds(sim_random_run, false, 400);
}

Test(seeds, keep_every_promise_in_a_tree)
{
    sim_run_seeds(sim_random_run, true, 100);
}

Test(seeds, replay_exactly)
{
    for (uint64_t seed = 1; seed <= 10; seed++) {
        sim_t *first = sim_random_run(seed, seed % 2);
        sim_t *second = sim_random_run(seed, seed % 2);
        cr_assert(first->steps == second->steps && first->now_ns == second->now_ns &&
                  first->random == second->random);
        sim_destroy(first);
        sim_destroy(second);
    }
}
