/* The membership protocol's change of root and its merging of two sides.
 *
 * The view is a log of changes, and a node applies each change as soon as its parent sends it.
 * N nodes start with one view, in any overlay. Roots number up to CHANGES ordinary changes, and all
 * the ROOT changes, removals and joins that the rules call for. Up to FAULTS faults come at any
 * point, also when a change has reached only some nodes: a root crashes (twice at most), a root is
 * stopped and goes on (once), or the nodes are split in two and the partition heals (once).
 *
 * Nodes are healthy while they have never been stopped, have always been in touch with each other,
 * and are more than half of the living. The model asserts:
 *
 *   one view     of two healthy nodes' logs, one is a prefix of the other, and a healthy node
 *                never gets a snapshot that drops a change
 *   no eviction  a healthy node never rejoins, and every healthy node's view lists it
 *   convergence  parents form no cycle; when no step is left there is one root, and all views are
 *                equal and list exactly the living. A search for cycles shows that every run ends.
 *
 * It assumes:
 *
 *   - A step reads the other node's state at once. Steps may be delayed without bound, but no
 *     packet is stale: attaching, yielding and comparing weights are each atomic. Only the weight
 *     with which a root numbers a change may be out of date.
 *   - Being in touch is symmetric and transitive, and only a node that is out of touch seems
 *     silent.
 *   - A timeout passes only when every running node has a parent in touch or acts as root, has
 *     passed up what it can, and has noticed whom it lost. Rival roots in touch know of each other
 *     by then.
 *   - dead_after is longer still: by then no root is gathering.
 *   - Terms are unique. A snapshot is the whole log, so it shows who has been removed.
 *
 * The first two assertions do not hold for N=4 with FAULTS=2, unless both faults are crashes. A
 * root is stopped with a change that it has sent to nobody, and its successor crashes when its ROOT
 * has reached one of the other two nodes. The old root goes on and sends its change to the other
 * one. CONVERGENCE_ONLY checks the rest in that case, which is too large for check.sh: compile it
 * with -DBITSTATE. Nodes that join for the first time are not modelled.
 *
 * Each #ifdef among the rules breaks one rule, and check.sh shows that an assertion then fails.
 * With three nodes, YIELD_TO_ANY and PARENT_APPLIES do harm only together. */
#ifndef N
#define N 3
#endif
#ifndef CHANGES
#define CHANGES 1
#endif
#ifndef FAULTS
#define FAULTS 1
#endif
#ifndef CRASHES_ONLY
#define CRASHES_ONLY 0
#endif
#ifndef CONVERGENCE_ONLY
#define CONVERGENCE_ONLY 0
#endif

#define LOG 16
#define NONE N
#define ALL ((1 << N) - 1)
#define BIT(i) (1 << (i))
#define HAS(set, i) (((set) >> (i) & 1) == 1)
#define COUNT(set) (((set) & 1) + ((set) >> 1 & 1) + ((set) >> 2 & 1) + ((set) >> 3 & 1))

/* A change is 16 bits. An ORDINARY one leaves the members alone, as a subscription does. MINORITY
 * says that it was numbered without a majority: the view is contested, and a removal is
 * disputed. */
#define ORDINARY 0
#define JOIN 1
#define REMOVE 2
#define ROOT 3
#define CHANGE(term, minority, generation, node, kind) \
    ((term) << 8 | (minority) << 7 | (generation) << 4 | (node) << 2 | (kind))
#define TERM(change) ((change) >> 8)
#define MINORITY(change) ((change) >> 7 & 1)
#define GENERATION(change) ((change) >> 4 & 7)
#define NODE(change) ((change) >> 2 & 3)
#define KIND(change) ((change) & 3)

typedef Node {
    short log[LOG];
    byte number;     /* of its last change; log[0] stands for the first view */
    byte generation;
    byte parent;     /* itself: it acts as root. NONE: it looks for a parent */
    byte counted;    /* a root's weight, as a set: may hold nodes whose loss it has not noticed */
    byte silent;     /* the seniors that a gathering root has found silent */
    byte witnessed;  /* those of them that a node below it could not reach either */
    bool gathering;
    bool just_lost;  /* a root that has only just lost members */
    bool yielding;   /* only with YIELD_PASSES_NOTHING: it has yet to take the winner's view */

    /* Derived by update(). */
    byte members;
    byte electorate; /* the members of its last view that was not contested */
    byte seniors;
    byte listed[N];  /* each member's generation */
    byte group;      /* with whom it is in touch */
    byte top;        /* the end of its chain of parents, as far as they are in touch */
    byte below       /* the nodes whose top it is */
};

