/* A long send leaves the engine's lock free while it copies. */
#include "plain.h"

#include "runtime/state.h"

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#define MESSAGE_SIZE (32 * RMC_MIB)

static pthread_mutex_t *engine_lock;
static uint8_t *last_page;
static size_t page_size;
static volatile sig_atomic_t reads_with_lock, reads_without_lock;
static const uint8_t *sent;
static unsigned intact;

/* Runs when the library first reads the message's last page. */
// NOLINTBEGIN(bugprone-signal-handler,cert-sig30-c): the signal interrupts only a copy
static void on_fault(int number)
{
    if (pthread_mutex_trylock(engine_lock) == 0) {
        reads_without_lock++;
        pthread_mutex_unlock(engine_lock);
    } else {
        reads_with_lock++;
    }
    mprotect(last_page, page_size, PROT_READ);
    signal(number, SIG_DFL);
}
// NOLINTEND(bugprone-signal-handler,cert-sig30-c)

static void on_message(const rmc_message_t *message, void *arg)
{
    (void)arg;
    intact += message->size == MESSAGE_SIZE && memcmp(message->data, sent, MESSAGE_SIZE) == 0;
}

static uint8_t *make_message(void)
{
    uint32_t *words =
        mmap(NULL, MESSAGE_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    cr_assert_neq(words, MAP_FAILED);
    for (uint32_t i = 0; i < MESSAGE_SIZE / sizeof *words; i++)
        words[i] = i;
    return (uint8_t *)words;
}

static void send_long_message(unsigned receivers)
{
    sim_t *sim = sim_create(&(sim_opts_t){.hosts = 1, .large_scale = true});
    sim->max_message_size = MESSAGE_SIZE;
    plain_t *sender = plain_start(sim, 0, 0, RMC_XMIT, NULL);
    if (receivers > 0) {
        plain_t *receiver = plain_start(sim, 0, 1, RMC_RECV, NULL);
        sim_enter(receiver->process);
        cr_assert_eq(rmc_subscribe(receiver->channel, PLAIN_TAG, 0, on_message, NULL), 0);
        sim_leave(receiver->process);
    }
    sim_run_for(sim, 3 * RMC_SECOND);

    uint8_t *message = make_message();
    sent = make_message();
    engine_lock = &sender->process->node->engine_lock;
    page_size = (size_t)sysconf(_SC_PAGESIZE);
    last_page = message + MESSAGE_SIZE - page_size;
    cr_assert_eq(mprotect(last_page, page_size, PROT_NONE), 0);
    signal(SIGSEGV, on_fault);
    sim_enter(sender->process);
    cr_assert_eq(rmc_send(sender->channel, PLAIN_TAG, message, MESSAGE_SIZE, 0), 0);
    sim_leave(sender->process);
    cr_assert(reads_with_lock == 0 && reads_without_lock == 1);

    munmap(message, MESSAGE_SIZE);
    sim_run_for(sim, 3 * RMC_SECOND);
    cr_assert_eq(intact, receivers);
    cr_assert_eq(plain_send(sender, PLAIN_TAG, 1), 0, "the long message is still under way");
    plain_end(sim);
}

Test(long_sends, what_the_log_cannot_take_is_copied_without_the_lock)
{
    send_long_message(1);
}

Test(long_sends, a_log_that_is_never_full_takes_only_a_slice_under_the_lock)
{
    send_long_message(0);
}
