/* Program binaries, to the app and from it. One that is not an envelope is foreign: a driver's. */
#pragma once

#include "shim/cl/program.h"

/* Says so, once in a process, if the build holds a binary that ties the app to its driver. */
void warn_of_foreign_binary(const struct build *build);
cl_int info_binary_sizes(struct info info, cl_program program);
cl_int info_binaries(struct info info, cl_program program);
