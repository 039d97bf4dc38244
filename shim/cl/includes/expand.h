/* Macro expansion, under one choice among the candidates of each macro. */
#pragma once

#include "shim/cl/includes/resolve.h"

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
