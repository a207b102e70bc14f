/* The end of an epoch of an agreed channel, as src/agreed/view_change.c implements it.
 *
 * Member 0 orders up to ENTRIES messages, while any members run up to BALLOTS ballots. Any step
 * that receives a message may come at any later time or never, which covers loss, delay, partitions and
 * wrong suspicions. A crash is a member that takes no more steps. From every state, any minority
 * may be dead for good, and then the survivors run one undisturbed ballot.
 *
 *   agreement   all who learn a decision learn the same end and the same next view
 *   uniformity  what anyone has delivered, dead or not, lies before that end
 *   recovery    the survivors reach a decision, and each gets all that lies before its end
 *
 * A next view is known by the ballot that proposed it, so its members need not be modelled.
 * Defining NO_WEDGE, NO_ADOPT or NO_FETCH breaks one rule, and each must be caught. */
#ifndef N
#define N 3
#endif
#ifndef ENTRIES
#define ENTRIES 2
#endif
#ifndef BALLOTS
#define BALLOTS 2
#endif

#define LAST (BALLOTS + 1)
#define BIT(i) (1 << (i))
#define COUNT(set) (((set) & 1) + ((set) >> 1 & 1) + ((set) >> 2 & 1) + ((set) >> 3 & 1))
#define MAJORITY(set) (2 * COUNT(set) > N)
#define MAX(a, b) ((a) > (b) -> (a) : (b))

typedef Member {
    byte log_end;     /* how many entries it has */
    byte vote;     /* how many it has acknowledged */
    byte promised; /* not 0: it is wedged */
    byte accepted; /* the ballot, whose proposal does not change */
    bool installed
};

typedef Ballot {
    byte proposer;
    byte answers; /* a bit a member */
    byte longest_log;
    byte adopted;
    byte view; /* not 0: it is in its second phase */
    byte epoch_end /* where the epoch is to end */
};

Member m[N];
Ballot b[LAST + 1];
byte ballots;   /* begun so far */
byte delivered; /* the most that any member has delivered */
byte decided_view, decided_end;

/* Scratch, and zero between steps. */
byte i, set;

#ifdef NO_WEDGE
#define MAY_VOTE(p) (!m[p].installed)
#else
#define MAY_VOTE(p) (!m[p].installed && m[p].promised == 0)
#endif
#ifdef NO_FETCH
#define HOLDS(p, count) true
#else
#define HOLDS(p, count) (m[p].log_end >= (count))
#endif

/* The worst case: someone delivers the moment that a majority has voted. */
inline deliver()
{
    for (i : 0 .. N - 1) {
        set = set | (m[i].vote > delivered -> BIT(i) : 0)
    }
    delivered = delivered + (MAJORITY(set) -> 1 : 0);
    assert(decided_view == 0 || delivered <= decided_end);
    i = 0;
    set = 0
}

inline count_promise(p, n)
{
    b[n].answers = b[n].answers | BIT(p);
    b[n].longest_log = MAX(b[n].longest_log, m[p].log_end);
    b[n].adopted = MAX(b[n].adopted, m[p].accepted)
}

inline begin(p, n)
{
    b[n].proposer = p;
    m[p].promised = n;
    count_promise(p, n)
}

#ifdef NO_ADOPT
#define ADOPTS(n) false
#else
#define ADOPTS(n) (b[n].adopted != 0)
#endif
#define END_OF(p, n) (ADOPTS(n) -> b[b[n].adopted].epoch_end : MAX(b[n].longest_log, m[p].log_end))

inline propose(p, n)
{
    b[n].epoch_end = END_OF(p, n);
    b[n].view = (ADOPTS(n) -> b[b[n].adopted].view : n);
    b[n].answers = BIT(p);
    b[n].longest_log = 0;
    b[n].adopted = 0;
    m[p].accepted = n
}

inline install(p)
{
    assert(m[p].log_end >= decided_end);
    m[p].log_end = decided_end;
    m[p].installed = true
}

inline decide(p, n)
{
    assert(decided_view == 0 || (decided_view == b[n].view && decided_end == b[n].epoch_end));
    decided_view = b[n].view;
    decided_end = b[n].epoch_end;
    assert(delivered <= decided_end);
    install(p)
}

