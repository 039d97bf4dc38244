/*
 * Copies the source, with headers in place of their #include lines.
 *
 * Where a macro names the header and has several candidate definitions, each of them is made to
 * note its site in a macro of ours, and the #include becomes a chain of #if on those notes.
 *
 * Most sources need no condition worked out. One whose headers include themselves does, and gets
 * every copy that some compiler could reach.
 */
#include <string.h>

#include "shim/cl/includes/arena.h"
#include "shim/cl/includes/conditions.h"
#include "shim/cl/includes/copy.h"
#include "shim/cl/includes/directives.h"
#include "shim/cl/includes/embed.h"
#include "shim/cl/includes/expand.h"
#include "shim/cl/includes/flatten.h"
#include "shim/cl/includes/macros.h"
#include "shim/cl/includes/pragmas.h"
#include "shim/cl/includes/resolve.h"

/* This many copies of a header within itself are made with no questions asked. */
#define FEW_COPIES 3

#define READ_PREFIX "__crane_read_"

static void copy_file(struct inc_job *job, struct inc_place place, bool guard_is_trusted,
                      bool is_system);

/* Ends a one-line stand-in for a directive, so that the lines after it keep their numbers. */
static void pad(struct inc_job *job, const struct inc_directive *directive)
{
    long line = directive->line;
    do
        inc_emit(job, "\n");
    while (++line < directive->next_line);
}

/* A guard says that its header was read only if nothing else ever sets the macro. */
static bool has_trusted_guard(struct inc_job *job, const struct inc_file *file)
{
    if (!file->guard_define)
        return false;
    const struct inc_macro *guard = inc_macro(job, file->guard_define->operand);
    return !guard->latest || guard->owner == file->guard_define;
}

static bool may_nest(struct inc_job *job, struct inc_file *file)
{
    if (job->out.length > INCLUDES_MAX_SOURCE / 4 && inc_start_evaluating(job))
        return false;
    if (file->copies_open >= FEW_COPIES) {
        if (inc_start_evaluating(job) || (job->assumptions.length && !job->assuming))
            return false;
        file->overran |= job->out.length - file->recursion_start > INCLUDES_MAX_RECURSION;
    }
    if (job->depth < INCLUDES_MAX_DEPTH && (file->copies_open < FEW_COPIES || !file->overran))
        return true;
    if (job->assuming)
        inc_assume_undefined(job);
    return false;
}

/* #import reads a header only if nothing has before, and after it nothing does again. */
static void mark_imported(struct inc_job *job, struct inc_file *file)
{
    job->again |= !file->imported;
    file->imported = file->may_be_once = true;
    inc_emit(job, "#ifdef " READ_PREFIX "%u\n#define " INC_ONCE_PREFIX "%u\n#endif\n", file->number,
             file->number);
}

static void paste_header(struct inc_job *job, const struct inc_cursor *from,
                         const struct inc_directive *directive, struct inc_place place)
{
    struct inc_file *file = place.file;
    if (file->defect) {
        /* Pasted in, it would swallow what follows, even from within a skipped group. */
        inc_emit(job, "#line 1 %s\n#error %s\n", inc_quote(&job->arena, place.path), file->defect);
        return;
    }
    bool guarded = has_trusted_guard(job, file);
    bool read_once = guarded || file->is_once;
    bool import = !strcmp(directive->keyword, "import");
    if (import)
        mark_imported(job, file);
    if (((read_once || import) && inc_is_open(file->included_in)) || inc_is_open(file->once_in))
        return;
    if (!may_nest(job, file)) {
        inc_set_line(job, from, directive->line);
        inc_emit(job, "#error #include nested too deeply for Crane: see its limits\n");
        return;
    }

    /*
     * What a repeated header includes is there afterwards, from this copy or an earlier one.
     * Without that rule, headers that share headers would multiply at each level.
     */
    bool may_be_skipped = file->included_in && (guarded || file->may_be_once);
    file->included_in = job->scope;
    while (file->included_in->repeat)
        file->included_in = file->included_in->parent;

    if (import)
        file->once_in = job->scope;
    if (!file->copies_open++)
        file->recursion_start = job->out.length;
    job->depth++;
    if (may_be_skipped)
        inc_open_scope(job)->repeat = read_once;
    bool has_once_test = file->may_be_once;
    if (has_once_test)
        inc_emit(job, "#ifndef " INC_ONCE_PREFIX "%u\n", file->number);
    if (file->imported)
        inc_emit(job, "#define %s%u\n", import ? INC_ONCE_PREFIX : READ_PREFIX, file->number);

    if (job->markers)
        inc_set_line(job, from, directive->line);
    copy_file(job, place, guarded, from->is_system);
    /* One newline ends the last line, and one is for a backslash at its end to swallow. */
    inc_emit(job, "\n\n");
    if (job->markers)
        inc_mark_line(job, from, directive->line, "2");

    if (has_once_test)
        inc_emit(job, "#endif\n");
    if (may_be_skipped)
        inc_close_scope(job);
    file->copies_open--;
    job->depth--;
}

