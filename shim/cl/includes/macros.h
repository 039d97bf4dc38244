/* Every definition that a macro may have, when nobody knows which branches are taken. */
#pragma once

#include "shim/cl/includes/job.h"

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
