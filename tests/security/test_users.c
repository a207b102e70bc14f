/* Nodes of two users on one host. */
#include "security/member.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define GUEST 4321
#define BOTH "\"users\": [0, 4321]"

enum { DELIVERED, REFUSED, BROKEN };

static rmc_job_t *job;
static member_t host;
static bool guest_is_nobody; /* in a user namespace that maps no other user */
static char folder[] = "/tmp/rmcast-users-XXXXXX";

static void start(void)
{
    /* A user namespace that maps a single user has no second one to become. */
    if (seteuid(GUEST) != 0 || seteuid(0) != 0)
        cr_skip_test("only root can act as two users");
    cr_assert(mkdtemp(folder) != NULL && chmod(folder, 01777) == 0 && chdir(folder) == 0);
    job = rmc_job_create(&(rmc_job_transport_t){"shm", false, "{}"}, 2);
}

static void stop(void)
{
    if (job == NULL)
        return;
    rmc_job_destroy(job);
    cr_assert_eq(rmdir(folder), 0, "a socket was left behind");
}

TestSuite(users, .init = start, .fini = stop, .timeout = 120);

static bool write_file(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    return fd >= 0 && write(fd, text, strlen(text)) > 0 && close(fd) == 0;
}

static bool become_nobody(void)
{
    return unshare(CLONE_NEWUSER) == 0 && write_file("/proc/self/uid_map", "65534 4321 1") &&
           write_file("/proc/self/setgroups", "deny") && write_file("/proc/self/gid_map", "0 0 1");
}

static int visit(const char *json)
{
    static member_t guest;

    /* Changing user makes a process's own entries in /proc root's, as an exec would not. */
    if (setresuid(GUEST, GUEST, GUEST) != 0 || prctl(PR_SET_DUMPABLE, 1) != 0 ||
        (guest_is_nobody && !become_nobody()))
        return BROKEN;
    job->driven[0] = false;
    member_start(&guest, job, 1, json);
    RMC_JOB_UNTIL(job, guest.errors > 0 || rmc_channel_wait(guest.news, 1, 0) == 0);

    int sent = rmc_send(guest.news, RMC_TAG_FIRST, "hello", 5, 0);
    int result = rmc_job_close(job, 1, guest.errors > 0 ? 0 : RMC_JOB_PATIENCE_MS);
    if (guest.error_status == RMC_EAUTH && strstr(guest.error_text, "shm.users") != NULL)
        return REFUSED;
    return sent == 0 && result == 0 ? DELIVERED : BROKEN;
}

static void assert_visit(const char *host_json, const char *guest_json, int outcome)
{
    int status;
    int stay[2];

    member_start(&host, job, 0, host_json);
    cr_assert_eq(pipe(stay), 0);
    pid_t pid = fork();
    if (pid == 0) {
        /* A node does not listen to a process that has ended before it was let in. */
        close(stay[1]);
        status = visit(guest_json);
        _exit(read(stay[0], &(char){0}, 1) == 0 ? status : BROKEN);
    }
    RMC_JOB_UNTIL(job, outcome == REFUSED ? host.errors > 0 : host.received > 0);
    close(stay[0]);
    close(stay[1]);
    RMC_JOB_UNTIL(job, waitpid(pid, &status, WNOHANG) == pid);
    cr_assert(WIFEXITED(status) && WEXITSTATUS(status) == outcome, "status %#x", status);
    cr_assert_eq(host.received, outcome == DELIVERED);
    if (outcome == REFUSED)
        cr_assert(host.joins == 0 && member_stats(&host).packets_unauthentic > 0);
}

Test(users, listed_users_meet)
{
    assert_visit("\"shm\": {" BOTH "}", "\"shm\": {" BOTH "}", DELIVERED);
}

Test(users, listed_users_meet_in_a_folder)
{
    const char *json = "\"shm\": {\"path\": \".\", " BOTH "}";
    assert_visit(json, json, DELIVERED);
}

Test(users, another_user_is_refused_by_default)
{
    assert_visit("\"shm\": {\"path\": \".\"}", "\"shm\": {\"path\": \".\", " BOTH "}", REFUSED);
    cr_assert_not_null(strstr(host.error_text, "belongs to user 4321, who is not in shm.users"));
}

Test(users, a_list_admits_nobody_else)
{
    assert_visit("\"shm\": {\"users\": 1234}", "\"shm\": {" BOTH "}", REFUSED);
}

Test(users, a_node_does_not_join_a_user_that_it_has_not_listed)
{
    assert_visit("\"shm\": {" BOTH "}", "\"shm\": {\"users\": 1234}", REFUSED);
    cr_assert_not_null(strstr(host.error_text, "does not have this node's user in shm.users"));
}

/* ThreadSanitizer gives a forked child a thread, with which it cannot enter a user namespace. */
#ifndef __SANITIZE_THREAD__
Test(users, an_unmapped_user_does_not_pass_for_nobody)
{
    guest_is_nobody = true;
    assert_visit("\"shm\": {\"path\": \".\", " BOTH "}", "\"shm\": {\"path\": \".\"}", REFUSED);
}
#endif
