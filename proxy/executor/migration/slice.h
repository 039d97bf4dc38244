/*
 * A migrator's access to one root allocation, as plain bytes, while the app goes on using it.
 *
 * Reading what another queue writes is undefined. So a slice runs on the context's own queue after
 * the app's earlier writers, and the app's later writers wait for it. Others do not notice it.
 */
#pragma once

#include "proxy/executor/cl/staging.h"

struct slice {
    struct job job;
    struct memory *memory;
    cl_command_queue queue;
    uint64_t settles; /* the app's commands up to this version precede it */
    cl_event done;
    cl_event *guard;      /* where later writers find `done` */
    struct buffer events; /* for add_event */
    struct buffer input, result, staging;
    struct staging pinned;
    /* If set, it makes the result once the commands have succeeded. It runs with no lock. */
    void (*digest)(struct slice *slice);
    void *argument;            /* the digest's; freed with the slice */
    uint64_t value;            /* for the reply */
    struct fetch_fields fetch; /* borrowed, as a store's bytes are */
};

/* On failure, replies and returns NULL. Enqueue on slice->queue, then submit. */
struct slice *slice_begin(struct client *client, const struct message *message, uint64_t memory);
struct job *slice_submit(struct slice *slice, cl_int status);
/* A root allocation as this client sees it, or NULL. */
struct memory *slice_find(const struct client *client, uint64_t id);
/* For a slice that reads more allocations of its context than its own. */
cl_int slice_follow_writers(struct slice *slice, const struct memory *memory);
/* Where a fetch's bytes go. NULL when out of memory. */
char *slice_target(struct slice *slice, const struct fetch_fields *fields, size_t size);

/*
 * Runs are pairs of words, an offset and a size. Their bytes lie end to end in `host`. A discrete
 * device's go by way of parts that are added to `pinned`, from which a read is then unloaded.
 */
cl_int enqueue_runs(const struct memory *memory, struct staging *pinned, struct bytes runs,
                    char *host, bool writing);
/* The same for the start of one of Crane's own buffers. */
cl_int enqueue_bytes(struct slice *slice, cl_mem buffer, size_t size, void *host, bool writing);
/* Copies each part as soon as it has been read. This needs no lock. */
cl_int unload_reads(const struct staging *pinned);

/* The first box of a range of an image's packed pixels. Returns its size in bytes. */
size_t image_box(const struct memory *image, size_t offset, size_t size, size_t *origin,
                 size_t *region);
