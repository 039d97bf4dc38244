/* A tool that reports each clCreateContext, either as a loader's layer or as a preload. */
#include <CL/cl_layer.h>
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

typedef void(CL_CALLBACK *notify_fn)(const char *, const void *, size_t, void *);

static cl_icd_dispatch below, own;

cl_context clCreateContext(const cl_context_properties *properties, cl_uint count,
                           const cl_device_id *devices, notify_fn notify, void *data,
                           cl_int *status)
{
    __typeof__(&clCreateContext) next = below.clCreateContext;
    if (!next)
        next = dlsym(RTLD_NEXT, "clCreateContext");
    puts("the tool saw a context");
    return next(properties, count, devices, notify, data, status);
}

cl_int clGetLayerInfo(cl_layer_info name, size_t capacity, void *value, size_t *size)
{
    cl_layer_api_version version = CL_LAYER_API_VERSION_100;
    if (name != CL_LAYER_API_VERSION || (value && capacity < sizeof(version)))
        return CL_INVALID_VALUE;
    if (value)
        memcpy(value, &version, sizeof(version));
    if (size)
        *size = sizeof(version);
    return CL_SUCCESS;
}

cl_int clInitLayer(cl_uint entries, const cl_icd_dispatch *target, cl_uint *own_entries,
                   const cl_icd_dispatch **dispatch)
{
    below.clCreateContext = target->clCreateContext;
    own.clCreateContext = clCreateContext;
    *own_entries = entries < sizeof(own) / sizeof(void *) ? entries : sizeof(own) / sizeof(void *);
    *dispatch = &own;
    return CL_SUCCESS;
}
