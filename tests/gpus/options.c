/* Each vendor's compiler takes its own build options, which the wrapped one would refuse. */
#include "tests/gpus/gpus.h"

static cl_icd_dispatch below;

static const char *const prefixes[] = {
    [NVIDIA] = "-cl-nv-",
    [AMD] = "-Wf,",
    [INTEL] = "-cl-intel-",
};

static cl_int build(cl_program program, cl_uint count, const cl_device_id *devices,
                    const char *options, void(CL_CALLBACK *notify)(cl_program, void *), void *data)
{
    char *rest = strdup(options ? options : "");
    if (!rest)
        return CL_OUT_OF_HOST_MEMORY;
    for (char *own; (own = strstr(rest, prefixes[vendor]));)
        memset(own, ' ', strcspn(own, " "));
    cl_int status = below.clBuildProgram(program, count, devices, rest, notify, data);
    free(rest);
    return status;
}

void play_options(cl_icd_dispatch *table)
{
    below = *table;
    table->clBuildProgram = build;
}
