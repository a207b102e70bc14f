#include "race.h"

#include <err.h>
#include <rmcast/rmcast.h>

static rmc_node_t *node;
static rmc_channel_t *out;

static int check(int rc)
{
    if (rc < 0)
        errx(1, "%s", rmc_strerror(rc));
    return rc;
}

static void on_message(const rmc_message_t *message, void *arg)
{
    (void)arg;
    race_receive(message->data, message->size);
}

void contender_open(const race_t *race)
{
    static const char *const names[] = {"from-leader", "to-leader"};
    bool leads = race->rank == 0;
    rmc_channel_t *in;

    check(rmc_node_create(NULL, &node));
    if (race->is_all_to_all) {
        check(rmc_channel_open(node, "all", RMC_BIDIR, NULL, &out));
        in = out;
    } else {
        check(rmc_channel_open(node, names[leads], RMC_RECV, NULL, &in));
        check(rmc_channel_open(node, names[!leads], RMC_XMIT, NULL, &out));
    }
    check(rmc_subscribe(in, RMC_TAG_FIRST, 0, on_message, NULL));
    check(rmc_channel_wait(out, leads || race->is_all_to_all ? race->ranks - 1 : 1, RMC_FOREVER));
}

bool contender_send(const void *data, size_t size)
{
    int rc = rmc_send(out, RMC_TAG_FIRST, data, size, 0);
    return check(rc == RMC_EAGAIN ? 1 : rc) == 0;
}

bool contender_poll(void)
{
    return check(rmc_progress(node, 0)) > 0;
}

void contender_close(void)
{
    rmc_node_close(node, 100);
}
