/* From the operand of an #include to headers. */
#pragma once

#include "shim/cl/includes/job.h"

struct inc_place {
    struct inc_file *file; /* NULL if not found */
    const char *path;
    const struct inc_folder *folder; /* where the search found it, or NULL */
};

struct inc_target {
    struct inc_target *next;
    struct inc_place place;
    const char *parameters;    /* what follows the name */
    struct inc_text condition; /* for an #if; empty if the operand can mean nothing else */
};

/*
 * `name` starts with a name in quotes or angle brackets, or else nothing is found. With `next`, the
 * search is that of #include_next.
 */
struct inc_place inc_find(struct inc_job *job, struct inc_place from, const char *name, bool next);
struct inc_target *inc_resolve(struct inc_job *job, struct inc_place from, long line,
                               const struct inc_directive *directive);
