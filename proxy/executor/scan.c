/* Fingerprints of memory: from a kernel, so that only they cross the bus, or from the host. */
#include <stdio.h>

#include "crane/wire/util/headroom.h"
#include "fingerprint.cl.h"
#include "proxy/executor/fingerprint.h"
#include "proxy/executor/slice.h"

/* An image is scanned as packed pixels, this many chunks at a time. */
#define STAGED_CHUNKS 128
#define GPU_LANES 32

struct scanner {
    enum scan_method method;
    char host_key[SCAN_KEY_SIZE];
    /* The rest is for the kernel. */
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

/* A slice has its own copy of the key, since another migrator may replace the scanner under it. */
static void hash_input(struct slice *slice, struct bytes data)
{
    fingerprint_chunks(data, bytes_from(buffer_bytes(&slice->input), SCAN_KEY_SIZE),
                       slice->input.data, slice->result.data);
}

struct native_arguments {
    void *data; /* a cl_mem, which the driver replaces by its address */
    struct slice *slice;
};

static void CL_CALLBACK hash_in_place(void *argument)
{
    const struct native_arguments *arguments = argument;
    hash_input(arguments->slice, (struct bytes){arguments->data, arguments->slice->memory->size});
}

/* A native kernel takes its turn in the queue like any other, and copies nothing. */
static cl_int scan_in_place(struct slice *slice, struct bytes chunks)
{
    struct native_arguments arguments = {slice->memory->handle, slice};
    const void *place = &arguments.data;
    buffer_add(&slice->input, chunks);
    if (slice->input.failed)
        return CL_OUT_OF_HOST_MEMORY;
    return CL(clEnqueueNativeKernel, slice->queue, hash_in_place, &arguments, sizeof(arguments), 1,
              &slice->memory->handle, &place, 0, NULL, NULL);
}

static void hash_staging(struct slice *slice)
{
    hash_input(slice, buffer_bytes(&slice->staging));
}

static cl_int scan_read_back(struct slice *slice, struct bytes chunks)
{
    size_t count = word_count(chunks), size = count * CHUNK_SIZE;
    if (!can_spare(size) || !buffer_reserve(&slice->staging, size))
        return CL_OUT_OF_HOST_MEMORY;
    for (uint64_t i = 0; i < count; i++)
        buffer_add_word(&slice->input, i);
    cl_int status = slice->input.failed ? CL_OUT_OF_HOST_MEMORY : CL_SUCCESS;
    for (size_t first = 0, next = 1; first < count && !status; first = next++) {
        while (next < count && word_at(chunks, next) == word_at(chunks, next - 1) + 1)
            next++;
        size_t offset = word_at(chunks, first) * CHUNK_SIZE;
        size_t run[] = {offset, MIN((next - first) * CHUNK_SIZE, slice->memory->size - offset)};
        status = enqueue_runs(slice->memory, BYTES_OF(run),
                              slice->staging.data + slice->staging.size, false);
        slice->staging.size += run[1];
    }
    slice->digest = hash_staging;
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
    if (!scanner->kernel) {
        buffer_add(&slice->input, BYTES_OF(scanner->host_key));
        return scanner->method == SCAN_METHOD_IN_PLACE && memory->type == CL_MEM_OBJECT_BUFFER
                   ? scan_in_place(slice, chunks)
                   : scan_read_back(slice, chunks);
    }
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
    struct buffer binary;
};

/* From the binary if there is one, and otherwise from the source. */
static cl_int build_kernel(struct scanner *scanner, const struct context *context,
                           struct bytes binary)
{
    const char *source = fingerprint_cl;
    const unsigned char *code = binary.data;
    cl_device_id device = context->device->id;
    char options[64];
    cl_int status;
    size_t largest = 1;
    CL_GET(clGetDeviceInfo, device, CL_DEVICE_MAX_WORK_GROUP_SIZE, largest);
    scanner->lanes = MIN(largest, GPU_LANES);
    snprintf(options, sizeof(options), "-w -DLANES=%zu -DCHUNK_SIZE=%zu", scanner->lanes,
             CHUNK_SIZE);
    scanner->program =
        binary.size ? CL(clCreateProgramWithBinary, context->handle, 1, &device, &binary.size,
                         &code, NULL, &status)
                    : CL(clCreateProgramWithSource, context->handle, 1, &source, NULL, &status);
    if (!status)
        status = CL(clBuildProgram, scanner->program, 1, &device, options, NULL, NULL);
    if (!status)
        scanner->kernel = CL(clCreateKernel, scanner->program, "fingerprint", &status);
    return status;
}

static cl_int compile_to_binary(const struct context *context, struct buffer *binary)
{
    struct scanner *scanner = calloc(1, sizeof(*scanner));
    size_t size = 0;
    cl_int status =
        scanner ? build_kernel(scanner, context, (struct bytes){0}) : CL_OUT_OF_HOST_MEMORY;
    if (!status)
        status = CL_GET(clGetProgramInfo, scanner->program, CL_PROGRAM_BINARY_SIZES, size);
    if (!status && !buffer_reserve(binary, size))
        status = CL_OUT_OF_HOST_MEMORY;
    if (!status)
        status = CL_GET(clGetProgramInfo, scanner->program, CL_PROGRAM_BINARIES, binary->data);
    binary->size = status ? 0 : size;
    scanner_free(scanner);
    return status;
}

static cl_mem new_buffer(const struct context *context, size_t size, void *initial, cl_int *status)
{
    return *status ? NULL
                   : CL(clCreateBuffer, context->handle, initial ? CL_MEM_COPY_HOST_PTR : 0, size,
                        initial, status);
}

static cl_int prepare_kernel(struct scanner *scanner, const struct context *context,
                             struct buffer *binary)
{
    /* An export goes on to do just what the executor that gets the binary will. */
    cl_int status =
        scanner->method == SCAN_METHOD_EXPORT ? compile_to_binary(context, binary) : CL_SUCCESS;
    if (!status && scanner->method != SCAN_METHOD_COMPILE && !binary->size)
        status = CL_INVALID_BINARY;
    if (!status)
        status = build_kernel(scanner, context, buffer_bytes(binary));
    scanner->key = new_buffer(context, SCAN_KEY_SIZE, scanner->host_key, &status);
    scanner->chunks = new_buffer(context, MAX_SCAN_CHUNKS * sizeof(uint64_t), NULL, &status);
    scanner->results = new_buffer(context, MAX_SCAN_CHUNKS * FINGERPRINT_SIZE, NULL, &status);
    if (status)
        return status;
    /* The first launch may compile, and none of the app's commands should wait behind that. */
    uint64_t chunk = 0;
    char result[FINGERPRINT_SIZE];
    status = enqueue_scan(scanner, context->own_queue, scanner->key, SCAN_KEY_SIZE, BYTES_OF(chunk),
                          result);
    cl_int finished = finish_queue(context, context->own_queue);
    return status ? status : finished;
}

static void wait_prepare(struct job *base)
{
    struct prepare_job *job = (struct prepare_job *)base;
    if (job->scanner->method < SCAN_METHOD_READ_BACK)
        base->status = prepare_kernel(job->scanner, (struct context *)base->subject, &job->binary);
}

static void end_prepare(struct job *base)
{
    struct prepare_job *job = (struct prepare_job *)base;
    struct context *context = (struct context *)base->subject;
    struct reply_fields fields = {base->status, job->scanner->method};
    if (!base->status && job->scanner->method == SCAN_METHOD_EXPORT)
        fields.text = buffer_bytes(&job->binary);
    send_reply(base->client, base->tag, fields);
    scanner_free(base->status ? job->scanner : context->scanner);
    if (!base->status)
        context->scanner = job->scanner;
    buffer_free(&job->binary);
}

static enum scan_method choose_method(const struct device *device, uint64_t wanted)
{
    cl_device_exec_capabilities capabilities = 0;
    if (!(device->type & CL_DEVICE_TYPE_CPU))
        return (enum scan_method)MIN(wanted, SCAN_METHOD_READ_BACK);
    CL_GET(clGetDeviceInfo, device->id, CL_DEVICE_EXECUTION_CAPABILITIES, capabilities);
    return capabilities & CL_EXEC_NATIVE_KERNEL ? SCAN_METHOD_IN_PLACE : SCAN_METHOD_READ_BACK;
}

struct job *run_prepare_scan(struct client *client, const struct message *message)
{
    const struct prepare_scan_fields *fields = &message->prepare_scan;
    struct context *context = object_find(client->executor, fields->context, KIND_CONTEXT);
    if (!context || fields->key.size != SCAN_KEY_SIZE)
        return reply(client, message, context ? CL_INVALID_VALUE : CL_INVALID_CONTEXT);
    struct scanner *scanner = calloc(1, sizeof(*scanner));
    if (!scanner)
        return reply(client, message, CL_OUT_OF_HOST_MEMORY);
    scanner->method = choose_method(context->device, fields->method);
    memcpy(scanner->host_key, fields->key.data, SCAN_KEY_SIZE);
    struct prepare_job *job =
        job_new(client, message, sizeof(*job), context, wait_prepare, end_prepare);
    if (!job) {
        scanner_free(scanner);
        return NULL;
    }
    job->scanner = scanner;
    buffer_add(&job->binary, fields->binary);
    return &job->job;
}
