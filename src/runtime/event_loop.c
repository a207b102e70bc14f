/* Driving a node from the caller's libevent loop. */
#include "runtime/internal.h"
#include "transports/os.h"

#include <event2/event.h>

static void on_readable(evutil_socket_t fd, short what, void *node)
{
    (void)fd;
    (void)what;
    rmc_node_progress(node, 0);
}

int rmc_event_loop_attach(rmc_node_t *node, struct event_base *base, rmc_error_t *error)
{
    node->program.event =
        event_new(base, rmc_node_use_descriptor(node), EV_READ | EV_PERSIST, on_readable, node);
    if (node->program.event == NULL || event_add(node->program.event, NULL) != 0)
        return rmc_fail(error, RMC_ESYSTEM, "cannot add the node to the event_base");
    return 0;
}

void rmc_event_loop_detach(rmc_node_t *node)
{
    if (node->program.event != NULL)
        event_free(node->program.event);
    node->program.event = NULL;
}
