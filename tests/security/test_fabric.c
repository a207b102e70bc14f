/* What a capture of the fabric transport holds, on libfabric's tcp provider. */
#include "security/member.h"
#include "security/tap.h"

#include <sys/socket.h>

#ifdef RMC_HAVE_FABRIC

#define SECRET "launch /bin/secret "

/* Long enough that a receiver would pull it. */
static char long_text[256 * 1024];

typedef struct capture {
    size_t bytes;
    size_t frames_with_secret;
    uint64_t bytes_pulled;
} capture_t;

static capture_t capture_run(const char *config, const uint8_t *key)
{
    static uint8_t frame[65536];
    rmc_job_t *job =
        rmc_job_create(&(rmc_job_transport_t){"fabric", true, "{\"security\": \"none\"}"}, 2);
    tap_t *tap = tap_create(job->lab, 1);
    member_t alice = {.key = key};
    member_t bob = {.key = key};

    for (size_t i = 0; i < sizeof long_text - 1; i++)
        long_text[i] = SECRET[i % strlen(SECRET)];
    job->transport.config_json = config;
    member_start(&alice, job, 0, NULL);
    member_start(&bob, job, 1, NULL);
    member_meet(job, &alice, &bob);
    member_pass(job, &alice, &bob, SECRET);
    member_pass(job, &alice, &bob, long_text);

    capture_t capture = {.bytes_pulled = member_stats(&bob).bytes_pulled};
    for (ssize_t size; (size = recv(tap->fd, frame, sizeof frame, 0)) > 0; capture.bytes += size)
        capture.frames_with_secret += memmem(frame, size, SECRET, strlen(SECRET)) != NULL;
    tap_destroy(tap);
    rmc_job_destroy(job);
    return capture;
}

#define FABRIC "{\"transports\": \"fabric\", \"fabric\": {\"provider\": \"tcp\"}"

Test(fabric, a_capture_holds_no_payload_though_long_ranges_are_pulled, .timeout = 120)
{
    capture_t sealed = capture_run(FABRIC "}", (const uint8_t[RMC_KEY_SIZE]){1, 2, 3});
    cr_assert_gt(sealed.bytes, sizeof long_text);
    cr_assert(sealed.frames_with_secret == 0 && sealed.bytes_pulled > 0);

    capture_t open = capture_run(FABRIC ", \"security\": \"none\"}", NULL);
    cr_assert(open.frames_with_secret > 1 && open.bytes_pulled > 0);
}

#endif
