/* Each vendor's compiler takes its own build options, which the wrapped one would refuse. */
#include "tests/gpus/gpus.h"

static cl_icd_dispatch below;

static const char *const prefixes[] = {
    [NVIDIA] = "-cl-nv-",
    [AMD] = "-Wf,",
    [INTEL] = "-cl-intel-",
};

/* The options for the wrapped compiler, or NULL if one is another vendor's. */
static char *translate(const char *options)
{
    char *rest = strdup(options ? options : "");
    if (!rest)
        abort();
    for (char *own; (own = strstr(rest, prefixes[vendor]));)
        memset(own, ' ', strcspn(own, " "));
    for (size_t i = 0; i < sizeof(prefixes) / sizeof(*prefixes); i++) {
        if (strstr(rest, prefixes[i])) {
            free(rest);
            return NULL;
        }
    }
    return rest;
}

static cl_int build(cl_program program, cl_uint count, const cl_device_id *devices,
                    const char *options, void(CL_CALLBACK *notify)(cl_program, void *), void *data)
{
    char *rest = translate(options);
    cl_int status = rest ? below.clBuildProgram(program, count, devices, rest, notify, data)
                         : CL_INVALID_BUILD_OPTIONS;
    free(rest);
    return status;
}

static cl_int compile(cl_program program, cl_uint count, const cl_device_id *devices,
                      const char *options, cl_uint header_count, const cl_program *headers,
                      const char **names, void(CL_CALLBACK *notify)(cl_program, void *), void *data)
{
    char *rest = translate(options);
    cl_int status = rest ? below.clCompileProgram(program, count, devices, rest, header_count,
                                                  headers, names, notify, data)
                         : CL_INVALID_COMPILER_OPTIONS;
    free(rest);
    return status;
}

void play_options(cl_icd_dispatch *table)
{
    below = *table;
    table->clBuildProgram = build;
    table->clCompileProgram = compile;
}
