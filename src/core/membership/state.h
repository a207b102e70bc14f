/* Membership's state. Only this folder includes it, through internal.h. */
#ifndef RMC_CORE_MEMBERSHIP_STATE_H
#define RMC_CORE_MEMBERSHIP_STATE_H

#include "core/membership/channel_records.h"
#include "core/membership/seeds.h"
#include "core/membership/subscriptions.h"
#include "core/membership/timing.h"
#include "core/membership/view.h"

#include <assert.h>

/* A node of the overlay has about this many children on other hosts. */
#define RMC_OVERLAY_DEGREE 4U

/* These bits are the same in all terms that go back to one founding. */
#define RMC_TERM_ORIGIN UINT64_C(0xffffffff00000000)

/* In a long list, a node that finds nobody above it asks this many hosts first. */
#define RMC_FIRST_HOSTS 9U

/* A node never hangs from one in a later role, which could not reach or speak for the job. */
typedef enum rmc_role {
    RMC_ROLE_NETWORKED,
    RMC_ROLE_LOCAL, /* it has no network, and so knows only its neighbours */
    RMC_ROLE_OBSERVER,
    RMC_ROLE_LOCAL_OBSERVER,
    RMC_ROLES
} rmc_role_t;

typedef enum rmc_member_state {
    RMC_MEMBER_STRANGER, /* known from a link or a stream's tree; its join may be on the way */
    RMC_MEMBER_LISTED,
    RMC_MEMBER_UNCONFIRMED, /* it was listed, and a copy of another side's view does not have it */
    RMC_MEMBER_GONE,
} rmc_member_state_t;

struct rmc_job_member {
    rmc_member_record_t record;
    rmc_list_t in_view;
    uint64_t joined;   /* the number of that view; 0: it was never listed */
    uint64_t departed; /* likewise */
    uint64_t since_ns; /* when it went, or as a stranger was last seen */
    char *host;
    rmc_alternates_t *alternates;                   /* NULL if it has one address */
    struct rmc_member_subscription **subscriptions; /* oldest first */
    rmc_job_member_t *next_join;                    /* whose RMC_EVENT_JOINED is to be raised */
    uint32_t subscription_count;
    uint32_t references;  /* from links and streams */
    uint32_t join_serial; /* joins and departures are raised in the order of these */
    uint32_t departure_serial;
    uint8_t state;
    uint8_t how;
    bool ended : 1;      /* this node has proof, and `how` says what of */
    bool introduced : 1; /* to the layers above */
    bool owes_join : 1;  /* RMC_EVENT_JOINED has yet to be raised */
    bool delivers : 1;   /* its messages may be delivered */
    bool hidden : 1;     /* the program has already heard of its departure */
    bool forgotten : 1;  /* it is not to be remembered once it has gone */
    bool remote : 1;
    bool returned : 1;
    bool unreachable : 1;
    bool severed : 1;  /* it has dropped a link that carried sessions */
    bool disputed : 1; /* a minority has removed it */
};

typedef struct rmc_view_state {
    uint64_t term;   /* unique to one root's run of changes */
    uint64_t number; /* 0: this node has no view */
    uint64_t root;   /* the id of the member that began the term */
    uint64_t contested_until_ns;
    uint64_t disputed_until_ns;
    rmc_job_ranks_t ranks;

    rmc_list_t members;  /* the listed, in the order of joining */
    rmc_list_t unlisted; /* strangers, and the unconfirmed */
    rmc_list_t departed; /* whose last messages are still being delivered */
    rmc_list_t former;   /* the latest of those that have gone before */
    uint32_t former_count;
    rmc_map_t by_id, by_rank; /* the latest that was listed */
    rmc_map_t strangers;      /* by id */
    rmc_map_t superseded;     /* by id: listed, though this node has had a later generation */
    rmc_map_t topics_by_name, topics_by_number;
    rmc_map_t openers; /* for the multicast of members without a link */

    uint32_t listed[RMC_ROLES];
    uint32_t ended[RMC_ROLES]; /* of those */
    uint32_t unreachable;
    uint32_t remote;           /* listed members on other hosts, */
    uint32_t remote_observers; /* and the observers among them */
    uint64_t members_changed;  /* the latest view that was a join or a departure */
    rmc_job_member_t *self;

    /* What the program has been told. */
    bool admitted; /* this generation has been listed, and the others introduced */
    uint64_t admitted_ns;
    bool is_confirmed;   /* every member has its join, so no new root can lack that */
    bool has_forgotten;  /* some departure, so any new member may be one that returns */
    uint32_t introduced; /* members that have not gone, without observers */
    uint32_t serial;
    bool is_quiet;    /* about changes of the ranks */
    bool has_overrun; /* the subscribers that are new in the copy that it is taking */
    rmc_job_member_t *first_join, **last_join;
} rmc_view_state_t;

