#include "shim/cl/accessors.h"

#include "shim/cl/build.h"
#include "shim/cl/function.h"
#include "shim/cl/kernel.h"
#include "shim/cl/memory.h"
#include "shim/queue/variables.h"
#include "shim/remote/connection.h"
#include "shim/remote/supervisor.h"

/* The size of its buffer follows. See migrator/compat/accessors.py. */
#define PREFIX "crane_variables_"

bool build_has_accessors(const struct build *build)
{
    return strstr(build_kernel_names(build), PREFIX);
}

/* Drivers count constant tables too. Without -cl-std, only PoCL's language has such variables. */
static bool language_has_variables(const struct build *build)
{
    static const char option[] = "-cl-std=";
    return memmem(build->recipe.data, build->recipe.size, option, strlen(option)) ||
           is_pocl(answers_get(&app.capabilities, CL_PLATFORM_NAME).data);
}

bool accessors_append(struct build *build, struct build_fields *fields)
{
    uint64_t size = answers_number(&build->answers, CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE);
    struct message request = {OP_ADD_ACCESSORS, .add_accessors = {fields->recipe, size}};
    AUTO_BUFFER(recipe);
    if (!size || build_has_accessors(build) || !language_has_variables(build) ||
        !supervisor_consult(&request, &recipe) || !recipe.size)
        return false;
    struct build_fields again = {new_id(), fields->context, fields->device,
                                 .recipe = buffer_bytes(&recipe), .accepted = true};
    /* The app gets the first build's log and figures. */
    __attribute__((cleanup(answers_free))) struct answers answers = {0};
    bool is_built = !build_ask(again, &(struct request){.answers = &answers}) &&
                    answers_put(&build->answers, CL_PROGRAM_KERNEL_NAMES,
                                answers_get(&answers, CL_PROGRAM_KERNEL_NAMES));
    buffer_add_word(&app.released, is_built ? fields->id : again.id);
    if (!is_built)
        return false;
    buffer_free(&build->recipe);
    build->recipe = recipe;
    recipe = (struct buffer){0};
    build->object.id = again.id;
    *fields = again;
    return true;
}

static cl_int attach(struct build *build, const char *name)
{
    struct function *function;
    cl_int status = find_function(build, name, &function);
    if (status)
        return status;
    size_t size = strtoul(name + strlen(PREFIX), NULL, 10);
    cl_mem buffer = own_buffer_new((cl_context)build->object.parent, size, &status);
    return !buffer || variables_add(&build->object, function->record->id, buffer)
               ? status
               : CL_OUT_OF_HOST_MEMORY;
}

cl_int accessors_attach(struct build *build)
{
    AUTO_FREE char *names = strdup(build_kernel_names(build));
    AUTO_BUFFER(shown);
    cl_int status = names ? CL_SUCCESS : CL_OUT_OF_HOST_MEMORY;
    for (char *rest = names, *name; !status && (name = strtok_r(rest, ";", &rest));) {
        if (strncmp(name, PREFIX, strlen(PREFIX)) != 0)
            buffer_printf(&shown, "%s%s", shown.size ? ";" : "", name);
        else if (build->saves_variables)
            status = attach(build, name);
    }
    bool is_hidden = !shown.failed &&
                     answers_put(&build->answers, CL_PROGRAM_KERNEL_NAMES, buffer_bytes(&shown));
    return status || is_hidden ? status : CL_OUT_OF_HOST_MEMORY;
}
