/*
 * Commands that are accepted and then fail, while those behind them in the queue succeed. The
 * specification leaves that to the driver, and only the command's own event tells of it.
 *
 * While the file DISCRETE_FAILS exists, it names the kind that fails:
 *
 * - "fingerprint": launches of Crane's kernel;
 * - "baseline": writes to a read-only buffer, which only Crane makes;
 * - "read": reads of a buffer.
 */
#include <stdio.h>

#include "tests/gpus/gpus.h"

static cl_icd_dispatch below;

static bool fails(const char *kind)
{
    const char *path = getenv("DISCRETE_FAILS");
    FILE *file = path ? fopen(path, "re") : NULL;
    if (!file)
        return false;
    char named[32];
    bool same = fgets(named, sizeof(named), file) && !strcmp(named, kind);
    fclose(file);
    return same;
}

static cl_int fail_later(cl_command_queue queue, cl_event *event)
{
    if (!event)
        return CL_SUCCESS;
    cl_context context;
    below.clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof(context), &context, NULL);
    *event = below.clCreateUserEvent(context, NULL);
    return below.clSetUserEventStatus(*event, CL_OUT_OF_RESOURCES);
}

static cl_int launch(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions,
                     const size_t *offset, const size_t *size, const size_t *local, cl_uint count,
                     const cl_event *waits, cl_event *event)
{
    char name[sizeof("fingerprint")] = "";
    below.clGetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME, sizeof(name), name, NULL);
    if (!strcmp(name, "fingerprint") && fails(name))
        return fail_later(queue, event);
    return below.clEnqueueNDRangeKernel(queue, kernel, dimensions, offset, size, local, count,
                                        waits, event);
}

static cl_int write_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset,
                           size_t size, const void *host, cl_uint count, const cl_event *waits,
                           cl_event *event)
{
    cl_mem_flags flags = 0;
    below.clGetMemObjectInfo(buffer, CL_MEM_FLAGS, sizeof(flags), &flags, NULL);
    if (flags & CL_MEM_READ_ONLY && !blocking && fails("baseline"))
        return fail_later(queue, event);
    return below.clEnqueueWriteBuffer(queue, buffer, blocking, offset, size, host, count, waits,
                                      event);
}

static cl_int read_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset,
                          size_t size, void *host, cl_uint count, const cl_event *waits,
                          cl_event *event)
{
    if (!blocking && fails("read"))
        return fail_later(queue, event);
    return below.clEnqueueReadBuffer(queue, buffer, blocking, offset, size, host, count, waits,
                                     event);
}

void play_failures(cl_icd_dispatch *table)
{
    below = *table;
    table->clEnqueueNDRangeKernel = launch;
    table->clEnqueueWriteBuffer = write_buffer;
    table->clEnqueueReadBuffer = read_buffer;
}
