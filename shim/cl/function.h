#pragma once

#include "shim/cl/kernel.h"

void free_functions(struct build *build);
cl_int find_function(struct build *build, const char *name, struct function **function);
/* On a device that is narrower than the app's own, whether it must not run. Says so, once. */
bool function_lacks_width(struct function *function);
/* Records a use of the function, unless one with this key is on record. Says whether it did. */
bool note_usage(struct function *function, uint64_t key, struct usage_fields usage);
/* Asks the driver, and records its answer. `implied` is set if the app itself did not ask. */
cl_int ask_sub_group_info(struct function *function, struct sub_group_info_fields query,
                          bool implied, struct buffer *answer);
