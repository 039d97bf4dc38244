/* The address ranges of SVM and USM: finding one, searching data for one, and mapping its pages. */
#pragma once

#include "crane/base/bytes.h"

/* It includes `last`, since a pointer just past an allocation's end still belongs to that. */
struct address_range {
    uintptr_t first, last;
};

/* Ranges that do not overlap. Zeroed, it is empty. */
struct address_set {
    void *tree;
    struct address_range bounds; /* no narrower than all of them */
};

/* The set keeps the pointer. False when out of memory, or if the range overlaps another. */
bool address_set_add(struct address_set *set, struct address_range *range);
/* It does nothing to a range that is not in the set. */
void address_set_remove(struct address_set *set, struct address_range *range);
struct address_range *address_set_find(const struct address_set *set, uintptr_t address);
/* Whether any whole word, counted from the start, is an address in the set. */
bool address_set_search(const struct address_set *set, struct bytes data);

/* These take all the pages that the range touches. A mapping replaces nothing, and has zeros. */
bool pages_map(struct address_range range, int protection);
bool pages_protect(struct address_range range, int protection);
void pages_discard(struct address_range range);
void pages_unmap(struct address_range range);
