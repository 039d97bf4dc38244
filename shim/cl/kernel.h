/*
 * A function is a build's kernel of one name, and is all that the executor knows of. A cl_kernel
 * is only a set of arguments, which every launch carries. So making, cloning and setting one up
 * send nothing, and a move has nothing to restore.
 */
#pragma once

#include "shim/cl/program.h"

/* The measures of a launch on which a device has a limit. */
enum demand {
    DEMAND_WIDTH, /* of a work-group, in each of three dimensions */
    DEMAND_ITEMS = 3,
    DEMAND_LOCAL_MEMORY,
    DEMAND_CONSTANT_SIZE,
    DEMAND_RANGE_BITS,
    DEMAND_UNEVEN,
    DEMANDS,
};

struct function {
    struct node node;
    struct build *build;
    struct record *record;
    struct answers answers;
    cl_uint argument_count;
    uint8_t *kinds; /* enum argument, for each parameter */
    bool uses_local_memory, may_use_sub_groups;
    bool was_refused; /* for the device's width, which has been explained */
    size_t required_local[3];
    size_t work_group_size; /* what the app is told */

    /* What the app has asked of it, which a destination must match. */
    struct map usage;
    uint64_t last_signature;
    size_t most[DEMANDS];
    struct map sub_group_queries;
    char name[];
};

struct _cl_kernel {
    struct object object;
    cl_program program;
    struct function *functions[MAX_DEVICES]; /* by device index */
    struct function *prototype;              /* any of those */
    cl_uint unset;
    bool tries_memory;          /* an argument was untried when it was set */
    bool values_have_addresses; /* or have had, of an allocation */
    uint64_t signature;
    struct argument_words *arguments;
    uint64_t *signatures; /* each argument's part in `signature` */
    struct buffer values;
};
