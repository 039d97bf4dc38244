/* What each GPU says that it is: its names, its version and its lock-step width. */
#include <stdio.h>

#include "tests/gpus/gpus.h"

static cl_icd_dispatch below;

static const struct identity {
    const char *platform, *vendor, *device, *extensions;
    cl_uint vendor_id, width;
} identities[] = {
    [NVIDIA] = {"NVIDIA CUDA", "NVIDIA Corporation", "NVIDIA Stub",
                "cl_nv_device_attribute_query cl_nv_compiler_options", 0x10de, 32},
    [AMD] = {"AMD Accelerated Parallel Processing", "Advanced Micro Devices, Inc.", "gfx-stub",
             "cl_amd_device_attribute_query", 0x1002, 64},
    /* The compiler gives each kernel a width of 8, 16 or 32. */
    [INTEL] = {"Intel(R) OpenCL Graphics", "Intel(R) Corporation", "Intel(R) Stub Graphics",
               "cl_intel_device_attribute_query", 0x8086, 16},
};
#define SELF (identities[vendor])

static cl_int platform_info(cl_platform_id platform, cl_platform_info param, size_t capacity,
                            void *value, size_t *size)
{
    if (param == CL_PLATFORM_NAME)
        return ANSWER_TEXT(SELF.platform);
    if (param == CL_PLATFORM_VENDOR)
        return ANSWER_TEXT(SELF.vendor);
    if (param == CL_PLATFORM_VERSION && vendor == AMD)
        return ANSWER_TEXT("OpenCL 2.1 AMD-APP (stub)");
    if (vendor == AMD &&
        (param == CL_PLATFORM_NUMERIC_VERSION || param == CL_PLATFORM_EXTENSIONS_WITH_VERSION))
        return CL_INVALID_VALUE;
    return below.clGetPlatformInfo(platform, param, capacity, value, size);
}

static cl_int extensions(cl_device_id device, size_t capacity, void *value, size_t *size)
{
    char wrapped[4096], all[sizeof(wrapped) + 256];
    if (below.clGetDeviceInfo(device, CL_DEVICE_EXTENSIONS, sizeof(wrapped), wrapped, NULL) ||
        snprintf(all, sizeof(all), "%s %s", SELF.extensions, wrapped) < 0)
        abort();
    return ANSWER_TEXT(all);
}

static bool is_of_opencl_3(cl_device_info param)
{
    return param == CL_DEVICE_NUMERIC_VERSION ||
           (param >= CL_DEVICE_EXTENSIONS_WITH_VERSION &&
            param <= CL_DEVICE_LATEST_CONFORMANCE_VERSION_PASSED);
}

static cl_int rocm_info(cl_device_id device, cl_device_info param, size_t capacity, void *value,
                        size_t *size)
{
    if (is_of_opencl_3(param) || param == CL_DEVICE_MAX_NUM_SUB_GROUPS ||
        param == CL_DEVICE_SUB_GROUP_INDEPENDENT_FORWARD_PROGRESS)
        return CL_INVALID_VALUE;
    switch (param) {
    case CL_DEVICE_VERSION:
        return ANSWER_TEXT("OpenCL 2.0 ");
    case CL_DEVICE_OPENCL_C_VERSION:
        return ANSWER_TEXT("OpenCL C 2.0 ");
    case CL_DEVICE_WAVEFRONT_WIDTH_AMD:
        return ANSWER(cl_uint, SELF.width);
    default:
        return below.clGetDeviceInfo(device, param, capacity, value, size);
    }
}

static cl_int device_info(cl_device_id device, cl_device_info param, size_t capacity, void *value,
                          size_t *size)
{
    switch (param) {
    case CL_DEVICE_NAME:
        return ANSWER_TEXT(SELF.device);
    case CL_DEVICE_VENDOR:
        return ANSWER_TEXT(SELF.vendor);
    case CL_DEVICE_VENDOR_ID:
        return ANSWER(cl_uint, SELF.vendor_id);
    case CL_DEVICE_EXTENSIONS:
        return extensions(device, capacity, value, size);
    default:
        break;
    }
    if (vendor == AMD)
        return rocm_info(device, param, capacity, value, size);
    if (vendor == NVIDIA && param == CL_DEVICE_WARP_SIZE_NV)
        return ANSWER(cl_uint, SELF.width);
    if (vendor == INTEL && param == CL_DEVICE_SUB_GROUP_SIZES_INTEL)
        return answer((size_t[]){8, 16, 32}, sizeof(size_t[3]), capacity, value, size);
    if (param == CL_DEVICE_PREFERRED_WORK_GROUP_SIZE_MULTIPLE)
        return ANSWER(size_t, vendor == INTEL ? 64 : SELF.width);
    return below.clGetDeviceInfo(device, param, capacity, value, size);
}

static cl_int kernel_info(cl_kernel kernel, cl_device_id device, cl_kernel_work_group_info param,
                          size_t capacity, void *value, size_t *size)
{
    cl_int status = below.clGetKernelWorkGroupInfo(kernel, device, param, capacity, value, size);
    if (!status && param == CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE)
        return ANSWER(size_t, SELF.width);
    return status;
}

void play_identity(cl_icd_dispatch *table)
{
    below = *table;
    table->clGetPlatformInfo = platform_info;
    table->clGetDeviceInfo = device_info;
    table->clGetKernelWorkGroupInfo = kernel_info;
}
