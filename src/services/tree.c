#include "services/tree.h"

#include <assert.h>
#include <stdlib.h>

/* A tree takes 24 bytes for each member, so only a few are kept for later calls. */
#define IDLE_MAX 16U

/* Building */

typedef struct sorted {
    uint64_t key;
    uint32_t turn; /* 0 for the root, and else the index plus 1 */
} sorted_t;

static int compare(const void *a, const void *b)
{
    const sorted_t *left = a;
    const sorted_t *right = b;

    if (left->key != right->key)
        return left->key < right->key ? -1 : 1;
    return (left->turn > right->turn) - (left->turn < right->turn);
}

/* Brings each host's members together, with the hosts in the order of their first members. Members
 * of one host then have the same key. */
static void sort_by_host(const rmc_tree_t *tree, sorted_t *members)
{
    uint32_t count = tree->ranks.count;
    uint64_t host = 0;

    for (uint32_t i = 0; i < count; i++)
        members[i] = (sorted_t){tree->is_provisional ? 0 : tree->hosts[i],
                                i == tree->shape.root ? 0 : i + 1};
    qsort(members, count, sizeof *members, compare);
    /* Members that all share one host make the same tree as members that share none. */
    bool is_one_host = members[0].key == members[count - 1].key;
    for (uint32_t i = 0; i < count; i++) {
        bool leads = i == 0 || is_one_host || members[i].key != host;
        host = members[i].key;
        members[i].key = leads ? members[i].turn : members[i - 1].key;
    }
    qsort(members, count, sizeof *members, compare);
}

/* Fills in each place's index, and where each host starts. Returns the number of hosts. */
static uint32_t assign_places(rmc_tree_t *tree, const sorted_t *members, uint32_t *starts)
{
    uint32_t count = tree->ranks.count;
    uint32_t hosts = 0;
    uint64_t host = UINT64_MAX;

    for (uint32_t place = 0; place < count; place++) {
        const sorted_t *member = &members[tree->shape.is_mirrored ? count - 1 - place : place];
        uint32_t index = member->turn == 0 ? tree->shape.root : member->turn - 1;
        tree->places[place].index = index;
        tree->place_of[index] = place;
        if (member->key != host)
            starts[hosts++] = place;
        host = member->key;
    }
    starts[hosts] = count;
    return hosts;
}

static uint32_t start_of(const uint32_t *starts, uint32_t unit)
{
    return starts != NULL ? starts[unit] : unit;
}

/* Makes a subtree of the units from `first` to before `end`. They are hosts, or else places if
 * `starts` is NULL. */
static void link_units(rmc_place_t *places, const uint32_t *starts, uint32_t first, uint32_t end,
                       uint32_t radix)
{
    uint32_t root = start_of(starts, first);
    uint64_t below = end - first - 1;
    uint64_t children = below < radix ? below : radix;

    places[root].size = start_of(starts, end) - root;
    for (uint64_t i = 0; i < children; i++) {
        uint32_t child = first + 1 + (uint32_t)(below * i / children);
        places[start_of(starts, child)].parent = root;
        link_units(places, starts, child, first + 1 + (uint32_t)(below * (i + 1) / children),
                   radix);
    }
}

static void link_places(rmc_tree_t *tree, const uint32_t *starts, uint32_t hosts)
{
    for (uint32_t host = 0; host < hosts; host++)
        link_units(tree->places, NULL, starts[host], starts[host + 1], tree->shape.local_radix);
    tree->is_flat = tree->shape.may_be_flat && hosts <= RMC_TREE_FLAT_HOSTS_MAX;
    link_units(tree->places, starts, 0, hosts, tree->is_flat ? hosts : tree->shape.radix);

    tree->layout = RMC_DIGEST_START;
    for (const rmc_place_t *each = tree->places; each < tree->places + tree->ranks.count; each++)
        tree->layout = rmc_digest(rmc_digest(tree->layout, each->index), each->parent);
}

/* Returns whether every member has been seen. Two members make one tree wherever they are. */
static bool locate_members(rmc_node_t *node, rmc_tree_t *tree)
{
    while (tree->located < tree->ranks.count &&
           rmc_node_locate(node, rmc_ranks_at(&tree->ranks, tree->located),
                           &tree->hosts[tree->located]) == 0)
        tree->located++;
    return tree->located == tree->ranks.count || tree->ranks.count <= 2;
}

static void destroy(rmc_tree_t *tree)
{
    rmc_ranks_fini(&tree->ranks);
    free(tree->places);
    free(tree->place_of);
    free(tree->hosts);
    free(tree);
}

