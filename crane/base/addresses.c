#include "crane/base/addresses.h"

#include <search.h>
#include <sys/mman.h>
#include <unistd.h>

static int compare(const void *first, const void *second)
{
    const struct address_range *a = first, *b = second;
    return (a->first > b->last) - (a->last < b->first);
}

bool address_set_add(struct address_set *set, struct address_range *range)
{
    struct address_range bounds = set->tree ? set->bounds : *range;
    set->bounds =
        (struct address_range){MIN(bounds.first, range->first), MAX(bounds.last, range->last)};
    struct address_range **entry = tsearch(range, &set->tree, compare);
    return entry && *entry == range;
}

void address_set_remove(struct address_set *set, struct address_range *range)
{
    if (address_set_find(set, range->first) == range)
        tdelete(range, &set->tree, compare);
}

struct address_range *address_set_find(const struct address_set *set, uintptr_t address)
{
    struct address_range **entry =
        tfind(&(struct address_range){address, address}, &set->tree, compare);
    return entry ? *entry : NULL;
}

bool address_set_search(const struct address_set *set, struct bytes data)
{
    uintptr_t first = set->bounds.first, span = set->bounds.last - first;
    for (size_t i = 0, count = set->tree ? word_count(data) : 0; i < count; i++) {
        if (word_at(data, i) - first <= span && address_set_find(set, word_at(data, i)))
            return true;
    }
    return false;
}

static void *first_page(struct address_range range)
{
    return (void *)(range.first & -(uintptr_t)getpagesize());
}

static size_t length(struct address_range range)
{
    return range.last + 1 - (uintptr_t)first_page(range);
}

bool pages_map(struct address_range range, int protection)
{
    void *pages = mmap(first_page(range), length(range), protection,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1, 0);
    /* Before Linux 4.17, and under valgrind, the address is only a hint. */
    if (pages != MAP_FAILED && pages != first_page(range))
        munmap(pages, length(range));
    return pages == first_page(range);
}

bool pages_protect(struct address_range range, int protection)
{
    return !mprotect(first_page(range), length(range), protection);
}

void pages_discard(struct address_range range)
{
    madvise(first_page(range), length(range), MADV_DONTNEED);
}

void pages_unmap(struct address_range range)
{
    munmap(first_page(range), length(range));
}