Node n[N + 1];
byte dead, stopped, cut; /* sets of nodes; cut is one side of the partition */
byte healthy = (CONVERGENCE_ONLY -> 0 : ALL);
byte terms, changes, faults;
bool was_stopped, was_cut;
bool settled; /* derived: a timeout may pass */
byte outweighed; /* derived: the roots that are in touch with a rival that outweighs them */

/* Scratch, and zero between steps. */
byte i, j, k, set;
short change;

#define RUNS(a) (!HAS(dead | stopped, a))
#define IN_TOUCH(a, b) HAS(n[a].group, b)
#define IS_ROOT(a) (n[a].parent == (a))
#define LAST(a) n[a].log[n[a].number]
#define CONTESTED(a) MINORITY(LAST(a))
#define SAME_TERM(a, b) (TERM(LAST(a)) == TERM(LAST(b)))
#define IN_LOG(a, b) (n[a].number <= n[b].number && TERM(LAST(a)) == TERM(n[b].log[n[a].number]))
#define AHEAD(a, b) (n[a].number > n[b].number && IN_LOG(b, a))
#define LEVEL(a, b) (n[a].number == n[b].number && SAME_TERM(a, b))
#define LISTS(a, b) (HAS(n[a].members, b) && n[a].listed[b] == n[b].generation)
#define MAJORITY(set, of) (2 * COUNT((set) & (of)) > COUNT(of))
#define GATHERS(a, b) (RUNS(b) && n[b].gathering)
#define NUMBERS(a) (RUNS(a) && IS_ROOT(a) && !n[a].gathering)

/* Rivals compare only weights that are confirmed: a root may not yet have noticed its losses. */
#ifdef STALE_WEIGHT
#define SIDE(a) n[a].counted
#else
#define SIDE(a) n[a].below
#endif
#define WEIGHT(a) COUNT(SIDE(a) & (n[a].members | BIT(a)))
#define RIVALS(a, b) ((a) != (b) && IS_ROOT(a) && IS_ROOT(b) && IN_TOUCH(a, b))
#define STRENGTH(a) (WEIGHT(a) << 8 | n[a].number << 2 | 3 - (a))
#define OUTWEIGHS(a, b) (STRENGTH(a) > STRENGTH(b))
#define MAY_YIELD(a, to) \
    (!n[a].gathering && !n[a].just_lost || settled || MAJORITY(SIDE(to), n[a].members) || \
     (n[a].members & ~(SIDE(a) | SIDE(to))) == 0)

/* A root that loses a subtree may number a contested change before the orphans come back. They
 * accept it all the same, unless it has made a disputed removal. */
#ifdef REFUSE_OWN_TERM
#define OWN_TERM(a, to) (SAME_TERM(a, to) && CONTESTED(a))
#else
#define OWN_TERM(a, to) \
    (SAME_TERM(a, to) && (CONTESTED(a) || (n[to].electorate & ~n[to].members) == 0))
#endif
#define ACCEPTABLE(a, to) \
    (!CONTESTED(to) || OWN_TERM(a, to) || \
     MAJORITY(n[n[to].top].below, n[a].members))
/* Two nodes' views may disagree on seniority, so seniority alone does not prevent a cycle. */
#ifdef ATTACH_BELOW
#define CANDIDATES(a) n[a].seniors
#else
#define CANDIDATES(a) (n[a].seniors & ~n[a].below)
#endif
#define MAY_ATTACH(a, to) (HAS(CANDIDATES(a), to) && IN_TOUCH(a, to) && ACCEPTABLE(a, to))
#define ANY(TEST, a) (TEST(a, 0) || TEST(a, 1) || TEST(a, 2) || N > 3 && TEST(a, 3))

/* A gathering root waits for a silent senior until a node below it has found the senior silent too.
 * Otherwise a node that is cut off for a moment would take its subtree away from a healthy root. */
