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

/* build.c */
struct build *build_new(cl_context context, cl_device_id device, const char *options);
cl_int build_set_recipe(struct build *build, struct recipe_fields recipe);
/* Has the executor follow the build's recipe. `fields` may add inputs or a native binary. */
cl_int build_run(struct build *build, struct build_fields fields);
/* Adds a packet with the device and the recipe of each build that the executor has. */
void list_builds(struct buffer *packets);
/* Brackets anything that waits for a compiler, which a pause must not. */
void compiler_enter(void);
void compiler_leave(void);

/* binary.c */
/* Says so, once in a process, if the build holds a binary that ties the app to its driver. */
void warn_of_foreign_binary(const struct build *build);
cl_int info_binary_sizes(struct info info, cl_program program);
cl_int info_binaries(struct info info, cl_program program);

/* function.c */
void free_functions(struct build *build);
