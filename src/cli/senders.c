#include "cli/senders.h"

#include "cli/common/display.h"
#include "cli/common/report.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

/* A sender begins with its incarnation. */
static int compare(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(rmc_incarnation_t));
}

static sender_t *find(senders_t *senders, const rmc_name_t *name)
{
    sender_t **found = tfind(&name->incarnation, &senders->by_incarnation, compare);
    return found != NULL ? *found : NULL;
}

sender_t *senders_get(senders_t *senders, rmc_node_t *node, const rmc_name_t *name)
{
    sender_t *sender = find(senders, name);
    if (sender != NULL)
        return sender;

    sender = reallocate_or_exit(NULL, 1, sizeof(*sender));
    *sender = (sender_t){.incarnation = name->incarnation, .label = rmc_node_label(node, name)};
    if (tsearch(sender, &senders->by_incarnation, compare) == NULL)
        exit(report(STATUS_FAILED, "out of memory"));
    LIST_INSERT_HEAD(&senders->all, sender, in_senders);
    return sender;
}

void senders_forget(senders_t *senders, const rmc_name_t *name)
{
    sender_t *sender = find(senders, name);
    if (sender == NULL)
        return;
    tdelete(sender, &senders->by_incarnation, compare);
    LIST_REMOVE(sender, in_senders);
    free(sender);
}

void senders_fini(senders_t *senders)
{
    tdestroy(senders->by_incarnation, free);
}

static bool counts(const sender_t *sender)
{
    return sender->has_wanted_tag || !sender->has_other_tag;
}

size_t senders_count(const senders_t *senders)
{
    const sender_t *sender;
    size_t count = 0;

    LIST_FOREACH (sender, &senders->all, in_senders)
        count += counts(sender);
    return count;
}

static int judge(const sender_t *sender)
{
    uint64_t missed = sender->sent > sender->taken ? sender->sent - sender->taken : sender->missed;

    if (sender->end == END_LOST) /* the log has named the loss */
        return STATUS_LOST;
    if (sender->end == END_CUT_SHORT)
        return report(STATUS_LOST, "%s failed or was interrupted after %" PRIu64 " messages",
                      sender->label.text, sender->sent);
    if (missed > 0)
        return report(STATUS_LOST, "joined too late for the first %" PRIu64 " messages of %s",
                      missed, sender->label.text);
    return STATUS_OK;
}

int senders_judge(const senders_t *senders)
{
    const sender_t *sender;
    int status = STATUS_OK;

    LIST_FOREACH (sender, &senders->all, in_senders) {
        if (counts(sender) && judge(sender) != STATUS_OK)
            status = STATUS_LOST;
    }
    return status;
}
