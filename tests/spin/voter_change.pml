/* A series of epochs of an agreed channel with different voters, as src/agreed/install.c joins them.
 *
 * view_change.pml shows that an epoch's voters decide one end, so here a decision is one step, which
 * may choose any end that Paxos could. It may also choose any three members as the next voters.
 * Members learn of a decision at any later time or never, and so run in different epochs at once.
 *
 *   one history   a position is never delivered with two different entries
 *   completeness  no epoch ends before what has been delivered
 *   no gaps       a member in an epoch has the history up to that epoch's start
 *
 * An epoch has one orderer, so an entry is known by its position and its epoch.
 * Defining EARLY_VOTER, OLD_VOTERS or NO_TRUNCATE breaks one rule, and each must be caught. */
#define N 4
#ifndef ENTRIES
#define ENTRIES 2 /* at most */
#endif
#ifndef CHANGES
#define CHANGES 1
#endif

#define BIT(i) (1 << (i))
#define COUNT(set) (((set) & 1) + ((set) >> 1 & 1) + ((set) >> 2 & 1) + ((set) >> 3 & 1))
#define IS_MAJORITY(set, e) (COUNT((set) & epochs[e].voters) >= 2)

typedef Member {
    byte epoch;
    byte log[ENTRIES]; /* each entry's epoch, plus one */
    byte log_end
};

typedef Epoch {
    byte voters; /* a bit a member; 0: the epoch before is undecided */
    byte orderer;
    byte start;
    byte wedged;
    byte vote[N]
};

Member m[N];
Epoch epochs[CHANGES + 1];
byte history[ENTRIES];
byte delivered;

/* Scratch, and zero between steps. */
byte i, j, set, holders;

#define OWN epochs[m[_pid].epoch]
#define NEXT epochs[m[_pid].epoch + 1]
#define IS_DECIDED (m[_pid].epoch < CHANGES && NEXT.voters != 0)
#define MAY_VOTE ((OWN.voters & ~OWN.wedged & BIT(_pid)) != 0)

#ifdef EARLY_VOTER
#define HAS_WHOLE_LOG true
#else
#define HAS_WHOLE_LOG (m[_pid].log_end >= NEXT.start)
#endif
#ifdef OLD_VOTERS
#define MAY_WEDGE true
#define DECIDERS(e) 0
#else
#define MAY_WEDGE (OWN.voters & BIT(_pid))
#define DECIDERS(e) (e)
#endif

inline deliver_up_to(end)
{
    for (i : 0 .. ENTRIES - 1) {
        if
        :: i < end ->
            assert(m[_pid].log[i] != 0 && (i >= delivered || history[i] == m[_pid].log[i]));
            history[i] = m[_pid].log[i]
        :: else
        fi
    }
    delivered = (end > delivered -> end : delivered);
    i = 0
}

/* The worst case: the voter delivers the moment that a majority has voted. */
inline acknowledge()
{
    OWN.vote[_pid]++;
    for (j : 0 .. N - 1) {
        set = set | (OWN.vote[j] >= OWN.vote[_pid] -> BIT(j) : 0)
    }
    if
    :: IS_MAJORITY(set, m[_pid].epoch) ->
        assert(!IS_DECIDED || OWN.vote[_pid] <= NEXT.start);
        deliver_up_to(OWN.vote[_pid])
    :: else
    fi;
    j = 0;
    set = 0
}

/* A wedged majority has voted for nothing beyond the end, and a wedged majority holds all before. */
inline decide(end, follower)
{
    for (j : 0 .. N - 1) {
        set = set | (OWN.vote[j] <= end -> BIT(j) : 0);
        holders = holders | (m[j].epoch == m[_pid].epoch && m[j].log_end >= end -> BIT(j) : 0)
    }
    if
    :: IS_MAJORITY(set & OWN.wedged, DECIDERS(m[_pid].epoch)) &&
       IS_MAJORITY(holders & OWN.wedged, DECIDERS(m[_pid].epoch)) ->
        assert(delivered <= end);
        NEXT.voters = BIT(N) - 1 - BIT(follower);
        NEXT.orderer = _pid;
        NEXT.start = end;
        deliver_up_to(end)
    :: else
    fi;
    j = 0;
    set = 0;
    holders = 0
}

inline install()
{
#ifndef NO_TRUNCATE
    for (i : 0 .. ENTRIES - 1) {
        m[_pid].log[i] = (i < NEXT.start -> m[_pid].log[i] : 0)
    }
    m[_pid].log_end = NEXT.start;
#endif
    m[_pid].epoch++;
    OWN.vote[_pid] = (MAY_VOTE -> OWN.start : 0);
    deliver_up_to(OWN.start)
}

inline append(entry)
{
    m[_pid].log[m[_pid].log_end] = entry;
    m[_pid].log_end++
}

/* An entry comes from a member in the same epoch or, if it lies before the end, in a later one. */
#define FETCH(p) \
    :: d_step { m[p].log_end > m[_pid].log_end && (m[p].epoch == m[_pid].epoch || \
                (m[p].epoch > m[_pid].epoch && m[_pid].log_end < NEXT.start)) -> \
        append(m[p].log[m[_pid].log_end]) }

#define DECIDE_AT(position, follower) \
    :: d_step { follower != _pid && m[_pid].epoch < CHANGES && NEXT.voters == 0 && \
                (OWN.wedged & BIT(_pid)) && OWN.start <= position && position <= m[_pid].log_end -> \
        decide(position, follower) }
#define DECIDE(follower) DECIDE_AT(0, follower) DECIDE_AT(1, follower) DECIDE_AT(2, follower)

active [N] proctype member()
{
    epochs[0].voters = BIT(0) | BIT(1) | BIT(2);
end:
    do
    :: d_step { OWN.orderer == _pid && MAY_VOTE && m[_pid].log_end < ENTRIES ->
        append(m[_pid].epoch + 1) }
    :: d_step { MAY_VOTE && OWN.vote[_pid] < m[_pid].log_end -> acknowledge() }
    :: d_step { m[_pid].epoch < CHANGES && MAY_WEDGE && !(OWN.wedged & BIT(_pid)) ->
        OWN.wedged = OWN.wedged | BIT(_pid) }
    :: d_step { IS_DECIDED && HAS_WHOLE_LOG -> install() }
    FETCH(0) FETCH(1) FETCH(2) FETCH(3)
    DECIDE(0) DECIDE(1) DECIDE(2) DECIDE(3)
    od
}
