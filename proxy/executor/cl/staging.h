/*
 * Host memory that the driver reads or writes on a transfer's behalf.
 *
 * A discrete device reaches only pinned memory at the speed of the bus, and NVIDIA's driver blocks
 * in a transfer to any other. So its context keeps a few pinned blocks, from which transfers take
 * parts. They are under the executor's lock, and have none of their own.
 */
#pragma once

#include "proxy/executor/core/state.h"

/* The most that a pinned part holds. */
#define PART_SIZE ((size_t)1 << 20)

struct part {
    struct node node;
    struct block *block; /* NULL if it is not pinned */
    char *data;
    size_t size;
    size_t offset; /* among the bytes of an app's transfer */
    void *home;    /* where the bytes of a migrator's read belong */
    cl_event done; /* if set, the last command that uses it */
    _Alignas(max_align_t) char pageable[];
};

/* Oldest first. Zeroed, it is empty. */
struct staging {
    struct list parts;
    size_t count, size;
};

/* Pins ahead of need, which is slow, so it drops the lock. */
void pinned_reserve(struct executor *executor, struct context *context, size_t size);
/* Gives back the blocks that are not in use. */
void pinned_trim(struct context *context);

/* These append a part, or return NULL. */
struct part *staging_add_pinned(struct staging *staging, struct context *context, size_t size);
struct part *staging_add_pageable(struct staging *staging, size_t size);
/* Pinned if it can be. */
struct part *staging_add(struct staging *staging, struct context *context, size_t size);

/* The driver must have finished with them. */
void staging_remove(struct staging *staging, struct part *part);
void staging_free(struct staging *staging);
