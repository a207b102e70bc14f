#include "world.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The limit grows with the number of hosts. It is far more than any test needs, so reaching it
 * means that a node spins. */
#define STEPS_MAX UINT64_C(5000000)
#define STEPS_HOSTS 16U

struct sim_block {
    struct sim_block *next;
    max_align_t bytes[];
};

static uint64_t or_default(uint64_t value, uint64_t fallback)
{
    return value != 0 ? value : fallback;
}

sim_t *sim_create(const sim_opts_t *opts)
{
    if (opts->hosts > SIM_HOSTS_MAX)
        abort();

    sim_t *sim = sim_malloc(sizeof *sim);
    *sim = (sim_t){
        .opts = *opts,
        .faults = opts->faults,
        .random = opts->seed,
        .max_message_size = SIM_SIZE_MAX,
        .process_capacity =
            SIM_PROCESSES_MAX + (opts->large_scale ? 2 * rmc_max(opts->hosts, opts->size) : 0),
        .tracing = getenv("RMC_SIM_TRACE") != NULL,
    };
    sim->now_ns = sim->opts.start_ns = or_default(opts->start_ns, 100 * RMC_SECOND);
    sim->assessed_ns = sim->now_ns;
    sim->opts.dead_after_ms = or_default(opts->dead_after_ms, 10000);
    sim->opts.mtu = or_default(opts->mtu, 1472);
    sim->opts.receive_packets = or_default(opts->receive_packets, 92);
    sim->faults.delay_ns = or_default(opts->faults.delay_ns, 50 * RMC_US);

    rmc_list_init(&sim->flying);
    rmc_list_init(&sim->rings);
    rmc_list_init(&sim->streams);
    rmc_list_init(&sim->subscribers);
    sim->hosts = sim_allocate(sim, opts->hosts * sizeof *sim->hosts);
    for (unsigned i = 0; i < opts->hosts; i++)
        rmc_list_init(&sim->hosts[i].processes);
    sim->processes = sim_allocate(sim, sim->process_capacity * sizeof(void *));
    return sim;
}

void sim_destroy(sim_t *sim)
{
    sim->tracing = false;
    for (unsigned i = 0; i < sim->process_count; i++)
        sim_kill(sim->processes[i]);
    RMC_LIST_EACH (sim_packet_t, packet, &sim->flying, in_queue)
        free(packet);
    sim_rings_fini(sim);

    while (sim->blocks != NULL) {
        struct sim_block *block = sim->blocks;
        sim->blocks = block->next;
        free(block);
    }
    free(sim);
}

void *sim_allocate(sim_t *sim, size_t size)
{
    struct sim_block *block = sim_malloc(sizeof *block + size);
    block->next = sim->blocks;
    sim->blocks = block;
    return memset(block->bytes, 0, size);
}

uint64_t sim_random(sim_t *sim, uint64_t bound)
{
    return rmc_random(&sim->random) % bound;
}

bool sim_chance(sim_t *sim, unsigned per_thousand)
{
    return per_thousand > 0 && sim_random(sim, 1000) < per_thousand;
}

static double elapsed_ms(const sim_t *sim)
{
    return (double)(sim->now_ns - sim->opts.start_ns) / RMC_MS;
}

void sim_fail(sim_t *sim, const char *format, ...)
{
    if (sim_failed(sim) || sim->opts.ignore_failures)
        return;

    int used = snprintf(sim->failure, sizeof sim->failure,
                        "seed %" PRIu64 " at %.3f ms: ", sim->opts.seed, elapsed_ms(sim));
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(sim->failure + used, sizeof sim->failure - used, format, arguments);
    va_end(arguments);
}

void sim_trace(const sim_process_t *process, const char *format, ...)
{
    if (!process->sim->tracing)
        return;

    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%10.3f p%u ", elapsed_ms(process->sim), process->index);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
}

bool sim_step(sim_t *sim, uint64_t limit_ns)
{
    uint64_t next_ns = rmc_timers_next_ns(&sim->timers);
    bool due = next_ns <= limit_ns && next_ns != RMC_NEVER && !sim_failed(sim);

    sim->now_ns = rmc_max(sim->now_ns, due ? next_ns : limit_ns);
    if (!due)
        return false;
    if (++sim->steps > STEPS_MAX * (1 + sim->opts.hosts / STEPS_HOSTS))
        sim_fail(sim, "the world never comes to rest");

    rmc_timer_t *timer = sim->timers.root;
    rmc_timer_cancel(&sim->timers, timer);
    timer->fire(timer);
    if (sim->after_step != NULL)
        sim->after_step(sim->after_step_arg);
    return true;
}

void sim_run_for(sim_t *sim, uint64_t duration_ns)
{
    uint64_t end_ns = sim->now_ns + duration_ns;
    while (sim_step(sim, end_ns))
        continue;
}