#ifdef NO_WITNESS
#define EXCUSED(a) n[a].silent
#else
#define EXCUSED(a) (n[a].counted == BIT(a) -> n[a].silent : n[a].witnessed)
#endif
#define AWAITS(a, b) \
    (HAS(n[a].members & ~EXCUSED(a) | n[a].below, b) && !(HAS(n[a].below, b) && LEVEL(a, b)))

/* A child that is ahead passes its changes up, even if it has just yielded, and whatever the state
 * of its parent's side. They are relayed to the root, which applies them and gathers again. */
#ifdef CONTESTED_PASSES_UP
#define TRUSTED(a) true
#else
#define TRUSTED(a) (!CONTESTED(a))
#endif
#ifdef YIELD_PASSES_NOTHING
#define YIELDING true
#else
#define YIELDING false
#endif
#ifdef PASS_UP_ONLY_ROOTLESS
#define RECEPTIVE(a) (n[n[a].top].gathering || n[n[a].top].parent == NONE)
#else
#define RECEPTIVE(a) true
#endif
#define OFFERS(a, to) \
    (AHEAD(a, to) && !n[a].yielding && (SAME_TERM(a, to) || TRUSTED(a) && RECEPTIVE(to)))
#ifdef PARENT_APPLIES
#define TAKER(a) n[a].parent
#define PASSES_UP(a) OFFERS(a, TAKER(a))
#else
#define TAKER(a) n[a].top
#define PASSES_UP(a) (IS_ROOT(TAKER(a)) && OFFERS(a, TAKER(a)))
#endif

inline read_log(a)
{
    n[a].members = ALL; n[a].seniors = BIT(a) - 1;
    for (j : 0 .. N - 1) { n[a].listed[j] = 0 }
    for (j : 0 .. n[a].number) {
        change = n[a].log[j]; k = NODE(change);
        if
        :: KIND(change) == ORDINARY
        :: KIND(change) == REMOVE -> n[a].members = n[a].members & ~BIT(k)
        :: else -> n[a].members = n[a].members | BIT(k); n[a].listed[k] = GENERATION(change)
        fi;
        if
        :: KIND(change) == ROOT -> n[a].seniors = (k == a -> 0 : n[a].seniors | BIT(k))
        :: KIND(change) == JOIN -> n[a].seniors = (k == a -> n[a].members : n[a].seniors & ~BIT(k))
        :: else
        fi;
        if :: !MINORITY(change) -> n[a].electorate = n[a].members :: else fi
    }
    n[a].seniors = (HAS(n[a].members, a) -> n[a].seniors : ALL) & n[a].members & ~BIT(a)
}

/* Follows every step: works out the derived state, and asserts what must always hold. */
inline update()
{
    for (i : 0 .. N - 1) {
        read_log(i);
        n[i].group = (RUNS(i) -> (HAS(cut, i) -> cut : ALL & ~cut) & ~(dead | stopped) : 0);
        n[i].below = 0
    }
    set = 0;
    for (i : 0 .. N - 1) {
        k = i;
        for (j : 1 .. N) { k = (IN_TOUCH(k, n[k].parent) -> n[k].parent : k) }
        assert(IS_ROOT(k) || !IN_TOUCH(k, n[k].parent)); /* no cycle of parents */
        n[i].top = k; n[k].below = n[k].below | BIT(i);
        set = (2 * COUNT(n[i].group & healthy) > COUNT(ALL & ~dead) -> n[i].group : set)
    }
    healthy = healthy & set;
    settled = true; outweighed = 0;
    for (i : 0 .. N - 1) {
        k = n[i].parent;
        n[i].counted = (k == i -> n[i].counted | n[i].below : 0);
        settled = settled && (!RUNS(i) || IN_TOUCH(i, k) && !PASSES_UP(i) &&
                                          (k != i || n[i].counted == n[i].below))
    }
    for (i : 0 .. N - 1) {
        for (j : 0 .. N - 1) {
            outweighed = outweighed | (RIVALS(i, j) && OUTWEIGHS(j, i)) << i;
            if
            :: HAS(healthy, i) && HAS(healthy, j) ->
                assert(IN_LOG(i, j) || IN_LOG(j, i)); /* one view */
                assert(n[j].generation == 0 && LISTS(i, j)) /* no eviction */
            :: else
            fi
        }
    }
    i = 0; j = 0; k = 0; set = 0; change = 0
}

