/* What sub knows of each sender: its host, and whether its stream has arrived whole. */
#ifndef RMC_CLI_SENDERS_H
#define RMC_CLI_SENDERS_H

#include <rmcast/rmcast.h>
#include <sys/queue.h>

typedef enum stream_end {
    END_UNMARKED, /* so far; a program other than pub never marks it */
    END_WHOLE,
    END_CUT_SHORT,
    END_LOST,
} stream_end_t;

typedef struct sender {
    rmc_incarnation_t incarnation;
    rmc_label_t label;
    uint64_t taken;  /* messages, of any tag */
    uint64_t missed; /* those that it sent before this node listened, as far as is known */
    stream_end_t end;
    uint64_t sent; /* as the end mark says */
    bool has_wanted_tag, has_other_tag;
    LIST_ENTRY(sender) in_senders;
} sender_t;

/* Starts as zeroes. */
typedef struct senders {
    void *by_incarnation; /* a tree for tsearch */
    LIST_HEAD(, sender) all;
} senders_t;

/* Finds the sender, or adds it. */
sender_t *senders_get(senders_t *senders, rmc_node_t *node, const rmc_name_t *name);

void senders_forget(senders_t *senders, const rmc_name_t *name);
void senders_fini(senders_t *senders);

/* Those that have sent only other tags do not count, here or below. */
size_t senders_count(const senders_t *senders);

/* For senders that have left. Reports each stream that is not whole, and returns an exit status. */
int senders_judge(const senders_t *senders);

#endif
