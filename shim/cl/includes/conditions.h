/* The operand of an #if. */
#pragma once

#include "shim/cl/includes/resolve.h"

bool inc_evaluate(const char *expanded, long long *result);
enum inc_truth inc_test(struct inc_job *job, struct inc_place place,
                        const struct inc_directive *directive);
/* The operand with each __has_include answered, or NULL if it has none to answer. */
const char *inc_answer(struct inc_job *job, struct inc_place place, const char *operand);
