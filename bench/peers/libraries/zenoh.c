/* Zenoh: peers that connect by TCP to the leader, or all to all, and block instead of dropping. Its
 * shared memory is allowed on one host only, since test hosts share /dev/shm. */
#include "../race.h"

#include <err.h>
#include <stdio.h>
#include <unistd.h>
#include <zenoh.h>

enum { LIST_SIZE = 1024 };

static z_owned_session_t session;
static z_owned_publisher_t out;
static z_owned_subscriber_t in;
static z_owned_fifo_handler_sample_t samples;

/* Lists the ranks from `first` to before `end`. */
static void list_endpoints(const race_t *race, unsigned first, unsigned end, char list[LIST_SIZE])
{
    int length = 0;

    list[0] = '\0';
    for (unsigned rank = first; rank < end; rank++)
        length += snprintf(list + length, (size_t)(LIST_SIZE - length), "'tcp/%s:7404',",
                           race_address(race, rank));
}

static void open_session(const race_t *race)
{
    unsigned listeners = race->is_all_to_all ? race->ranks : 1;
    char own[LIST_SIZE], lower[LIST_SIZE];
    char text[3 * LIST_SIZE];
    z_owned_config_t config;

    list_endpoints(race, race->rank, race->rank < listeners ? race->rank + 1 : 0, own);
    list_endpoints(race, 0, race->rank < listeners ? race->rank : listeners, lower);
    snprintf(text, sizeof text,
             "{scouting: {multicast: {enabled: false}, gossip: {enabled: false}},"
             " transport: {shared_memory: {enabled: %s}},"
             " listen: {endpoints: [%s]}, connect: {endpoints: [%s]}}",
             race->one_host ? "true" : "false", own, lower);
    /* A refused connection is tried again only after a second. */
    if (race->rank != 0)
        usleep(150000);
    if (zc_config_from_str(&config, text) != Z_OK || z_open(&session, z_move(config), NULL) != Z_OK)
        errx(1, "cannot open a session");
}

void contender_open(const race_t *race)
{
    z_view_keyexpr_t keys[2];
    z_publisher_options_t options;
    z_owned_closure_sample_t closure;
    bool leads = race->rank == 0;

    open_session(race);
    z_view_keyexpr_from_str(&keys[0], "from-leader");
    z_view_keyexpr_from_str(&keys[1], race->is_all_to_all ? "from-leader" : "to-leader");
    z_publisher_options_default(&options);
    options.congestion_control = Z_CONGESTION_CONTROL_BLOCK;
    options.allowed_destination = Z_LOCALITY_REMOTE;
    z_fifo_channel_sample_new(&closure, &samples, race->is_all_to_all ? 65536 : 4096);
    if (z_declare_publisher(z_loan(session), &out, z_loan(keys[!leads]), &options) != Z_OK ||
        z_declare_subscriber(z_loan(session), &in, z_loan(keys[leads]), z_move(closure), NULL))
        errx(1, "cannot declare the keys");
}

bool contender_send(const void *data, size_t size)
{
    z_owned_bytes_t bytes;

    z_bytes_copy_from_buf(&bytes, data, size);
    return z_publisher_put(z_loan(out), z_move(bytes), NULL) == Z_OK;
}

/* A payload is copied only if it came in fragments. */
static void deliver(const z_loaned_bytes_t *bytes)
{
    z_bytes_slice_iterator_t fragments = z_bytes_get_slice_iterator(bytes);
    size_t size = z_bytes_len(bytes);
    z_view_slice_t first;
    z_owned_slice_t whole;

    z_bytes_slice_iterator_next(&fragments, &first);
    if (z_slice_len(z_loan(first)) == size) {
        race_receive(z_slice_data(z_loan(first)), size);
        return;
    }
    z_bytes_to_slice(bytes, &whole);
    race_receive(z_slice_data(z_loan(whole)), size);
    z_drop(z_move(whole));
}

bool contender_poll(void)
{
    unsigned count = 0;
    z_owned_sample_t sample;

    while (count < 1000 && z_try_recv(z_loan(samples), &sample) == Z_OK) {
        deliver(z_sample_payload(z_loan(sample)));
        z_drop(z_move(sample));
        count++;
    }
    return count > 0;
}

void contender_close(void)
{
}
