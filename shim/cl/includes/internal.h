/* What the files of this folder share. See includes.h for the purpose. */
#ifndef CRANE_SHIM_INCLUDES_INTERNAL_H
#define CRANE_SHIM_INCLUDES_INTERNAL_H

#include <setjmp.h>
#include <sys/types.h>

#include "shim/cl/includes/includes.h"

/* arena.c: memory is freed an arena at a time, so any failure can jump straight out. */

struct inc_arena {
    struct inc_block *blocks;
    size_t total;
    jmp_buf *failure;
};

/* NUL-terminated from the first append on. */
struct inc_text {
    char *data;
    size_t length, capacity;
};

_Noreturn void inc_fail(struct inc_arena *arena);
void inc_free_all(struct inc_arena *arena);
void *inc_alloc(struct inc_arena *arena, size_t size); /* zeroed, never NULL */
char *inc_copy(struct inc_arena *arena, const char *bytes, size_t length);
void inc_append(struct inc_arena *arena, struct inc_text *text, const char *bytes, size_t length);
void inc_printf(struct inc_arena *arena, struct inc_text *text, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
const char *inc_quote(struct inc_arena *arena, const char *string);

/* directives.c: finds the directives of one text. */

enum inc_kind {
    INC_OTHER,
    INC_IF,   /* #ifdef and #ifndef too */
    INC_ELSE, /* #elif too */
    INC_ENDIF,
    INC_DEFINE,
    INC_UNDEF,
    INC_INCLUDE, /* #include_next and #import too */
    INC_EMBED,
    INC_LINE,
    INC_PRAGMA,
    INC_ONCE,
};

struct inc_directive {
    struct inc_directive *next;
    enum inc_kind kind;
    const char *keyword;
    const char *operand; /* without comments and line splices */
    size_t start, end;   /* of the whole logical line, with its newline */
    long line, next_line;

    /* For an #include: where it led before, and whether that ever changed. */
    const char *last_path;
    bool varies;

    bool doubted; /* for a conditional: inc_assume_undefined() has seen it */
};

struct inc_file {
    const char *text;
    size_t length;
    struct inc_directive *directives;
    const char *defect; /* why the text cannot be pasted into another, or NULL */
    bool needs_files;
    bool needs_markers; /* can tell whether it is a file of its own */
    bool has_pragma_operator;

    /* The three directives of an include guard around the whole text, or NULL. */
    const struct inc_directive *guard_if, *guard_define, *guard_endif;
    bool may_be_once; /* has a #pragma once */
    bool is_once;     /* and it is unconditional, and ahead of every #include */
    bool once_varies; /* it comes from a macro, which does not give it in every copy */

    /* The rest is for headers only. */
    struct inc_file *next;
    unsigned number;
    const struct embedded_header *embedded;
    dev_t device;
    ino_t inode;
    const char *bytes; /* as they were read, for #embed */
    size_t size;
    bool imported;
    const struct inc_scope *included_in;
    const struct inc_scope *once_in; /* surely marked as read once while this is open */
    unsigned copies_open;
    size_t recursion_start; /* where its outermost copy starts in the result */
    bool overran;           /* its recursion came to more than INCLUDES_MAX_RECURSION */
};

struct inc_file *inc_scan(struct inc_arena *arena, const char *text, size_t length);
/* The logical line of code at `start`, as the operand of a directive with no keyword. */
struct inc_directive inc_read_code(struct inc_arena *arena, struct inc_file *file, size_t start,
                                   long line);
size_t inc_word_length(const char *text);
/* What follows `word` and any blanks, or NULL if `text` starts with something else. */
const char *inc_after_word(const char *text, const char *word);
const char *inc_skip_blanks(const char *text);
/* The macro's name if the directive is "#ifndef NAME" or "#if !defined(NAME)", or else NULL. */
const char *inc_tests_undefined(const struct inc_directive *directive);

/* macros.c: every definition that a macro may have, when nobody knows which branches are taken. */

/* One branch of a conditional. If the current line is compiled, so was every open scope. */
struct inc_scope {
    struct inc_scope *parent;
    enum {
        INC_OPEN,
        INC_RULED_OUT, /* the current line is in a later branch of the same conditional */
        INC_CLOSED,
    } state;
    struct inc_scope *earlier_branch;
    struct inc_directive *test;
    bool dead;     /* no compiler takes it */
    bool certain;  /* every compiler that gets to the conditional takes it */
    bool settled;  /* no later branch is taken */
    bool all_dead; /* this branch and the earlier ones */
    bool repeat;   /* a guarded header, which is skipped only if it was compiled before */
    size_t insertions_before;
};

struct inc_definition {
    const struct inc_definition *previous;
    const struct inc_scope *scope;
    unsigned site;        /* counts #define and #undef lines from 1; 0 is the state before them */
    const char *text;     /* all that follows the name; NULL if undefined */
    bool initial;         /* whatever the compiler starts with, which nobody here knows */
    const char *unquoted; /* for a -D option, the text as drivers that strip quotes see it */
};

struct inc_macro {
    struct inc_macro *next;
    const char *name;
    const struct inc_definition *latest; /* NULL if never mentioned */
    const struct inc_scope *defined_in;  /* surely defined while this is open */
    const struct inc_directive *owner;   /* the one line that ever sets it, if there is just one */
    bool tracked;    /* an #include depends on it, so the result notes the site in force */
    bool is_version; /* the compiler's own, whose possible values serve as its sites */
    bool is_option;  /* a -D or a -U sets it */
    bool assumed;    /* see inc_assume_undefined() */
    unsigned visited;
    struct inc_pushed *pushed; /* by #pragma push_macro */
    bool pushes_unknown;       /* any of those may be on top */
};

#define INC_MACRO_BUCKETS 4096
#define INC_SITE_PREFIX "__crane_site_"
#define INC_ONCE_PREFIX "__crane_once_"

/* The state of one call. */
struct inc_job {
    jmp_buf failure;
    struct inc_arena arena;
    struct inc_arena scratch; /* for expansions, and emptied at each line */

    const struct embedded_header *embedded;
    size_t embedded_count;
    struct inc_folder {
        struct inc_folder *next;
        const char *path;
        enum {
            INC_QUOTED_ONLY,
            INC_USER,
            INC_SYSTEM,
            INC_AFTER,
            INC_WORKING
        } rank;
        dev_t device;
        ino_t inode;
    } *folders;
    struct inc_text forced; /* an #include for each -include */
    struct inc_file *headers;

    struct inc_macro *macros[INC_MACRO_BUCKETS];
    unsigned sites;
    unsigned visits;
    bool wraps_pragma, wraps_has; /* some macro mentions _Pragma, or __has_include or its like */
    struct inc_text assumptions;  /* a condition that holds if they all do */

    /* What a pass learns about text that it has already copied calls for another pass. */
    bool again;
    bool abandoned;  /* and the rest of this one is not worth making */
    bool evaluating; /* conditions are worked out, as far as the source alone decides them */
    bool guessing;   /* and so are the rest, on the assumptions of inc_is_assumed() */
    bool markers;    /* headers are entered and left by line markers */
    bool assuming;   /* this copy of the source is for compilers that meet the assumptions */

    struct inc_scope root, *scope;
    unsigned depth;
    struct inc_text out;
    size_t insertions;
};

enum inc_truth {
    INC_FALSE,
    INC_TRUE,
    INC_UNKNOWN
};

bool inc_is_open(const struct inc_scope *scope);
struct inc_scope *inc_open_scope(struct inc_job *job);
void inc_next_branch(struct inc_job *job);
void inc_decide_branch(struct inc_job *job, enum inc_truth truth);
void inc_close_scope(struct inc_job *job);

/* Both take the name from the start of `text`. */
struct inc_macro *inc_macro(struct inc_job *job, const char *text);
struct inc_definition *inc_define(struct inc_job *job, const char *text, bool defined,
                                  const struct inc_directive *directive);
void inc_push_macro(struct inc_job *job, struct inc_macro *macro);
void inc_pop_macro(struct inc_job *job, struct inc_macro *macro);
void inc_reset_macros(struct inc_job *job);
/* Whether any of the words, which end with NULL, is in `text` or in a macro that it leads to. */
bool inc_leads_to(struct inc_job *job, const char *text, const char *const *words);
void inc_assume_undefined(struct inc_job *job);
bool inc_is_assumed(struct inc_job *job, struct inc_macro *macro);
/* The definitions that may be in force, newest first. The last is followed by NULL. */
const struct inc_definition *inc_first_candidate(const struct inc_macro *macro);
const struct inc_definition *inc_next_candidate(const struct inc_definition *definition);

/* options.c: takes in folders, macros and -include, and returns the options for the driver. */

const char *inc_read_options(struct inc_job *job, const char *options);

/* resolve.c: from the operand of an #include to headers. */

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

/* expand.c: macro expansion, under one choice among the candidates of each macro. */

struct inc_choice {
    struct inc_choice *previous;
    struct inc_macro *macro;
    const struct inc_definition *definition;
};

struct inc_expansion {
    struct inc_job *job;
    struct inc_place place;
    long line; /* or 0 to leave __LINE__ */
    bool strip_quotes;
    bool is_condition;
    const char *const *only; /* if set, only macros that lead to one of these words are expanded */
    bool answered;           /* a __has_include was replaced */
    struct inc_choice *choices; /* grows when a macro with several candidates is first met */
    unsigned depth, meanings;
};

extern const char *const inc_has_words[];

const char *inc_expand(struct inc_expansion *expansion, const char *text);
bool inc_next_choices(struct inc_expansion *expansion);
/* A condition that holds when the compiler arrives with the chosen definitions in force. */
const char *inc_test_choices(struct inc_expansion *expansion);
/* Turns on job->evaluating, unless it is on already. */
bool inc_start_evaluating(struct inc_job *job);

/* conditions.c: the operand of an #if. */

bool inc_evaluate(const char *expanded, long long *result);
enum inc_truth inc_test(struct inc_job *job, struct inc_place place,
                        const struct inc_directive *directive);
/* The operand with each __has_include answered, or NULL if it has none to answer. */
const char *inc_answer(struct inc_job *job, struct inc_place place, const char *operand);

/* embed.c: writes what an #embed stands for to job->out. */

void inc_embed(struct inc_job *job, const struct inc_target *target);

/* copy.c: one pass over one file, which the result follows line by line. */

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

/* pragmas.c: those that depend on files, or bear on which are included. */

void inc_follow_pragma(struct inc_job *job, struct inc_cursor *copy,
                       const struct inc_directive *directive);
/* Looks for _Pragma in the code between two offsets. */
void inc_follow_code(struct inc_job *job, struct inc_cursor *copy, size_t start, long line,
                     size_t end);

/* flatten.c: appends the source, with its headers, to job->out. */

void inc_flatten(struct inc_job *job, struct inc_file *source);

#endif
