/* The pragmas that depend on files, or bear on which are included, as #pragma or as _Pragma. */
#include <string.h>

#include "shim/cl/includes/arena.h"
#include "shim/cl/includes/copy.h"
#include "shim/cl/includes/directives.h"
#include "shim/cl/includes/expand.h"
#include "shim/cl/includes/macros.h"
#include "shim/cl/includes/pragmas.h"
#include "shim/cl/includes/resolve.h"

static const char *const operator_words[] = {"_Pragma", NULL};
static const char *const pragma_words[] = {"once", "push_macro", "pop_macro", "system_header",
                                           NULL};

/* What follows "GCC NAME" or "clang NAME", or NULL. */
static const char *after_gnu(const char *text, const char *name)
{
    text = inc_after_word(text, "GCC") ?: inc_after_word(text, "clang");
    return text ? inc_after_word(text, name) : NULL;
}

static void mark_once(struct inc_job *job, struct inc_cursor *copy)
{
    struct inc_file *file = copy->place.file;
    inc_emit(job, "#define " INC_ONCE_PREFIX "%u\n", file->number);
    file->once_in = job->scope;
    copy->is_once |= job->scope == copy->outer && !copy->has_included;
    file->is_once |= copy->is_once && !file->once_varies;
    job->again |= !file->may_be_once;
    file->may_be_once = true;
}

static void push_or_pop(struct inc_job *job, const char *text, const char *pragma)
{
    const char *quote = strchr(text, '"');
    if (!quote)
        return;
    struct inc_macro *macro = inc_macro(job, quote + 1);
    if (!strcmp(pragma, "push_macro"))
        inc_push_macro(job, macro);
    else
        inc_pop_macro(job, macro);
    if (macro->tracked)
        inc_emit(job, "#pragma %s(\"" INC_SITE_PREFIX "%s\")\n", pragma, macro->name);
}

/* Writes what must go before the pragma. Returns true if a main file may not have the pragma. */
static bool obey(struct inc_job *job, struct inc_cursor *copy, const char *text)
{
    if (inc_after_word(text, "push_macro")) {
        push_or_pop(job, text, "push_macro");
    } else if (inc_after_word(text, "pop_macro")) {
        push_or_pop(job, text, "pop_macro");
    } else if (job->depth && inc_after_word(text, "once")) {
        mark_once(job, copy);
        return true;
    } else if (job->depth && after_gnu(text, "system_header")) {
        job->again |= !job->markers;
        job->markers = copy->is_system = true;
        return true;
    }
    return false;
}

void inc_follow_pragma(struct inc_job *job, struct inc_cursor *copy,
                       const struct inc_directive *directive)
{
    inc_copy_up_to(job, copy, directive->start);
    size_t length = job->out.length;
    const char *dependency = after_gnu(directive->operand, "dependency");
    if (dependency ? !!inc_find(job, copy->place, dependency, false).file
                   : obey(job, copy, directive->operand)) {
        inc_cut(job, copy, directive);
        if (copy->is_system)
            inc_mark_line(job, copy, directive->next_line, "");
        else
            inc_set_line(job, copy, directive->next_line);
    } else if (job->out.length != length) {
        inc_set_line(job, copy, directive->line);
    }
}

/* Advances to the next _Pragma("..."), and returns what the string says, or NULL at the end. */
static const char *next_operand(struct inc_job *job, const char **code)
{
    struct inc_text operand = {0};
    for (const char *at = *code; *at;) {
        const char *open = inc_after_word(at, "_Pragma");
        bool wanted = open && *open == '(' && *inc_skip_blanks(open + 1) == '"';
        if (wanted)
            at = inc_skip_blanks(open + 1);
        if (*at != '"' && *at != '\'') {
            at += inc_word_length(at) ?: 1;
            continue;
        }
        char quote = *at++;
        for (; *at && *at != quote; at++) {
            at += *at == '\\' && at[1];
            if (wanted)
                inc_append(&job->scratch, &operand, at, 1);
        }
        at += *at != '\0';
        if (operand.length) {
            *code = at;
            return inc_skip_blanks(operand.data);
        }
    }
    return NULL;
}

/* The line stays as it is, after the directives that stand for its pragmas. */
static void follow_operators(struct inc_job *job, struct inc_cursor *copy,
                             const struct inc_directive *line)
{
    inc_copy_up_to(job, copy, line->start);
    bool warns = false;
    struct inc_expansion expansion = {.job = job, .place = copy->place, .only = operator_words};
    do {
        const char *code = inc_expand(&expansion, line->operand);
        if (expansion.choices) {
            inc_emit(job, "#if %s\n", inc_test_choices(&expansion));
            inc_open_scope(job);
        }
        for (const char *operand; (operand = next_operand(job, &code));)
            warns |= obey(job, copy, operand);
        if (expansion.choices) {
            inc_emit(job, "#endif\n");
            inc_close_scope(job);
        }
    } while (inc_next_choices(&expansion));

    if (!warns) {
        inc_set_line(job, copy, line->line);
        return;
    }
    /* A system header draws no warnings, so -Werror lets the line pass. */
    struct inc_cursor quiet = *copy;
    quiet.is_system = true;
    inc_mark_line(job, &quiet, line->line, "");
    inc_copy_up_to(job, copy, line->end);
    inc_emit(job, "\n\n");
    inc_mark_line(job, copy, line->next_line, "");
}

void inc_follow_code(struct inc_job *job, struct inc_cursor *copy, size_t start, long line,
                     size_t end)
{
    struct inc_file *file = copy->place.file;
    if (job->scope->dead || !(job->wraps_pragma || file->has_pragma_operator))
        return;
    while (start < end) {
        inc_free_all(&job->scratch);
        struct inc_directive code = inc_read_code(&job->scratch, file, start, line);
        if (inc_leads_to(job, code.operand, operator_words) &&
            inc_leads_to(job, code.operand, pragma_words))
            follow_operators(job, copy, &code);
        start = code.end;
        line = code.next_line;
    }
}