static rmc_tree_t *build(rmc_node_t *node, const rmc_ranks_t *ranks, rmc_tree_shape_t shape)
{
    rmc_tree_t *tree = calloc(1, sizeof *tree);
    if (tree == NULL)
        return NULL;

    sorted_t *members = calloc(ranks->count, sizeof *members);
    uint32_t *starts = calloc((size_t)ranks->count + 1, sizeof *starts);
    tree->shape = shape;
    tree->places = calloc(ranks->count, sizeof *tree->places);
    tree->place_of = calloc(ranks->count, sizeof *tree->place_of);
    tree->hosts = calloc(ranks->count, sizeof *tree->hosts);
    if (rmc_ranks_copy(&tree->ranks, ranks) == 0 && members != NULL && starts != NULL &&
        tree->places != NULL && tree->place_of != NULL && tree->hosts != NULL) {
        tree->is_provisional = !locate_members(node, tree);
        sort_by_host(tree, members);
        link_places(tree, starts, assign_places(tree, members, starts));
    } else {
        destroy(tree);
        tree = NULL;
    }
    free(members);
    free(starts);
    return tree;
}

uint32_t rmc_tree_children(const rmc_tree_t *tree, uint32_t place,
                           uint32_t children[RMC_TREE_CHILDREN_MAX])
{
    uint32_t count = 0;

    for (uint32_t child = place + 1; child < place + tree->places[place].size;
         child += tree->places[child].size) {
        assert(count < RMC_TREE_CHILDREN_MAX);
        children[count++] = child;
    }
    return count;
}

/* Keeping */

void rmc_trees_init(rmc_trees_t *trees, rmc_node_t *node)
{
    *trees = (rmc_trees_t){.node = node};
    TAILQ_INIT(&trees->idle);
}

static void take(rmc_trees_t *trees, rmc_tree_t *tree)
{
    if (tree->references++ > 0)
        return;
    TAILQ_REMOVE(&trees->idle, tree, in_idle);
    trees->idle_count--;
}

static void outdate(rmc_trees_t *trees, rmc_tree_t *tree)
{
    take(trees, tree);
    LIST_REMOVE(tree, in_bucket);
    tree->is_outdated = true;
    if (--tree->references == 0)
        destroy(tree);
}

void rmc_tree_release(rmc_trees_t *trees, rmc_tree_t *tree)
{
    if (tree == NULL || --tree->references > 0)
        return;
    if (tree->is_outdated) {
        destroy(tree);
        return;
    }
    TAILQ_INSERT_TAIL(&trees->idle, tree, in_idle);
    if (++trees->idle_count > IDLE_MAX)
        outdate(trees, TAILQ_FIRST(&trees->idle));
}

void rmc_trees_fini(rmc_trees_t *trees)
{
    for (rmc_tree_t *next, *each = TAILQ_FIRST(&trees->idle); each != NULL; each = next) {
        next = TAILQ_NEXT(each, in_idle);
        destroy(each);
    }
}

static bool has_shape(const rmc_tree_t *tree, rmc_tree_shape_t shape)
{
    return tree->shape.root == shape.root && tree->shape.radix == shape.radix &&
           tree->shape.local_radix == shape.local_radix &&
           tree->shape.may_be_flat == shape.may_be_flat &&
           tree->shape.is_mirrored == shape.is_mirrored;
}

rmc_tree_t *rmc_tree_get(rmc_trees_t *trees, const rmc_ranks_t *ranks, rmc_tree_shape_t shape)
{
    size_t bucket = (ranks->digest + ranks->count + shape.root) % RMC_TREE_BUCKETS;
    rmc_tree_t *tree;

    assert(shape.root < ranks->count && shape.radix <= RMC_TREE_RADIX_MAX &&
           shape.local_radix <= RMC_TREE_RADIX_MAX);
    LIST_FOREACH (tree, &trees->buckets[bucket], in_bucket) {
        if (has_shape(tree, shape) && rmc_ranks_equal(&tree->ranks, ranks)) {
            take(trees, tree);
            return tree;
        }
    }
    if ((tree = build(trees->node, ranks, shape)) != NULL) {
        tree->references = 1;
        LIST_INSERT_HEAD(&trees->buckets[bucket], tree, in_bucket);
    }
    return tree;
}

/* A departure changes no tree, so a rank that is restarted on its host changes none either. */
static bool is_outdated_by(rmc_node_t *node, rmc_tree_t *tree, const rmc_event_t *event)
{
    uint64_t host;

    if (tree->is_provisional)
        return locate_members(node, tree);
    uint32_t index = rmc_ranks_find(&tree->ranks, event->peer.rank);
    return index != RMC_NOT_A_MEMBER && rmc_node_locate(node, event->peer.rank, &host) == 0 &&
           host != tree->hosts[index];
}

void rmc_trees_on_event(rmc_trees_t *trees, const rmc_event_t *event)
{
    for (size_t i = 0; event->kind == RMC_EVENT_JOINED && i < RMC_TREE_BUCKETS; i++) {
        for (rmc_tree_t *next, *each = LIST_FIRST(&trees->buckets[i]); each != NULL; each = next) {
            next = LIST_NEXT(each, in_bucket);
            if (is_outdated_by(trees->node, each, event))
                outdate(trees, each);
        }
    }
}
