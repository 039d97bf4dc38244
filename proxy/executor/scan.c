/* Fingerprints of memory, computed on the device, so that only they cross the bus. */
#include <stdio.h>

#include "fingerprint.cl.h"
#include "proxy/executor/slice.h"

/* An image is scanned as packed pixels, this many chunks at a time. */
#define STAGED_CHUNKS 128
#define GPU_LANES 32

struct scanner {
    cl_program program;
    cl_kernel kernel;
    size_t lanes;
    /* Only the context's own queue uses these, and it runs in order. */
    cl_mem key, chunks, results, staging;
};

void scanner_free(struct scanner *scanner)
{
    if (!scanner)
        return;
    cl_mem buffers[] = {scanner->key, scanner->chunks, scanner->results, scanner->staging};
    for (size_t i = 0; i < ARRAY_SIZE(buffers); i++) {
        if (buffers[i])
            CL(clReleaseMemObject, buffers[i]);
    }
    if (scanner->kernel)
        CL(clReleaseKernel, scanner->kernel);
    if (scanner->program)
        CL(clReleaseProgram, scanner->program);
    free(scanner);
}

static cl_int enqueue_scan(const struct scanner *scanner, cl_command_queue queue, cl_mem data,
                           cl_ulong size, struct bytes chunks, void *results)
{
    const struct bytes arguments[] = {
        {&data, sizeof(cl_mem)},
        BYTES_OF(size),
        {&scanner->chunks, sizeof(cl_mem)},
        {&scanner->key, sizeof(cl_mem)},
        {&scanner->results, sizeof(cl_mem)},
    };
    size_t count = word_count(chunks), items = count * scanner->lanes;
    cl_int status = CL(clEnqueueWriteBuffer, queue, scanner->chunks, CL_FALSE, 0, chunks.size,
                       chunks.data, 0, NULL, NULL);
    for (cl_uint i = 0; i < ARRAY_SIZE(arguments) && !status; i++)
        status = CL(clSetKernelArg, scanner->kernel, i, arguments[i].size, arguments[i].data);
    if (!status)
        status = CL(clEnqueueNDRangeKernel, queue, scanner->kernel, 1, NULL, &items,
                    &scanner->lanes, 0, NULL, NULL);
    if (!status)
        status = CL(clEnqueueReadBuffer, queue, scanner->results, CL_FALSE, 0,
                    count * FINGERPRINT_SIZE, results, 0, NULL, NULL);
    return status;
}

static cl_int stage_chunk(struct slice *slice, cl_mem staging, uint64_t chunk, size_t *staged)
{
    const struct memory *image = slice->memory;
    size_t offset = chunk * CHUNK_SIZE, end = MIN(offset + CHUNK_SIZE, image->size);
    cl_int status = CL_SUCCESS;
    while (offset < end && !status) {
        size_t origin[3], region[3], size = image_box(image, offset, end - offset, origin, region);
        status = CL(clEnqueueCopyImageToBuffer, slice->queue, image->handle, staging, origin,
                    region, *staged, 0, NULL, NULL);
        offset += size;
        *staged += size;
    }
    return status;
}

static cl_int scan_image(struct slice *slice, struct scanner *scanner, struct bytes chunks)
{
    cl_int status = CL_SUCCESS;
    if (!scanner->staging)
        scanner->staging = CL(clCreateBuffer, slice->memory->context->handle, CL_MEM_READ_WRITE,
                              STAGED_CHUNKS * CHUNK_SIZE, NULL, &status);
    for (uint64_t i = 0; i < STAGED_CHUNKS; i++)
        buffer_add_word(&slice->input, i);
    if (slice->input.failed)
        return CL_OUT_OF_HOST_MEMORY;
    for (size_t first = 0; first < word_count(chunks) && !status; first += STAGED_CHUNKS) {
        size_t count = MIN(word_count(chunks) - first, STAGED_CHUNKS), staged = 0;
        for (size_t i = 0; i < count && !status; i++)
            status = stage_chunk(slice, scanner->staging, word_at(chunks, first + i), &staged);
        if (!status)
            status = enqueue_scan(scanner, slice->queue, scanner->staging, staged,
                                  (struct bytes){slice->input.data, count * sizeof(uint64_t)},
                                  slice->result.data + first * FINGERPRINT_SIZE);
    }
    return status;
}