static void paste_or_keep(struct inc_job *job, const struct inc_cursor *copy,
                          const struct inc_directive *directive, const struct inc_target *target)
{
    if (target && directive->kind == INC_INCLUDE) {
        paste_header(job, copy, directive, target->place);
        return;
    }
    inc_set_line(job, copy, directive->line);
    if (target)
        inc_embed(job, target);
    else
        inc_emit(job, "#%s %s\n", directive->keyword, directive->operand);
}

static void include(struct inc_job *job, struct inc_cursor *copy, struct inc_directive *directive)
{
    if (job->abandoned)
        return;
    copy->has_included = true;
    const struct inc_target *target =
        inc_resolve(job, copy->place, directive->line + copy->line_shift, directive);
    bool certain = target && !target->condition.length;
    const char *path = certain ? target->place.path : "";
    directive->varies |= directive->last_path && strcmp(directive->last_path, path) != 0;
    directive->last_path = path;
    if (!target)
        return;

    inc_cut(job, copy, directive);
    if (certain) {
        /* The rule for repeated headers fails if an earlier copy included something else here. */
        bool isolate = directive->varies && job->scope->repeat;
        if (isolate)
            inc_open_scope(job);
        paste_or_keep(job, copy, directive, target);
        if (isolate)
            inc_close_scope(job);
    } else {
        inc_open_scope(job);
        for (const char *keyword = "if"; target; target = target->next, keyword = "elif") {
            inc_emit(job, "#%s %s\n", keyword, target->condition.data);
            paste_or_keep(job, copy, directive, target);
            inc_next_branch(job);
        }
        inc_emit(job, "#else\n");
        paste_or_keep(job, copy, directive, NULL);
        inc_emit(job, "#endif\n");
        inc_close_scope(job);
    }
    inc_set_line(job, copy, directive->next_line);
}

static void define(struct inc_job *job, struct inc_cursor *copy,
                   const struct inc_directive *directive)
{
    const struct inc_definition *definition =
        inc_define(job, directive->operand, directive->kind == INC_DEFINE, directive);
    const struct inc_macro *macro = inc_macro(job, directive->operand);
    if (!macro->tracked)
        return;
    inc_copy_up_to(job, copy, directive->start);
    inc_emit(job, "#undef " INC_SITE_PREFIX "%s\n", macro->name);
    inc_emit(job, "#define " INC_SITE_PREFIX "%s %u\n", macro->name, definition->site);
    inc_set_line(job, copy, directive->line);
}

