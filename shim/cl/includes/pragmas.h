/* Those that depend on files, or bear on which are included. */
#pragma once

#include "shim/cl/includes/copy.h"

void inc_follow_pragma(struct inc_job *job, struct inc_cursor *copy,
                       const struct inc_directive *directive);
/* Looks for _Pragma in the code between two offsets. */
void inc_follow_code(struct inc_job *job, struct inc_cursor *copy, size_t start, long line,
                     size_t end);
