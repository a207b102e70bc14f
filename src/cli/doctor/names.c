#include "cli/doctor/names.h"

#include "cli/common/deadline.h"
#include "cli/common/report.h"
#include "cli/doctor/timing.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define THREADS 32

/* A look-up cannot be interrupted, so if the doctor is, the threads keep this until it exits. */
static struct {
    host_name_t *names;
    size_t count;
    _Atomic size_t taken, done;
} work;

static void *look_up(void *unused)
{
    for (size_t i; (i = work.taken++) < work.count; work.done++) {
        host_name_t *name = &work.names[i];
        int64_t start_ms = now_ms();
        name->error = getaddrinfo(name->text, NULL, &(struct addrinfo){.ai_socktype = SOCK_DGRAM},
                                  &name->found);
        name->took_ms = now_ms() - start_ms;
    }
    return unused;
}

static void report_names(doctor_t *doctor)
{
    const host_name_t *slowest = work.names;

    for (const host_name_t *name = work.names; name < work.names + work.count; name++) {
        slowest = name->took_ms > slowest->took_ms ? name : slowest;
        if (name->error != 0)
            report_finding(doctor, LEVEL_FAILURE, "names",
                           "correct the name in hosts, add it to DNS, or give the address",
                           "no address for \"%s\": %s", name->text, gai_strerror(name->error));
    }
    if (work.count > 0 && slowest->took_ms >= SLOW_LOOKUP_MS)
        report_finding(doctor, LEVEL_WARNING, "names",
                       "check each name server in /etc/resolv.conf, or list addresses in hosts",
                       "looking up %s took %s, and a new node waits as long", slowest->text,
                       duration_word((double)slowest->took_ms / 1000).text);
}

host_name_t *names_look_up(doctor_t *doctor)
{
    const json_t *hosts = setting(doctor, NULL, "hosts");
    pthread_t threads[THREADS];
    size_t started = 0;

    work.count = json_array_size(hosts);
    work.names = reallocate_or_exit(NULL, work.count + 1, sizeof *work.names);
    for (size_t i = 0; i < work.count; i++) {
        size_t size = strlen(text_at(hosts, i)) + 1;
        work.names[i] = (host_name_t){
            .text = memcpy(reallocate_or_exit(NULL, size, 1), text_at(hosts, i), size)};
    }
    while (started < MIN(work.count, THREADS) &&
           pthread_create(&threads[started], NULL, look_up, NULL) == 0)
        started++;
    if (started == 0)
        look_up(NULL);
    while (work.done < work.count && client_is_running(&doctor->client))
        client_await(&doctor->client, NULL, NULL, deadline_after(PROBE_STEP_MS));
    if (work.done < work.count)
        return NULL;
    while (started > 0)
        pthread_join(threads[--started], NULL);
    report_names(doctor);
    return work.names;
}

void names_free(host_name_t *names, size_t count)
{
    for (size_t i = 0; names != NULL && i < count; i++) {
        free(names[i].text);
        if (names[i].found != NULL)
            freeaddrinfo(names[i].found);
    }
    free(names);
}
