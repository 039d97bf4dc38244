/*
 * Limits that a driver reports and does not keep to.
 *
 * - NVIDIA's grants a buffer beyond its largest allocation, and Intel's does with a flag.
 * - NVIDIA's reports 256 as a kernel's work-group size, and AMD's as the device's. Both run 1024.
 *   AMD's reports a kernel's required size, if it has one.
 * - A kernel whose name starts with "heavy" needs too many registers for more than 256.
 */
#include "tests/gpus/gpus.h"

#define LARGEST_ALLOCATION ((cl_ulong)128 << 20)
#define REPORTED_WORK_GROUP ((size_t)256)
#define TRUE_WORK_GROUP ((size_t)1024)
#define UNRESTRICTED_SIZE ((cl_mem_flags)1 << 23)

static cl_icd_dispatch below;

static cl_int device_info(cl_device_id device, cl_device_info param, size_t capacity, void *value,
                          size_t *size)
{
    if (param == CL_DEVICE_MAX_MEM_ALLOC_SIZE)
        return ANSWER(cl_ulong, LARGEST_ALLOCATION);
    if (param == CL_DEVICE_MAX_WORK_GROUP_SIZE)
        return ANSWER(size_t, vendor == AMD ? REPORTED_WORK_GROUP : TRUE_WORK_GROUP);
    return below.clGetDeviceInfo(device, param, capacity, value, size);
}

static cl_int kernel_info(cl_kernel kernel, cl_device_id device, cl_kernel_work_group_info param,
                          size_t capacity, void *value, size_t *size)
{
    cl_int status = below.clGetKernelWorkGroupInfo(kernel, device, param, capacity, value, size);
    if (status || param != CL_KERNEL_WORK_GROUP_SIZE)
        return status;
    size_t local[3] = {0};
    below.clGetKernelWorkGroupInfo(kernel, device, CL_KERNEL_COMPILE_WORK_GROUP_SIZE, sizeof(local),
                                   local, NULL);
    if (vendor == AMD && local[0])
        return ANSWER(size_t, local[0] * local[1] * local[2]);
    return ANSWER(size_t, vendor == INTEL ? TRUE_WORK_GROUP : REPORTED_WORK_GROUP);
}

static cl_mem create_buffer(cl_context context, cl_mem_flags flags, size_t size, void *host,
                            cl_int *status)
{
    bool unrestricted = vendor == NVIDIA || (vendor == INTEL && flags & UNRESTRICTED_SIZE);
    cl_int refusal = vendor != INTEL && flags & UNRESTRICTED_SIZE ? CL_INVALID_VALUE
                     : size > LARGEST_ALLOCATION && !unrestricted ? CL_INVALID_BUFFER_SIZE
                                                                  : CL_SUCCESS;
    if (!refusal)
        return below.clCreateBuffer(context, flags & ~UNRESTRICTED_SIZE, size, host, status);
    if (status)
        *status = refusal;
    return NULL;
}

static bool is_heavy(cl_kernel kernel)
{
    char name[256] = "";
    below.clGetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME, sizeof(name), name, NULL);
    return vendor != INTEL && !strncmp(name, "heavy", strlen("heavy"));
}

static cl_int launch(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions,
                     const size_t *offset, const size_t *size, const size_t *local, cl_uint count,
                     const cl_event *waits, cl_event *event)
{
    size_t items = 1;
    for (cl_uint i = 0; local && dimensions <= 3 && i < dimensions; i++)
        items *= local[i];
    if (items > TRUE_WORK_GROUP)
        return CL_INVALID_WORK_GROUP_SIZE;
    if (items > REPORTED_WORK_GROUP && is_heavy(kernel))
        return CL_OUT_OF_RESOURCES;
    return below.clEnqueueNDRangeKernel(queue, kernel, dimensions, offset, size, local, count,
                                        waits, event);
}

void play_limits(cl_icd_dispatch *table)
{
    below = *table;
    table->clGetDeviceInfo = device_info;
    table->clGetKernelWorkGroupInfo = kernel_info;
    table->clCreateBuffer = create_buffer;
    table->clEnqueueNDRangeKernel = launch;
}
