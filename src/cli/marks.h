/* What pub and sub tell each other besides the messages. It goes on two private channels, so that
 * other programs on the user's channel see none of it.
 *
 * Once its messages are confirmed, pub sends an end mark. A sub confirms the mark only after it has
 * written all of them. A sub sends a complaint, and waits for the pubs to consume it, before it
 * confirms a message whose tag it does not want, and before it leaves after a failed write. */
#ifndef RMC_CLI_MARKS_H
#define RMC_CLI_MARKS_H

#include "cli/common/client.h"

#define MARKS_ENDS "ends"
#define MARKS_COMPLAINTS "complaints"

/* An end mark holds the number of messages sent, as 64 bits in little-endian order. */
enum {
    MARK_WHOLE = RMC_TAG_FIRST,
    MARK_CUT_SHORT, /* pub has failed, or was interrupted */
};

/* A complaint holds the incarnation of the sender that it concerns. */
enum {
    COMPLAINT_UNWANTED = RMC_TAG_FIRST,
    COMPLAINT_UNWRITTEN,
};

/* Opens the private channel of this kind that goes with the user's channel, and subscribes
 * `on_message` if that is given. Returns NULL after recording a failure in the client. */
rmc_channel_t *marks_open(client_t *client, const char *kind, rmc_message_fn on_message, void *arg);

/* Joins the job, and opens the user's channel and the private one that this command receives on.
 * Whoever knows of the first then knows of the second. Returns as marks_open does. */
rmc_channel_t *marks_join(client_t *client, unsigned direction, rmc_message_fn on_message,
                          void *arg);

#endif
