/* Trees over a set of ranks that follow the hosts of the view. Each host has one leader, with the
 * host's other members below it, and only leaders have a parent on another host.
 *
 * A member's place is its position in preorder, so a subtree is a range of places that begins with
 * its root. A tree depends only on the ranks, the shape and the hosts, so nodes whose views agree
 * build the same one. */
#ifndef RMC_SERVICES_TREE_H
#define RMC_SERVICES_TREE_H

#include "services/ranks.h"

#include <sys/queue.h>

#define RMC_TREE_RADIX_MAX 8U
#define RMC_TREE_FLAT_HOSTS_MAX 32U
#define RMC_TREE_CHILDREN_MAX (RMC_TREE_FLAT_HOSTS_MAX - 1 + RMC_TREE_RADIX_MAX)
#define RMC_TREE_BUCKETS 64

typedef struct rmc_tree_shape {
    uint32_t root;       /* an index in the set */
    uint8_t radix;       /* among leaders */
    uint8_t local_radix; /* within a host */
    bool may_be_flat;    /* up to RMC_TREE_FLAT_HOSTS_MAX leaders are all children of the root */
    /* The places are in reverse order, and `root` comes last. A member, or a host, is then above
     * none of those that it is above in the other tree. */
    bool is_mirrored;
} rmc_tree_shape_t;

typedef struct rmc_place {
    uint32_t index;  /* of the member in the set */
    uint32_t size;   /* of the subtree */
    uint32_t parent; /* a place; place 0 is its own parent */
} rmc_place_t;

typedef struct rmc_tree {
    rmc_ranks_t ranks;
    rmc_tree_shape_t shape;
    rmc_place_t *places;
    uint32_t *place_of; /* by index */
    uint64_t layout;    /* a digest of `places` */
    bool is_flat;
    /* The view lacked some of the members, so each was taken to have a host of its own. */
    bool is_provisional;
    bool is_outdated; /* rmc_tree_get would now build another */

    /* For tree.c. */
    uint64_t *hosts;  /* by index */
    uint32_t located; /* the members before this index have been seen in the view */
    uint32_t references;
    LIST_ENTRY(rmc_tree) in_bucket; /* unless outdated */
    TAILQ_ENTRY(rmc_tree) in_idle;  /* while it has no references */
} rmc_tree_t;

/* The trees in use, and those that were used last. */
typedef struct rmc_trees {
    rmc_node_t *node;
    LIST_HEAD(, rmc_tree) buckets[RMC_TREE_BUCKETS];
    TAILQ_HEAD(, rmc_tree) idle; /* oldest first */
    size_t idle_count;
} rmc_trees_t;

void rmc_trees_init(rmc_trees_t *trees, rmc_node_t *node);
/* Every tree has been released. */
void rmc_trees_fini(rmc_trees_t *trees);

/* Marks the trees that the view has outdated. */
void rmc_trees_on_event(rmc_trees_t *trees, const rmc_event_t *event);

/* Gives a reference to the tree. NULL without memory. */
rmc_tree_t *rmc_tree_get(rmc_trees_t *trees, const rmc_ranks_t *ranks, rmc_tree_shape_t shape);
/* Accepts NULL. */
void rmc_tree_release(rmc_trees_t *trees, rmc_tree_t *tree);

static inline uint32_t rmc_tree_rank(const rmc_tree_t *tree, uint32_t place)
{
    return rmc_ranks_at(&tree->ranks, tree->places[place].index);
}

/* The rank's place, or RMC_NOT_A_MEMBER. */
static inline uint32_t rmc_tree_find(const rmc_tree_t *tree, uint32_t rank)
{
    uint32_t index = rmc_ranks_find(&tree->ranks, rank);
    return index != RMC_NOT_A_MEMBER ? tree->place_of[index] : index;
}

/* Lists the places of the children in ascending order, and returns how many there are. */
uint32_t rmc_tree_children(const rmc_tree_t *tree, uint32_t place,
                           uint32_t children[RMC_TREE_CHILDREN_MAX]);

#endif
