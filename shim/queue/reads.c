#include "shim/queue/reads.h"

#include <search.h>

/* Reads that overlap share one range, so the tree's ranges are disjoint. */
struct range {
    const char *start, *end;
    struct list reads;
};

static int compare(const void *first, const void *second)
{
    const struct range *a = first, *b = second;
    return (a->start >= b->end) - (a->end <= b->start);
}

static struct range range_of(const struct host_box *box)
{
    return (struct range){box->start, box->start + host_box_span(box)};
}

static struct range *find_overlap(struct range wanted)
{
    struct range **found = wanted.start < wanted.end ? tfind(&wanted, &app.reads, compare) : NULL;
    return found ? *found : NULL;
}

static void remove_range(struct range *range)
{
    tdelete(range, &app.reads, compare);
    free(range);
}

/* It grows only once it overlaps nothing else, so the tree stays in order. */
static void extend(struct range *range, struct range wanted)
{
    for (struct range *other; (other = find_overlap((struct range){wanted.start, range->start})) ||
                              (other = find_overlap((struct range){range->end, wanted.end}));) {
        wanted = (struct range){MIN(wanted.start, other->start), MAX(wanted.end, other->end)};
        list_splice(&range->reads, &other->reads);
        remove_range(other);
    }
    range->start = MIN(range->start, wanted.start);
    range->end = MAX(range->end, wanted.end);
}

bool reads_add(cl_event read)
{
    struct range wanted = range_of(&read->target), *range = find_overlap(wanted);
    if (range) {
        extend(range, wanted);
    } else {
        range = malloc(sizeof(*range));
        if (range)
            *range = wanted;
        if (!range || !tsearch(range, &app.reads, compare)) {
            free(range);
            return false;
        }
    }
    list_append(&range->reads, &read->node);
    return true;
}

void reads_remove(cl_event read)
{
    struct range *range = find_overlap(range_of(&read->target));
    list_remove(&range->reads, &read->node);
    if (!range->reads.first)
        remove_range(range);
}

/* A range's reads are all on one queue, since a read waits for those of others before it joins. */
static cl_event find_within(struct range wanted, cl_command_queue except)
{
    struct range *range = find_overlap(wanted);
    if (!range)
        return NULL;
    cl_event read = list_entry(range->reads.last, struct _cl_event);
    if (read->queue != except)
        return read;
    read = find_within((struct range){wanted.start, range->start}, except);
    return read ? read : find_within((struct range){range->end, wanted.end}, except);
}

cl_event reads_find(const struct host_box *box, cl_command_queue except)
{
    return find_within(range_of(box), except);
}
