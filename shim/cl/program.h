/*
 * Programs. All that is done to one for one device makes a new build, which never changes and
 * which carries its whole recipe, so that any other driver can make it again.
 */
#pragma once

#include "shim/cl/context.h"

struct build {
    struct object object; /* it has a record only if the executor has it */
    cl_device_id device;
    cl_build_status status;
    cl_program_binary_type binary_type;
    bool saves_variables;
    char *options; /* as the app gave them */
    struct buffer recipe;
    struct answers answers;
    struct list functions;
    struct buffer binary; /* what the app gets, or gave */
};

struct _cl_program {
    struct object object;
    cl_context context;
    struct device_list devices;
    enum form form;
    struct buffer text, constants;
    /* By device index. `loaded` is what a binary was, before any build. */
    struct build *builds[MAX_DEVICES], *loaded[MAX_DEVICES];
    unsigned kernels;
    bool building;
};

static inline bool build_is_executable(const struct build *build)
{
    return build && build->status == CL_BUILD_SUCCESS &&
           build->binary_type == CL_PROGRAM_BINARY_TYPE_EXECUTABLE;
}

cl_program program_new(cl_context context, const struct device_list *devices, enum form form);
/* That of the first device that has one, or NULL. */
struct build *program_executable(cl_program program);
/* The names of a build's kernels, with semicolons between. */
const char *build_kernel_names(const struct build *build);
cl_uint count_kernel_names(const char *names);
