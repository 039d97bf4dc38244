/* Copies a file piece by piece, and keeps the compiler's idea of its name and lines right. */
#include <stdlib.h>
#include <string.h>

#include "shim/cl/includes/arena.h"
#include "shim/cl/includes/copy.h"
#include "shim/cl/includes/expand.h"

void inc_copy_up_to(struct inc_job *job, struct inc_cursor *copy, size_t offset)
{
    inc_append(&job->arena, &job->out, copy->place.file->text + copy->copied,
               offset - copy->copied);
    copy->copied = offset;
}

void inc_cut(struct inc_job *job, struct inc_cursor *copy, const struct inc_directive *directive)
{
    inc_copy_up_to(job, copy, directive->start);
    copy->copied = directive->end;
}

void inc_set_line(struct inc_job *job, const struct inc_cursor *copy, long line)
{
    inc_emit(job, "#line %ld %s\n", line + copy->line_shift, copy->quoted_name);
    job->insertions++;
}

/*
 * A GNU line marker. Its flags say that a file starts (1), is returned to (2), and is a system
 * header (3). Not being standard, it is only for sources that use an extension of its own kind.
 */
void inc_mark_line(struct inc_job *job, const struct inc_cursor *copy, long line, const char *flag)
{
    inc_emit(job, "# %ld %s %s %s\n", line + copy->line_shift, copy->quoted_name, flag,
             copy->is_system ? "3" : "");
    job->insertions++;
}

/* The text's own #line is taken to be in force, even if its branch may be skipped. */
void inc_follow_line(struct inc_job *job, struct inc_cursor *copy,
                     const struct inc_directive *directive)
{
    struct inc_expansion expansion = {
        .job = job, .place = copy->place, .line = directive->line + copy->line_shift};
    const char *operand = inc_expand(&expansion, directive->operand);
    char *rest;
    long line = strtol(operand, &rest, 10);
    if (rest == operand || line < 0 || line > 1 << 30)
        return;
    copy->line_shift = line - directive->next_line;
    const char *open = strchr(rest, '"'), *close = strrchr(rest, '"');
    if (open != close)
        copy->quoted_name = inc_copy(&job->arena, open, close - open + 1);
}
