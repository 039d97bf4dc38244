/*
 * What only a launch shows: the work-group size that the driver picks where an app leaves it open,
 * and how far its kernels can count. For other questions a message brings a source of its own,
 * whose parameters are `seen`, any constant buffers, and at most one value.
 */
#include "proxy/executor/core/client.h"
#include "proxy/executor/core/object.h"
#include "proxy/executor/core/state.h"

static const char probe_source[] =
    "kernel void probe(global ulong *seen) {"
    "  for (int i = 0; i < 3; i++)"
    "    if (get_group_id(i) | get_local_id(i))"
    "      return;"
    "  for (int i = 0; i < 3; i++)"
    "    seen[i] = get_local_size(i);"
    "  seen[3] = (ulong)get_global_id(0) + get_global_id(1) + get_global_id(2);"
    "}";

struct probe_job {
    struct job job;
    struct probe_launch_fields range; /* its bytes are not kept */
    struct buffer source, options, constant_sizes;
    struct {
        cl_ulong local[3], value;
    } seen;
};

static cl_int set_parameters(const struct probe_job *job, const struct context *context,
                             cl_kernel kernel, struct buffer *buffers)
{
    struct bytes sizes = buffer_bytes(&job->constant_sizes);
    cl_uint index = 1;
    cl_int status = buffer_reserve(buffers, sizes.size) ? CL_SUCCESS : CL_OUT_OF_HOST_MEMORY;
    for (size_t i = 0; !status && i < word_count(sizes); i++) {
        cl_mem buffer =
            CL(clCreateBuffer, context->handle, CL_MEM_READ_ONLY, word_at(sizes, i), NULL, &status);
        if (status)
            return status;
        buffer_add_word(buffers, (uintptr_t)buffer);
        status = CL(clSetKernelArg, kernel, index++, sizeof(cl_mem), &buffer);
    }
    if (status || !job->range.value_size)
        return status;
    AUTO_FREE void *value = calloc(1, job->range.value_size);
    return value ? CL(clSetKernelArg, kernel, index, job->range.value_size, value)
                 : CL_OUT_OF_HOST_MEMORY;
}

static cl_int launch_probe(struct probe_job *job, const struct context *context, cl_kernel kernel)
{
    cl_int status;
    cl_mem result = CL(clCreateBuffer, context->handle, 0, sizeof(job->seen), NULL, &status);
    if (status)
        return status;
    AUTO_BUFFER(constants);
    status = CL(clSetKernelArg, kernel, 0, sizeof(cl_mem), &result);
    if (!status)
        status = set_parameters(job, context, kernel, &constants);
    if (!status)
        status = CL(clEnqueueNDRangeKernel, context->own_queue, kernel,
                    (cl_uint)job->range.dimensions, job->range.offset, job->range.size,
                    job->range.local[0] ? job->range.local : NULL, 0, NULL, NULL);
    if (!status)
        status = CL(clEnqueueReadBuffer, context->own_queue, result, CL_TRUE, 0, sizeof(job->seen),
                    &job->seen, 0, NULL, NULL);
    for (size_t i = 0; i < constants.size / sizeof(cl_mem); i++)
        CL(clReleaseMemObject, ((cl_mem *)constants.data)[i]);
    CL(clReleaseMemObject, result);
    return status;
}

static void wait_probe(struct job *job)
{
    const struct context *context = (struct context *)job->subject;
    struct probe_job *probe = (struct probe_job *)job;
    const char *source = probe->source.size ? probe->source.data : probe_source;
    if (probe->source.failed || probe->options.failed || probe->constant_sizes.failed) {
        job->status = CL_OUT_OF_HOST_MEMORY;
        return;
    }
    cl_program program =
        CL(clCreateProgramWithSource, context->handle, 1, &source, NULL, &job->status);
    if (job->status)
        return;
    job->status =
        CL(clBuildProgram, program, 1, &context->device->id, probe->options.data, NULL, NULL);
    cl_kernel kernel = job->status ? NULL : CL(clCreateKernel, program, "probe", &job->status);
    if (kernel) {
        job->status = launch_probe(probe, context, kernel);
        CL(clReleaseKernel, kernel);
    }
    CL(clReleaseProgram, program);
}

static void end_probe(struct job *base)
{
    struct probe_job *job = (struct probe_job *)base;
    buffer_free(&job->source);
    buffer_free(&job->options);
    buffer_free(&job->constant_sizes);
    send_reply(base->client, base->tag,
               (struct reply_fields){base->status, job->seen.value, BYTES_OF(job->seen.local)});
}

struct job *run_probe_launch(struct client *client, const struct message *message)
{
    const struct probe_launch_fields *range = &message->probe_launch;
    struct context *context = object_find(client->executor, range->context, KIND_CONTEXT);
    if (!context || range->dimensions - 1 > 2)
        return reply(client, message, context ? CL_INVALID_WORK_DIMENSION : CL_INVALID_CONTEXT);
    struct probe_job *job = job_new(client, message, sizeof(*job), context, wait_probe, end_probe);
    if (!job)
        return NULL;
    job->range = *range;
    buffer_add(&job->constant_sizes, range->constant_sizes);
    buffer_add(&job->source, range->source);
    buffer_printf(&job->source, "%s", "");
    buffer_printf(&job->options, "-cl-kernel-arg-info%s", range->options.size ? " " : "");
    buffer_add(&job->options, range->options);
    buffer_printf(&job->options, "%s", "");
    return &job->job;
}