typedef struct rmc_frame_list {
    rmc_encoded_frame_t **frames;
    uint32_t count;
    size_t capacity;
} rmc_frame_list_t;

typedef struct rmc_logged_change {
    rmc_list_t in_log;
    uint64_t term; /* before the change */
    uint64_t view;
    rmc_encoded_frame_t *frame;
} rmc_logged_change_t;

typedef enum rmc_idle_state {
    RMC_IDLE_IN_USE,
    RMC_IDLE_CLOSING, /* this node has offered to close the link, and must not start to use it */
    RMC_IDLE_KEPT,    /* the peer has declined, and will offer when it is done */
} rmc_idle_state_t;

/* Membership's state for one link. */
typedef struct rmc_peer {
    rmc_link_t *link;
    rmc_membership_t *membership;
    rmc_job_member_t *member;
    bool relinked;      /* an earlier link with the same node was reset */
    bool was_searching; /* the link began with its own search, and not with an answer */
    unsigned claims;    /* the peer's hellos that claimed this node's rank */
    rmc_idle_state_t idle;
    unsigned idle_heartbeats;

    rmc_status_t status; /* the peer's latest, */
    uint64_t status_ns;  /* and when it came; 0: never */
    rmc_status_t sent;
    uint64_t granted_ns;      /* the end of the lease in `sent` */
    uint64_t leased_until_ns; /* the end of the last lease that it was sent as a child */
    uint64_t polled_ns;
    uint64_t awaited_ns; /* since when this node has waited for another status; 0: it does not */
    uint64_t shunned_ns; /* when this node left it as a parent that was slow, or led to no root */

    rmc_list_t in_children;
    uint64_t attached_ns;
    bool fed; /* the child is sent each change */

    uint64_t witness;     /* the id of the last member that was considered for a detour */
    uint64_t reported_ns; /* when this node last told the root of it */
    bool reported_dead;
    uint64_t accused_ns; /* at the root: when another node last reported it as dead, */
    uint64_t claimed_ns; /* or asked for its rank, */
    bool is_claimed;     /* and not for the first time */
} rmc_peer_t;

typedef struct rmc_overlay {
    rmc_peer_t *parent;
    rmc_list_t children;
    uint32_t remote_children;
    uint32_t attachment;
    uint64_t since_ns;   /* when this node last took a parent, lost one, or had a lease */
    uint64_t moving_ns;  /* when it began to look for a better parent; 0: it is not looking */
    uint64_t place;      /* the id of its parent in a heap of all members, as of then */
    bool yielded;        /* its view has lost to its parent's */
    uint64_t pushed;     /* the latest change that it has passed up */
    uint64_t checked_ns; /* when a peer last gave it reason to check its parent */
    uint64_t rival_ns;   /* when it last told the root of another side */

    /* The members below children that have died. */
    struct {
        uint64_t acked;
        uint64_t leased_until_ns;
    } orphans;

    /* The subtree, with this node. */
    uint32_t below;
    uint64_t acked;
    bool needs_lease;
    bool lacks_lease;
    bool waiting; /* for a lease, or for the stable view to advance */
} rmc_overlay_t;

/* The members that follow one root, as that root says. */
typedef struct rmc_side_state {
    uint64_t root;
    rmc_role_t root_role;
    uint32_t weight;
    uint8_t depth;  /* of this node below the root. In a cycle it counts up to its limit */
    unsigned flags; /* RMC_STATUS_SIDE_FLAGS */
    uint64_t stable;
    uint64_t lease_end_ns;
    bool was_current;        /* at any time in this generation */
    uint64_t alone_until_ns; /* it has lately counted as current while some members were missing, */
    uint64_t alone_term;     /* in this term */
} rmc_side_state_t;

typedef enum rmc_root_state {
    RMC_ROOT_NONE,      /* this node does not act as the root */
    RMC_ROOT_WAKING,    /* its lease has run out, and it has yet to read what came meanwhile */
    RMC_ROOT_GATHERING, /* it waits for the members to attach, and to pass up what they have */
    RMC_ROOT_NUMBERING,
} rmc_root_state_t;

typedef struct rmc_absence {
    uint64_t since_ns; /* 0: there is none */
    uint32_t least;    /* the fewest members that have been missing since then */
} rmc_absence_t;