static void start_branch(struct inc_job *job, struct inc_cursor *copy,
                         struct inc_directive *directive)
{
    const struct inc_scope *earlier = job->scope->earlier_branch;
    enum inc_truth truth = INC_FALSE;
    if (!job->scope->dead && !(earlier && earlier->settled)) {
        bool is_expression =
            !strcmp(directive->keyword, "if") || !strcmp(directive->keyword, "elif");
        const char *answer =
            is_expression ? inc_answer(job, copy->place, directive->operand) : NULL;
        if (answer) {
            inc_cut(job, copy, directive);
            inc_emit(job, "#%s %s", directive->keyword, answer);
            pad(job, directive);
        }
        truth = inc_test(job, copy->place, directive);
    }
    job->scope->test = directive;
    inc_decide_branch(job, truth);
}

static void end_branch(struct inc_job *job, struct inc_cursor *copy,
                       struct inc_directive *directive)
{
    if (job->scope == copy->outer)
        return; /* a stray one, for the compiler to report */
    bool lines_were_added = job->insertions != job->scope->insertions_before;
    if (directive->kind == INC_ELSE) {
        inc_next_branch(job);
        start_branch(job, copy, directive);
    } else {
        inc_close_scope(job);
    }

    /* A compiler that skips a group counts the lines added to it, but not their #line. */
    if (lines_were_added && directive->end < copy->place.file->length) {
        inc_copy_up_to(job, copy, directive->end);
        inc_set_line(job, copy, directive->next_line);
    }
}

static void follow(struct inc_job *job, struct inc_cursor *copy, struct inc_directive *directive)
{
    inc_free_all(&job->scratch);
    if (directive->kind == INC_IF) {
        inc_open_scope(job);
        start_branch(job, copy, directive);
    } else if (directive->kind == INC_ELSE || directive->kind == INC_ENDIF) {
        end_branch(job, copy, directive);
    } else if (job->scope->dead) {
        return;
    } else if (directive->kind == INC_DEFINE || directive->kind == INC_UNDEF) {
        define(job, copy, directive);
    } else if (directive->kind == INC_INCLUDE || directive->kind == INC_EMBED) {
        include(job, copy, directive);
    } else if (directive->kind == INC_LINE) {
        inc_follow_line(job, copy, directive);
    } else if (directive->kind == INC_PRAGMA || directive->kind == INC_ONCE) {
        inc_follow_pragma(job, copy, directive);
    }
}

static void copy_file(struct inc_job *job, struct inc_place place, bool guard_is_trusted,
                      bool is_system)
{
    struct inc_file *file = place.file;
    struct inc_cursor copy = {.place = place,
                              .outer = job->scope,
                              .is_system = is_system,
                              .quoted_name = inc_quote(&job->arena, place.path)};
    job->again |= file->needs_markers && !job->markers;
    job->markers |= file->needs_markers;
    if (job->markers && job->depth)
        inc_mark_line(job, &copy, 1, "1");
    else
        inc_set_line(job, &copy, 1);

    size_t code = 0;
    long line = 1;
    for (struct inc_directive *directive = file->directives; directive;
         directive = directive->next) {
        inc_follow_code(job, &copy, code, line, directive->start);
        /* paste_header() has already opened the scope that such a guard calls for, if any. */
        if (!guard_is_trusted || (directive != file->guard_if && directive != file->guard_endif))
            follow(job, &copy, directive);
        code = directive->end;
        line = directive->next_line;
    }
    inc_follow_code(job, &copy, code, line, file->length);
    inc_copy_up_to(job, &copy, file->length);

    if (job->depth && file->is_once && !copy.is_once && !job->abandoned) {
        file->is_once = false;
        file->once_varies = job->again = true;
    }
}

void inc_flatten(struct inc_job *job, struct inc_file *source)
{
    for (struct inc_file *header = job->headers; header; header = header->next) {
        header->included_in = header->once_in = NULL;
        header->overran = false;
    }
    if (job->forced.length) {
        struct inc_file *forced = inc_scan(&job->arena, job->forced.data, job->forced.length);
        copy_file(job, (struct inc_place){.file = forced, .path = "<command line>"}, false, false);
    }
    copy_file(job, (struct inc_place){.file = source, .path = "<source>"}, false, false);
}
