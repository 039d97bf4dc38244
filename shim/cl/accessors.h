/* The kernels that Crane appends to a program, to reach its variables. See variables.h. */
#pragma once

#include "shim/cl/program.h"

/*
 * After a build that has yet to be recorded. If it has variables, builds it again with accessors,
 * changes the fields to match, and returns true. One that does not build so stays as it was.
 */
bool accessors_append(struct build *build, struct build_fields *fields);
bool build_has_accessors(const struct build *build);
/* Once it is recorded: gives each accessor its buffer, and hides it from the app. */
cl_int accessors_attach(struct build *build);