inline append(a, what)
{
    change = what;
    n[a].number++; LAST(a) = change;
    if
    :: KIND(change) == REMOVE && NODE(change) == a && GENERATION(change) == n[a].generation ->
        n[a].generation++
    :: else
    fi
}

inline number_change(a, kind, node, its_generation)
{
/* Disputed removals must not shrink the view until the minority is a majority of it. */
#ifdef SHRUNK_MAJORITY
    set = n[a].members;
#else
    set = n[a].electorate;
#endif
    /* The incumbent, who has no seniors, wins a tie. */
    k = 2 * COUNT(n[a].counted & set) + (n[a].seniors == 0) <= COUNT(set);
    j = (kind == ROOT -> terms : TERM(LAST(a)));
    append(a, CHANGE(j, k, its_generation, node, kind))
}

/* The node rejoins if it has applied a disputed removal of a node that the snapshot lists, or if
 * the other side has removed it. */
inline install_snapshot(a, from)
{
    assert(!HAS(healthy, a)); /* a snapshot always drops a change */
    k = false;
    for (j : 0 .. LOG - 1) {
        change = n[a].log[j];
        k = k || KIND(change) == REMOVE && MINORITY(change) && change != n[from].log[j] &&
                 HAS(n[from].members, NODE(change));
        change = n[from].log[j];
        k = k || KIND(change) == REMOVE && NODE(change) == a &&
                 GENERATION(change) == n[a].generation;
        n[a].log[j] = change
    }
    n[a].number = n[from].number; n[a].generation = n[a].generation + k
}

inline set_parent(a, to)
{
    n[a].parent = to; n[a].counted = 0; n[a].silent = 0; n[a].witnessed = 0;
    n[a].gathering = (to == a); n[a].just_lost = false; n[a].yielding = false
}

/* At the timeout a root still waits for a lighter rival, which may have changes to pass up. */
#ifdef NO_GATHERING
#define GATHERED(a) true
#elif defined(IGNORE_LIGHTER_RIVAL)
#define GATHERED(a) (!ANY(AWAITS, a) || settled && !HAS(outweighed, a))
#else
#define GATHERED(a) (!ANY(AWAITS, a) || settled && !ANY(RIVALS, a))
#endif

/* A root yields to the rival itself. Below a junior, it could become part of a cycle. */
#ifdef YIELD_TO_ANY
#define RIVAL n[PEER].top
#else
#define RIVAL PEER
#endif

#define ME ((_pid - 1) / N)
#define PEER ((_pid - 1) % N)
#define MAY_DISTURB (faults < FAULTS && !CRASHES_ONLY)
#define SELF (ME == PEER && RUNS(ME))
#define CHILD (ME != PEER && n[ME].parent == PEER && IN_TOUCH(ME, PEER))

