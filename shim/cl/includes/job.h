/* The state of one call, and what it knows of macros. See includes.h for the purpose. */
#pragma once

#include "shim/cl/includes/directives.h"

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