/* Chunks ascend, so that an allocation's short last chunk is also the last one staged. */
static cl_int scan(struct slice *slice, struct bytes chunks)
{
    const struct memory *memory = slice->memory;
    struct scanner *scanner = memory->context->scanner;
    size_t count = word_count(chunks);
    if (!scanner || !count || count > MAX_SCAN_CHUNKS)
        return CL_INVALID_OPERATION;
    for (size_t i = 0; i < count; i++) {
        if (word_at(chunks, i) > (memory->size - 1) / CHUNK_SIZE ||
            (i && word_at(chunks, i) <= word_at(chunks, i - 1)))
            return CL_INVALID_VALUE;
    }
    if (!buffer_reserve(&slice->result, count * FINGERPRINT_SIZE))
        return CL_OUT_OF_HOST_MEMORY;
    slice->result.size = count * FINGERPRINT_SIZE;
    if (memory->type != CL_MEM_OBJECT_BUFFER)
        return scan_image(slice, scanner, chunks);
    buffer_add(&slice->input, chunks);
    if (slice->input.failed)
        return CL_OUT_OF_HOST_MEMORY;
    return enqueue_scan(scanner, slice->queue, memory->handle, memory->size,
                        buffer_bytes(&slice->input), slice->result.data);
}

struct job *run_scan(struct client *client, const struct message *message)
{
    struct slice *slice = slice_begin(client, message, message->scan.memory);
    return slice ? slice_submit(slice, scan(slice, message->scan.chunks)) : NULL;
}

struct prepare_job {
    struct job job;
    struct scanner *scanner;
    char key[SCAN_KEY_SIZE];
};

static cl_int build_scanner(struct scanner *scanner, const struct context *context)
{
    const char *source = fingerprint_cl;
    char options[64];
    cl_int status;
    /* A GPU needs neighbouring work-items to read neighbouring blocks. A CPU needs the opposite. */
    size_t largest = 1;
    CL_GET(clGetDeviceInfo, context->device->id, CL_DEVICE_MAX_WORK_GROUP_SIZE, largest);
    scanner->lanes = context->device->type & CL_DEVICE_TYPE_CPU ? 1 : MIN(largest, GPU_LANES);
    snprintf(options, sizeof(options), "-w -DLANES=%zu -DCHUNK_SIZE=%zu", scanner->lanes,
             CHUNK_SIZE);
    scanner->program = CL(clCreateProgramWithSource, context->handle, 1, &source, NULL, &status);
    if (!status)
        status = CL(clBuildProgram, scanner->program, 1, &context->device->id, options, NULL, NULL);
    if (!status)
        scanner->kernel = CL(clCreateKernel, scanner->program, "fingerprint", &status);
    return status;
}

static cl_mem new_buffer(const struct context *context, size_t size, void *initial, cl_int *status)
{
    return *status ? NULL
                   : CL(clCreateBuffer, context->handle, initial ? CL_MEM_COPY_HOST_PTR : 0, size,
                        initial, status);
}

static void wait_prepare(struct job *base)
{
    struct prepare_job *job = (struct prepare_job *)base;
    const struct context *context = (struct context *)base->subject;
    struct scanner *scanner = job->scanner = calloc(1, sizeof(*scanner));
    cl_int *status = &base->status;
    *status = scanner ? build_scanner(scanner, context) : CL_OUT_OF_HOST_MEMORY;
    if (*status)
        return;
    scanner->key = new_buffer(context, SCAN_KEY_SIZE, job->key, status);
    scanner->chunks = new_buffer(context, MAX_SCAN_CHUNKS * sizeof(uint64_t), NULL, status);
    scanner->results = new_buffer(context, MAX_SCAN_CHUNKS * FINGERPRINT_SIZE, NULL, status);
    if (*status)
        return;
    /* The first launch may compile, and none of the app's commands should wait behind that. */
    uint64_t chunk = 0;
    char result[FINGERPRINT_SIZE];
    *status = enqueue_scan(scanner, context->own_queue, scanner->key, SCAN_KEY_SIZE,
                           BYTES_OF(chunk), result);
    cl_int finished = finish_queue(context, context->own_queue);
    *status = *status ? *status : finished;
}

static void end_prepare(struct job *base)
{
    struct context *context = (struct context *)base->subject;
    struct scanner *made = ((struct prepare_job *)base)->scanner;
    scanner_free(base->status ? made : context->scanner);
    if (!base->status)
        context->scanner = made;
    send_reply(base->client, base->tag, (struct reply_fields){.status = base->status});
}

struct job *run_prepare_scan(struct client *client, const struct message *message)
{
    const struct prepare_scan_fields *fields = &message->prepare_scan;
    struct context *context = object_find(client->executor, fields->context, KIND_CONTEXT);
    if (!context || fields->key.size != SCAN_KEY_SIZE)
        return reply(client, message, context ? CL_INVALID_VALUE : CL_INVALID_CONTEXT);
    struct prepare_job *job =
        job_new(client, message, sizeof(*job), context, wait_prepare, end_prepare);
    if (job)
        memcpy(job->key, fields->key.data, SCAN_KEY_SIZE);
    return (struct job *)job;
}
