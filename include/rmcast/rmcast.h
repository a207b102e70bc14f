/* rmcast: reliable multicast and messaging for cluster runtimes.
 *
 * Calls return 0 (or a count) on success and a negative RMC_E* code on failure.
 *
 * A call that can wait takes `timeout_ms` last: 0 never waits and RMC_FOREVER has no limit. It
 * runs callbacks while it waits. A callback may make any call, but only with timeout 0; any other
 * timeout gives RMC_ECALLBACK. A callback must return: no C++ exception or longjmp may leave it.
 *
 * One thread at a time may use a node, unless the node was created with `thread` set. */
#ifndef RMCAST_RMCAST_H
#define RMCAST_RMCAST_H

#include <rmcast/agreed.h>
#include <rmcast/channel.h>
#include <rmcast/dss.h>
#include <rmcast/error.h>
#include <rmcast/event.h>
#include <rmcast/extension.h>
#include <rmcast/files.h>
#include <rmcast/name.h>
#include <rmcast/node.h>
#include <rmcast/receive.h>
#include <rmcast/region.h>
#include <rmcast/send.h>
#include <rmcast/services.h>
#include <rmcast/snapshot.h>
#include <rmcast/types.h>

#endif