typedef struct rmc_root {
    rmc_root_state_t state;
    uint64_t since_ns;       /* when it took over, or woke */
    uint64_t replaced;       /* the id of the root that it followed before */
    uint64_t stable_from_ns; /* the last root may count on a majority until then */
    bool incumbent;          /* it keeps the job if that splits in half */
    bool has_term;
    bool has_majority;
    bool calls_roll; /* on one host: it is to check every member */
    uint32_t missing;
    uint32_t excused;            /* so many have been missing for too long to wait for */
    rmc_absence_t absence;       /* of more than those */
    rmc_absence_t later_absence; /* of yet more */
    uint64_t minority_ns;        /* when it last lost its majority, */
    uint64_t regained_ns;        /* and when it last came back from a minority */
    uint32_t joins;              /* that it has numbered since `joins_ns` */
    uint64_t joins_ns;
    uint64_t rival_ns;   /* since when another side has outranked this one */
    uint64_t checked_ns; /* when it last went through the suspects, */
    uint64_t checked;    /* and the view's latest join or departure then */
} rmc_root_t;

struct rmc_subscription {
    rmc_membership_t *membership;
    rmc_channel_t *channel;
    rmc_remote_subscription_t described;
    rmc_note_t note;
    rmc_queued_event_t *ready; /* NULL once raised */
    uint32_t serial_at_ready;  /* the view's */
    bool was_minority;         /* when it became ready */
    uint64_t listed;           /* while it is waiting: a view that has it, */
    uint64_t listed_ns;        /* and when this node got that */
    uint64_t term;             /* of that view */
    rmc_list_t in_membership;
    rmc_list_t in_waiting;
};

struct rmc_membership {
    rmc_links_t *links;
    rmc_context_t *ctx;
    const rmc_membership_ops_t *ops;
    rmc_membership_settings_t settings;
    uint64_t period_ns;
    uint64_t host_id; /* a node without a network takes its neighbours' */

    bool recheck;      /* something has changed, so rmc_membership_run has work */
    rmc_timer_t alarm; /* sets that */
    uint64_t heartbeat_ns;

    bool has_run;
    bool has_joined; /* in any generation */
    bool was_small;  /* when it did */
    bool must_rejoin;
    unsigned rejoins;          /* in quick succession */
    uint64_t resting_until_ns; /* it makes no links until then */
    bool owes_evicted;         /* the event has yet to be raised */
    uint64_t withdrawn_ns;     /* when it asked for its own departure; 0: it has not */

    uint64_t current_until_ns;
    uint64_t renew_ns;   /* from then on, a sender wants a new lease */
    uint64_t sending_ns; /* when one last did */

    rmc_view_state_t view;
    rmc_list_t change_log;
    rmc_frame_list_t copy; /* of the parent's view, as far as it has come */
    bool is_copying;
    uint64_t passed_on_ns; /* when it last passed one on to its children */

    rmc_overlay_t overlay;
    rmc_side_state_t side;
    rmc_root_t root;

    struct {
        rmc_frame_list_t held; /* until there is a parent, or for this node to number */
        uint64_t due_ns;       /* when its own are next worked out */
        uint32_t size;
        rmc_job_ranks_t retiring;
    } requests;

    struct {
        uint64_t asked_ns;
        uint32_t width;
    } roll_call;

    struct {
        rmc_map_t seeds;
        uint32_t awaited_seeds;
        uint32_t awaited_neighbours; /* those of them that are on this host */
        uint32_t awaited_names;      /* and those whose names are being looked up */
        rmc_map_t entry_by_address;  /* of the hosts that have been asked; see hosts.c */
        rmc_map_t id_by_entry;
        bool stepwise; /* the list of hosts is too long to ask them all at once */
        uint32_t host_index;
        uint64_t patience_ns; /* for a host */
        uint64_t began_ns, step_ns;
        uint32_t steps;
        uint32_t above; /* the last host in the heap that it has asked, */
        uint32_t asked; /* and how many from the top of the list */
        uint64_t swept_ns;
        uint32_t swept_host, swept_member;
        uint64_t covered; /* a view in which every listed host has a member */
    } search;

    struct {
        rmc_list_t all;
        rmc_list_t waiting; /* to be ready, of those that the view has */
        rmc_map_t by_id;
        uint32_t next_id;
    } subscriptions;

    struct {
        rmc_list_t all; /* oldest first, but those of one channel together */
        rmc_map_t first_by_channel;
        uint32_t count;
        uint64_t complete_view; /* the last that had all that this node knew */
        uint64_t awaited_view;  /* see rmc_membership_await_stable */
    } channel_records;

    rmc_map_t pending_frames; /* by member */
};

#endif