/* One process for each ordered pair of nodes takes the steps of the first towards the second. */
proctype pair()
{
end:
    do
    :: atomic {
        if
        /* Finding a parent, or becoming root. */
        :: d_step { SELF && n[ME].parent != NONE && !IN_TOUCH(ME, n[ME].parent) ->
            set_parent(ME, NONE); printf("%d loses its parent\n", ME) }
        :: d_step { n[ME].parent == NONE && MAY_ATTACH(ME, PEER) ->
            set_parent(ME, PEER); printf("%d attaches to %d\n", ME, PEER) }
        :: d_step { SELF && n[ME].parent == NONE && !ANY(MAY_ATTACH, ME) ->
            set_parent(ME, ME); n[ME].silent = n[ME].seniors & ~n[ME].group;
            printf("%d gathers\n", ME) }
        :: d_step { SELF && n[ME].below != BIT(ME) &&
                    (n[ME].silent & ~n[ME].witnessed & ~n[ME].group) != 0 ->
            n[ME].witnessed = n[ME].witnessed | n[ME].silent & ~n[ME].group;
            printf("%d has a witness\n", ME) }
        :: d_step { SELF && n[ME].gathering && GATHERED(ME) ->
            terms++; number_change(ME, ROOT, ME, n[ME].generation);
            n[ME].gathering = false; n[ME].silent = 0; n[ME].witnessed = 0;
            printf("%d numbers ROOT, contested %d\n", ME, CONTESTED(ME)) }

        /* Bringing logs into line. */
        :: d_step { CHILD && AHEAD(PEER, ME) ->
            append(ME, n[PEER].log[n[ME].number + 1]); n[ME].yielding = false;
            printf("%d gets a change\n", ME) }
        :: d_step { CHILD && n[ME].yielding && LEVEL(ME, PEER) -> n[ME].yielding = false }
        :: d_step { IN_TOUCH(ME, PEER) && TAKER(ME) == PEER && PASSES_UP(ME) ->
            append(PEER, n[ME].log[n[PEER].number + 1]);
            n[PEER].gathering = IS_ROOT(PEER); printf("%d passes a change up\n", ME) }
        :: d_step { CHILD && !IN_LOG(ME, PEER) && !OFFERS(ME, PEER) ->
            printf("%d gets a snapshot\n", ME); install_snapshot(ME, PEER); n[ME].yielding = false }

        /* A root's work. */
        :: d_step { SELF && IS_ROOT(ME) && n[ME].counted != n[ME].below ->
            n[ME].counted = n[ME].below; n[ME].just_lost = true; printf("%d loses members\n", ME) }
        :: d_step { SELF && n[ME].just_lost && settled -> n[ME].just_lost = false }
        :: d_step { SELF && NUMBERS(ME) && changes < CHANGES ->
            changes++; number_change(ME, ORDINARY, 0, 0);
            printf("%d numbers a change, contested %d\n", ME, CONTESTED(ME)) }
        :: d_step { NUMBERS(ME) && settled && !ANY(GATHERS, ME) && !HAS(outweighed, ME) &&
                    HAS(n[ME].members, PEER) && !IN_TOUCH(ME, PEER) ->
            number_change(ME, REMOVE, PEER, n[ME].listed[PEER]);
            printf("%d removes %d, disputed %d\n", ME, PEER, CONTESTED(ME)) }
        :: d_step { NUMBERS(ME) && HAS(n[ME].below, PEER) && LEVEL(ME, PEER) && !LISTS(ME, PEER) ->
            number_change(ME, JOIN, PEER, n[PEER].generation); printf("%d admits %d\n", ME, PEER) }

        :: d_step { RIVALS(ME, RIVAL) && OUTWEIGHS(RIVAL, ME) && MAY_YIELD(ME, RIVAL) ->
            set_parent(ME, PEER); n[ME].yielding = YIELDING; printf("%d yields to %d\n", ME, PEER) }

        /* Faults. A process's number serves as the set that it cuts off. */
        :: d_step { SELF && IS_ROOT(ME) && faults < FAULTS && COUNT(dead) < 2 ->
            faults++; dead = dead | BIT(ME); set_parent(ME, NONE); n[ME].generation = 0;
            for (j : 1 .. LOG - 1) { n[ME].log[j] = 0 }
            n[ME].number = 0; printf("%d crashes\n", ME) }
        :: d_step { SELF && IS_ROOT(ME) && MAY_DISTURB && !was_stopped ->
            faults++; was_stopped = true; stopped = BIT(ME); set_parent(ME, ME);
            printf("%d is stopped\n", ME) }
        :: d_step { ME == PEER && HAS(stopped, ME) -> stopped = 0; printf("%d goes on\n", ME) }
        :: d_step { _pid < BIT(N - 1) && MAY_DISTURB && !was_cut ->
            faults++; was_cut = true; cut = _pid; printf("set %d is cut off\n", cut) }
        :: d_step { _pid == cut -> cut = 0; printf("the partition heals\n") }
        fi;
        d_step { update() }
    }
    od
}

init {
    byte a, b;

    atomic {
        /* Every overlay in which each parent is senior to its child. */
        for (a : 1 .. N - 1) { select (b : 0 .. a - 1); n[a].parent = b }
        a = 0; b = 0;
        d_step { update() }
        for (a : 1 .. N * N) { run pair() }
    }
    timeout;
    d_step {
        set = ALL & ~dead;
        for (i : 0 .. N - 1) {
            k = n[i].top;
            assert(HAS(dead, i) || NUMBERS(k) && n[k].below == set && n[k].members == set &&
                                   LEVEL(i, k) && LISTS(k, i))
        }
        skip
    }
}
