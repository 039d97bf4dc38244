/* One pass over one file, which the result follows line by line. */
#pragma once

#include "shim/cl/includes/resolve.h"

struct inc_cursor {
    struct inc_place place;
    size_t copied;
    const struct inc_scope *outer; /* the scope that the file starts in */
    bool has_included;
    bool is_once;
    bool is_system;

    /* What the compiler calls this file and its lines, which a #line of its own can change. */
    const char *quoted_name;
    long line_shift;
};

#define inc_emit(job, ...) inc_printf(&(job)->arena, &(job)->out, __VA_ARGS__)

void inc_copy_up_to(struct inc_job *job, struct inc_cursor *copy, size_t offset);
void inc_cut(struct inc_job *job, struct inc_cursor *copy, const struct inc_directive *directive);
void inc_set_line(struct inc_job *job, const struct inc_cursor *copy, long line);
void inc_mark_line(struct inc_job *job, const struct inc_cursor *copy, long line, const char *flag);
void inc_follow_line(struct inc_job *job, struct inc_cursor *copy,
                     const struct inc_directive *directive);
