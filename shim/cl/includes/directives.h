/* Finds the directives of one text. */
#pragma once

#include "shim/cl/includes/arena.h"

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