/* Every survivor fetches from the one with the longest log. */
inline repair(alive, longest)
{
    for (i : 0 .. N - 1) {
        longest = (alive & BIT(i) -> MAX(longest, m[i].log_end) : longest)
    }
    for (i : 0 .. N - 1) {
        m[i].log_end = (alive & BIT(i) -> longest : m[i].log_end)
    }
}

inline recover(p, alive)
{
    for (i : 0 .. N - 1) {
        set = set | (m[i].installed -> BIT(i) : 0)
    }
    if
    :: set & alive -> repair(alive, longest)
    :: else ->
        begin(p, LAST);
        for (i : 0 .. N - 1) {
            if
            :: alive & BIT(i) -> count_promise(i, LAST)
            :: else
            fi
        }
        propose(p, LAST);
        repair(alive, longest);
        decide(p, LAST)
    fi;
    assert(longest >= decided_end)
}

#define LEADS(n) ((n) <= ballots && b[n].proposer == _pid && m[_pid].promised == (n))

/* What a member may do about ballot n. An answer may be lost on its way back. */
#define STEPS(n) \
    :: atomic { n <= ballots && !m[_pid].installed && m[_pid].promised < n -> \
        m[_pid].promised = n; \
        if :: b[n].view == 0 -> count_promise(_pid, n) :: skip fi } \
    :: d_step { LEADS(n) && !m[_pid].installed && b[n].view == 0 && MAJORITY(b[n].answers) && \
                HOLDS(_pid, END_OF(_pid, n)) -> propose(_pid, n) } \
    :: atomic { b[n].view != 0 && !m[_pid].installed && m[_pid].promised <= n && \
                m[_pid].accepted < n && HOLDS(_pid, b[n].epoch_end) -> \
        m[_pid].promised = n; m[_pid].accepted = n; \
        if :: b[n].answers = b[n].answers | BIT(_pid) :: skip fi } \
    :: d_step { LEADS(n) && !m[_pid].installed && b[n].view != 0 && MAJORITY(b[n].answers) -> \
        decide(_pid, n) }

byte ordered;

/* Back to the start, so that the ends of runs add no states. */
inline reset()
{
    for (i : 0 .. N - 1) {
        m[i].log_end = 0; m[i].vote = 0; m[i].promised = 0; m[i].accepted = 0; m[i].installed = false
    }
    for (i : 0 .. LAST) {
        b[i].proposer = 0; b[i].answers = 0; b[i].longest_log = 0;
        b[i].adopted = 0; b[i].view = 0; b[i].epoch_end = 0
    }
    ordered = 0; ballots = 0; delivered = 0; decided_view = 0; decided_end = 0;
    i = 0; set = 0; alive = 0; longest = 0
}

active [N] proctype member()
{
    byte alive, longest;

end:
    do
    :: d_step { _pid == 0 && MAY_VOTE(0) && ordered < ENTRIES ->
        ordered++; m[0].log_end++; m[0].vote++; deliver() }
    :: d_step { !m[_pid].installed && m[_pid].log_end < ordered -> m[_pid].log_end++ }
    :: d_step { MAY_VOTE(_pid) && m[_pid].vote < m[_pid].log_end -> m[_pid].vote++; deliver() }
    :: d_step { !m[_pid].installed && ballots < BALLOTS -> ballots++; begin(_pid, ballots) }
    STEPS(1)
    STEPS(2)
#if BALLOTS >= 3
    STEPS(3)
#endif
    :: d_step { decided_view != 0 && !m[_pid].installed && m[_pid].log_end >= decided_end ->
        install(_pid) }
    :: atomic {
        alive = BIT(N) - 1;
        do
        :: _pid != 0 && (alive & 1) && MAJORITY(alive & ~1) -> alive = alive & ~1
        :: _pid != 1 && (alive & 2) && MAJORITY(alive & ~2) -> alive = alive & ~2
        :: _pid != 2 && (alive & 4) && MAJORITY(alive & ~4) -> alive = alive & ~4
        :: _pid != 3 && (alive & 8) && MAJORITY(alive & ~8) -> alive = alive & ~8
        :: break
        od;
        d_step { recover(_pid, alive); reset() }
    }
    od
}
