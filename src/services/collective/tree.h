/* A tree over the indices 0 to n - 1, with 0 at the root. Each subtree is a range that begins with
 * the subtree's root, so data that is concatenated on the way up stays in order. */
#ifndef RMC_SERVICES_COLLECTIVE_TREE_H
#define RMC_SERVICES_COLLECTIVE_TREE_H

#include <assert.h>
#include <stdint.h>

#define RMC_TREE_RADIX_MAX 15U

typedef struct rmc_subtree {
    uint32_t root;
    uint32_t size;
    uint32_t radix;
    uint32_t parent; /* of `root`; index 0 is its own parent */
} rmc_subtree_t;

static inline uint32_t rmc_subtree_children(const rmc_subtree_t *tree)
{
    return tree->size - 1 < tree->radix ? tree->size - 1 : tree->radix;
}

static inline rmc_subtree_t rmc_subtree_child(const rmc_subtree_t *tree, uint32_t child)
{
    assert(child < rmc_subtree_children(tree));
    uint64_t below = tree->size - 1;
    uint32_t first = (uint32_t)(below * child / rmc_subtree_children(tree));
    uint32_t end = (uint32_t)(below * (child + 1) / rmc_subtree_children(tree));

    return (rmc_subtree_t){tree->root + 1 + first, end - first, tree->radix, tree->root};
}

/* The subtree whose root is `index`, in a tree of `size` nodes. */
static inline rmc_subtree_t rmc_subtree_at(uint32_t size, uint32_t radix, uint32_t index)
{
    rmc_subtree_t tree = {.size = size, .radix = radix};

    while (tree.root != index) {
        uint32_t child = rmc_subtree_children(&tree) - 1;
        while (rmc_subtree_child(&tree, child).root > index)
            child--;
        tree = rmc_subtree_child(&tree, child);
    }
    return tree;
}

#endif
