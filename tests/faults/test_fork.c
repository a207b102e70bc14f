/* A busy node's process may fork, whatever the child then does. */
#include "faults/suite.h"

#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

FAULTS_SUITE(forking);

enum { FORKS = 20, CHILD_RANK = 3, ORPHAN_PATIENCE_MS = 60000 };
enum { CHILD_EXITS, CHILD_CLOSES_THE_NODE, CHILD_EXECS, CHILD_MAKES_A_NODE };

static int use_own_node(const actor_t *actor)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;
    rmc_node_t *node = NULL;
    rmc_channel_t *channel = NULL;
    rmc_message_t *message = NULL;

    opts.rank = CHILD_RANK;
    opts.config_json = actor->config;
    opts.log_level = RMC_LOG_ERROR;
    bool heard = rmc_node_create(&opts, &node) == 0 &&
                 rmc_channel_open(node, ACTOR_CHANNEL, RMC_RECV, NULL, &channel) == 0 &&
                 rmc_recv(channel, RMC_TAG_WILDCARD, NULL, &message, 30000) == 0;
    rmc_message_free(message);
    return rmc_node_close(node, 30000) == 0 && heard ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int be_child(const actor_t *actor, rmc_node_t *inherited)
{
    switch (actor->role.parameter) {
    case CHILD_CLOSES_THE_NODE:
        return rmc_node_close(inherited, 1000) == RMC_ECLOSED ? EXIT_SUCCESS : EXIT_FAILURE;
    case CHILD_EXECS:
        execl(
            "/bin/sh", "sh", "-c",
            "! ls -l /proc/self/fd | grep -Ev ' [0-2] -> ' | grep -E 'rmcast-|anon_inode|socket:'",
            (char *)NULL);
        return EXIT_FAILURE;
    case CHILD_MAKES_A_NODE:
        return use_own_node(actor);
    default:
        return EXIT_SUCCESS;
    }
}

/* Keeps one child going at a time, and counts in `cue` those that succeeded. */
static void keep_forking(actor_t *actor, rmc_node_t *node)
{
    static pid_t child;
    int status = 0;

    if (child != 0 && waitpid(child, &status, WNOHANG) == child) {
        if (status != 0)
            actor_fail(actor, "a child ended with wait status %#x", (unsigned)status);
        child = 0;
        actor->cue++;
    }
    if (child == 0 && actor->sent > 0 && actor->cue < FORKS && (child = fork()) == 0)
        _exit(be_child(actor, node));
}

/* Nothing but the node's descriptors may be there for a child to find. */
static void close_inherited(actor_t *actor, rmc_node_t *node)
{
    (void)actor;
    (void)node;
    closefrom(STDERR_FILENO + 1);
}

static void fork_under_load(int child_does)
{
    fixture_open(2, "");
#ifdef __SANITIZE_THREAD__
    /* ThreadSanitizer cannot follow a child that starts threads unless its parent had none. */
    if (child_does == CHILD_MAKES_A_NODE)
        fixture_configure(
            "{\"hosts\": \"10.77.0.[1-2]\", \"security\": \"none\", \"standby\": false}");
#endif
    role_t role = {.direction = RMC_BIDIR, .receivers = 2, .quota = ENDLESS, .rate = 2000};
    actor_t *actors[3];
    for (role.rank = 0; role.rank < 3; role.rank++) {
        role.host = role.rank == 2 ? 2 : 1;
        role.before = close_inherited;
        role.each_turn = role.rank == 0 ? keep_forking : NULL;
        role.parameter = child_does;
        actors[role.rank] = fixture_start(role);
    }

    AWAIT(actors[0]->cue == FORKS);
    for (size_t i = 0; i < 3; i++) {
        await_flow(actors[(i + 1) % 3], actors[i]);
        actor_stop_sending(actors[i]);
    }
    for (size_t i = 1; i < 3; i++) {
        actor_await_all(actors[i], actors[0]);
        actor_await_all(actors[0], actors[i]);
        CHECK_EQ(actors[i]->events[RMC_EVENT_JOINED][0], 1);
        CHECK_EQ(actors[i]->events[RMC_EVENT_FAILED][0] + actors[i]->events[RMC_EVENT_LEFT][0], 0);
    }
}

Test(forking, the_child_exits)
{
    fork_under_load(CHILD_EXITS);
}

Test(forking, the_child_closes_the_node_that_it_inherited)
{
    fork_under_load(CHILD_CLOSES_THE_NODE);
}

Test(forking, the_child_execs_and_inherits_no_descriptor)
{
    fork_under_load(CHILD_EXECS);
}

Test(forking, the_child_makes_its_own_node)
{
    fork_under_load(CHILD_MAKES_A_NODE);
}

/* The child keeps every socket open until it is told to quit. */
static void leave_an_orphan(actor_t *actor, rmc_node_t *node)
{
    static bool forked;

    (void)node;
    if (forked || actor->sent == 0)
        return;
    forked = true;
    if (fork() != 0)
        return;
    actor->cue = 1;
    for (int ms = 0; ms < ORPHAN_PATIENCE_MS && !actor->quit; ms += 10)
        rmc_lab_sleep(10 * RMC_LAB_MS);
    actor->cue = 0;
    _exit(EXIT_SUCCESS);
}

Test(forking, a_child_that_outlives_its_parent_neither_hides_its_death_nor_holds_its_rank)
{
    fixture_open(2, "\"dead_after\": \"15s\"");
    actor_t *local = RECEIVER(1, 1);
    actor_t *remote = RECEIVER(2, 2);
    actor_t *parent =
        SENDER(1, 0, .receivers = 2, .quota = ENDLESS, .rate = 1000, .each_turn = leave_an_orphan);
    await_flow(remote, parent);
    AWAIT(parent->cue == 1);

    /* On one host silence counts for nothing, so only the death itself can raise this. */
    actor_kill(parent);
    AWAIT(local->events[RMC_EVENT_FAILED][0] == 1);

    actor_t *heir = SENDER(1, 0, .receivers = 2, .quota = 50, .leaves = true);
    CHECK_EQ(actor_join(heir), 0);
    actor_await_all(local, heir);
    actor_await_all(remote, heir);
    CHECK_EQ(parent->cue, 1);
    parent->quit = true;
    AWAIT(parent->cue == 0);
}
