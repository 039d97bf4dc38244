/* What scan.c, which takes fingerprints, shares with baseline.c, which compares them. */
#pragma once

#include "proxy/executor/migration/slice.h"

/* A chunk whose fingerprint is not its baseline's, as fingerprint.cl writes it. */
struct difference {
    uint64_t chunk;
    char fingerprint[FINGERPRINT_SIZE];
};

/* One client's, for one context. A visitor has one job at a time, which may use it with no lock. */
struct scanner {
    struct node node;
    const struct client *client;
    const struct context *context;
    enum scan_method method;
    char host_key[SCAN_KEY_SIZE];
    struct map baselines; /* by the allocation's address; under the lock */
    /* The rest is for the kernel. */
    cl_program program;
    cl_kernel kernel;
    size_t lanes;
    /* Only the context's own queue uses these, and it runs in order. */
    cl_mem key, list, results, staging;
};

/* A launch of the kernel. fingerprint.cl explains the fields. */
struct pass {
    cl_mem data;
    cl_ulong origin, end;
    cl_mem list;
    cl_ulong first, count;
    cl_mem baseline;
    cl_ulong limit;
};

static inline uint64_t chunk_count(const struct memory *memory)
{
    return (memory->size + CHUNK_SIZE - 1) / CHUNK_SIZE;
}

/* Ranges are pairs of words, a first chunk and a count. SIZE_MAX unless they ascend, within it. */
size_t chunks_in_ranges(const struct memory *memory, struct bytes ranges);

struct scanner *scanner_of(const struct client *client, const struct context *context);
/* Zeroes the kernel's count of differences. */
cl_int reset_results(const struct scanner *scanner, struct buffer *events);
/* Runs the kernel over a range of the slice's allocation, with the baseline and limit of `pass`. */
cl_int scan_range_on_device(struct slice *slice, struct scanner *scanner, struct pass pass);
/* Has slice->result get the fingerprints of the ranges, perhaps by setting slice->digest. */
cl_int scan_on_host(struct slice *slice, const struct scanner *scanner, struct bytes ranges);

/* NULL stands for any client, or any context. */
void drop_scanners(struct executor *executor, const struct client *client,
                   const struct context *context);
