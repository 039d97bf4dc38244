/* Fingerprints of memory: from a kernel, so that only they cross the bus, or from the host. */
#include <stdio.h>

#include "crane/base/headroom.h"
#include "fingerprint.cl.h"
#include "proxy/executor/cl/vendor.h"
#include "proxy/executor/core/client.h"
#include "proxy/executor/core/device.h"
#include "proxy/executor/core/object.h"
#include "proxy/executor/core/wait.h"
#include "proxy/executor/migration/baseline.h"
#include "proxy/executor/migration/fingerprint.h"
#include "proxy/executor/migration/scan.h"

/* An image is scanned as packed pixels, this many chunks at a time. */
#define STAGED_CHUNKS 128
#define GPU_LANES 32
/* Enough to fill a GPU. PoCL would compile the kernel again for 65535 work-items or more. */
#define MAX_GROUPS 2040

static void scanner_free(struct scanner *scanner)
{
    if (!scanner)
        return;
    free_baselines(scanner);
    cl_mem buffers[] = {scanner->key, scanner->list, scanner->results, scanner->staging};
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

struct scanner *scanner_of(const struct client *client, const struct context *context)
{
    list_for_each (struct scanner, scanner, &client->executor->scanners) {
        if (scanner->client == client && scanner->context == context)
            return scanner;
    }
    return NULL;
}

void drop_scanners(struct executor *executor, const struct client *client,
                   const struct context *context)
{
    list_for_each_safe (struct scanner, scanner, &executor->scanners) {
        if ((!client || scanner->client == client) && (!context || scanner->context == context)) {
            list_remove(&executor->scanners, &scanner->node);
            scanner_free(scanner);
        }
    }
}

size_t chunks_in_ranges(const struct memory *memory, struct bytes ranges)
{
    size_t total = 0, end = 0, all = chunk_count(memory);
    if (word_count(ranges) % 2)
        return SIZE_MAX;
    for (size_t i = 0; i < word_count(ranges); i += 2) {
        size_t first = word_at(ranges, i), count = word_at(ranges, i + 1);
        if (first < end || first > all || !count || count > all - first)
            return SIZE_MAX;
        end = first + count;
        total += count;
    }
    return total;
}

static void list_chunks(struct buffer *list, struct bytes ranges)
{
    for (size_t i = 0; i < word_count(ranges); i += 2) {
        for (size_t taken = 0; taken < word_at(ranges, i + 1); taken++)
            buffer_add_word(list, word_at(ranges, i) + taken);
    }
}

static size_t size_of_chunks(const struct memory *memory, size_t first, size_t count)
{
    return MIN(count * CHUNK_SIZE, memory->size - first * CHUNK_SIZE);
}

/* On the device */

/* The pattern is as long as a baseline's, so that preparing a scanner tries that kind of fill. */
cl_int reset_results(const struct scanner *scanner, struct buffer *events)
{
    static const char zeros[FINGERPRINT_SIZE];
    return CL(clEnqueueFillBuffer, scanner->context->own_queue, scanner->results, zeros,
              sizeof(zeros), 0, sizeof(zeros), 0, NULL, add_event(events));
}

static cl_int enqueue_pass(const struct scanner *scanner, struct pass pass, struct buffer *events)
{
    const struct bytes arguments[] = {
        {&pass.data, sizeof(cl_mem)},
        BYTES_OF(pass.origin),
        BYTES_OF(pass.end),
        {&pass.list, sizeof(cl_mem)},
        BYTES_OF(pass.first),
        BYTES_OF(pass.count),
        {&scanner->key, sizeof(cl_mem)},
        {&pass.baseline, sizeof(cl_mem)},
        BYTES_OF(pass.limit),
        {&scanner->results, sizeof(cl_mem)},
    };
    size_t items = MIN(pass.count, MAX_GROUPS) * scanner->lanes;
    cl_int status = CL_SUCCESS;
    for (cl_uint i = 0; i < ARRAY_SIZE(arguments) && !status; i++)
        status = CL(clSetKernelArg, scanner->kernel, i, arguments[i].size, arguments[i].data);
    return status ? status
                  : CL(clEnqueueNDRangeKernel, scanner->context->own_queue, scanner->kernel, 1,
                       NULL, &items, &scanner->lanes, 0, NULL, add_event(events));
}

static cl_int enqueue_scan(struct slice *slice, const struct scanner *scanner, struct pass pass,
                           void *results)
{
    cl_int status = enqueue_pass(scanner, pass, &slice->events);
    return status ? status
                  : enqueue_bytes(slice, scanner->results, pass.count * FINGERPRINT_SIZE, results,
                                  false);
}

static cl_int stage(struct slice *slice, struct scanner *scanner, size_t first, size_t count,
                    size_t *staged)
{
    const struct memory *image = slice->memory;
    size_t offset = first * CHUNK_SIZE, end = offset + size_of_chunks(image, first, count);
    cl_int status = CL_SUCCESS;
    if (!scanner->staging)
        scanner->staging = CL(clCreateBuffer, image->context->handle, CL_MEM_READ_WRITE,
                              STAGED_CHUNKS * CHUNK_SIZE, NULL, &status);
    while (offset < end && !status) {
        size_t origin[3], region[3], size = image_box(image, offset, end - offset, origin, region);
        status = CL(clEnqueueCopyImageToBuffer, slice->queue, image->handle, scanner->staging,
                    origin, region, *staged, 0, NULL, add_event(&slice->events));
        offset += size;
        *staged += size;
    }
    return status;
}

cl_int scan_range_on_device(struct slice *slice, struct scanner *scanner, struct pass pass)
{
    pass.data = slice->memory->handle;
    pass.end = slice->memory->size;
    if (slice->memory->type == CL_MEM_OBJECT_BUFFER)
        return enqueue_pass(scanner, pass, &slice->events);
    cl_int status = CL_SUCCESS;
    for (size_t end = pass.first + pass.count; pass.first < end && !status;
         pass.first += STAGED_CHUNKS) {
        size_t staged = 0;
        pass.origin = pass.first;
        pass.count = MIN(end - pass.first, STAGED_CHUNKS);
        status = stage(slice, scanner, pass.first, pass.count, &staged);
        pass.data = scanner->staging;
        if (!status)
            status = enqueue_pass(scanner, pass, &slice->events);
    }
    return status;
}

/* Chunks ascend, so that an allocation's short last chunk is also the last one staged. */
static cl_int scan_image(struct slice *slice, struct scanner *scanner, struct bytes chunks)
{
    cl_int status = CL_SUCCESS;
    for (size_t first = 0; first < word_count(chunks) && !status; first += STAGED_CHUNKS) {
        size_t count = MIN(word_count(chunks) - first, STAGED_CHUNKS), staged = 0;
        for (size_t i = 0; i < count && !status; i++)
            status = stage(slice, scanner, word_at(chunks, first + i), 1, &staged);
        struct pass pass = {scanner->staging, .end = staged, .count = count};
        if (!status)
            status =
                enqueue_scan(slice, scanner, pass, slice->result.data + first * FINGERPRINT_SIZE);
    }
    return status;
}

static cl_int scan_on_device(struct slice *slice, struct scanner *scanner, struct bytes ranges)
{
    const struct memory *memory = slice->memory;
    size_t count = chunks_in_ranges(memory, ranges);
    list_chunks(&slice->input, ranges);
    if (slice->input.failed || !buffer_reserve(&slice->result, count * FINGERPRINT_SIZE))
        return CL_OUT_OF_HOST_MEMORY;
    slice->result.size = count * FINGERPRINT_SIZE;
    if (memory->type != CL_MEM_OBJECT_BUFFER)
        return scan_image(slice, scanner, buffer_bytes(&slice->input));

    struct pass pass = {memory->handle, .end = memory->size, .first = word_at(ranges, 0),
                        .count = count};
    cl_int status = CL_SUCCESS;
    if (word_count(ranges) > 2) {
        pass.list = scanner->list;
        status = enqueue_bytes(slice, pass.list, slice->input.size, slice->input.data, true);
    }
    return status ? status : enqueue_scan(slice, scanner, pass, slice->result.data);
}

/* On the host */

/* The slice's input is the key, and then a list of chunks. */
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
static cl_int scan_in_place(struct slice *slice, struct bytes ranges)
{
    struct native_arguments arguments = {slice->memory->handle, slice};
    const void *place = &arguments.data;
    list_chunks(&slice->input, ranges);
    if (slice->input.failed)
        return CL_OUT_OF_HOST_MEMORY;
    return CL(clEnqueueNativeKernel, slice->queue, hash_in_place, &arguments, sizeof(arguments), 1,
              &slice->memory->handle, &place, 0, NULL, add_event(&slice->events));
}

static void hash_staging(struct slice *slice)
{
    hash_input(slice, buffer_bytes(&slice->staging));
}

static cl_int scan_read_back(struct slice *slice, struct bytes ranges)
{
    size_t count = chunks_in_ranges(slice->memory, ranges), size = count * CHUNK_SIZE;
    if (!can_spare(size) || !buffer_reserve(&slice->staging, size))
        return CL_OUT_OF_HOST_MEMORY;
    for (uint64_t i = 0; i < count; i++)
        buffer_add_word(&slice->input, i);
    cl_int status = slice->input.failed ? CL_OUT_OF_HOST_MEMORY : CL_SUCCESS;
    for (size_t i = 0; i < word_count(ranges) && !status; i += 2) {
        size_t first = word_at(ranges, i);
        size_t run[] = {first * CHUNK_SIZE,
                        size_of_chunks(slice->memory, first, word_at(ranges, i + 1))};
        status = enqueue_runs(slice->memory, &slice->pinned, BYTES_OF(run),
                              slice->staging.data + slice->staging.size, false);
        slice->staging.size += run[1];
    }
    slice->digest = hash_staging;
    return status;
}

cl_int scan_on_host(struct slice *slice, const struct scanner *scanner, struct bytes ranges)
{
    size_t size = chunks_in_ranges(slice->memory, ranges) * FINGERPRINT_SIZE;
    if (!buffer_reserve(&slice->result, size))
        return CL_OUT_OF_HOST_MEMORY;
    slice->result.size = size;
    buffer_add(&slice->input, BYTES_OF(scanner->host_key));
    return scanner->method == SCAN_METHOD_IN_PLACE && slice->memory->type == CL_MEM_OBJECT_BUFFER
               ? scan_in_place(slice, ranges)
               : scan_read_back(slice, ranges);
}

/* A migrator of the first release lists each chunk. */
static void gather_ranges(struct buffer *ranges, struct bytes chunks)
{
    for (size_t first = 0, next = 1; first < word_count(chunks); first = next++) {
        while (next < word_count(chunks) && word_at(chunks, next) == word_at(chunks, next - 1) + 1)
            next++;
        buffer_add_word(ranges, word_at(chunks, first));
        buffer_add_word(ranges, next - first);
    }
}

static cl_int scan(struct slice *slice, const struct scan_fields *fields)
{
    struct scanner *scanner = scanner_of(slice->job.client, slice->memory->context);
    AUTO_BUFFER(gathered);
    gather_ranges(&gathered, fields->chunks);
    if (gathered.failed)
        return CL_OUT_OF_HOST_MEMORY;
    struct bytes ranges = gathered.size ? buffer_bytes(&gathered) : fields->ranges;
    size_t count = chunks_in_ranges(slice->memory, ranges);
    if (count == SIZE_MAX)
        return CL_INVALID_VALUE;
    if (!scanner || !count || count > MAX_SCAN_CHUNKS)
        return CL_INVALID_OPERATION;
    return scanner->kernel ? scan_on_device(slice, scanner, ranges)
                           : scan_on_host(slice, scanner, ranges);
}

struct job *run_scan(struct client *client, const struct message *message)
{
    struct slice *slice = slice_begin(client, message, message->scan.memory);
    return slice ? slice_submit(slice, scan(slice, &message->scan)) : NULL;
}

/* Preparing */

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
    char options[128];
    cl_int status;
    size_t largest = 1;
    CL_GET(clGetDeviceInfo, device, CL_DEVICE_MAX_WORK_GROUP_SIZE, largest);
    scanner->lanes = MIN(largest, GPU_LANES);
    snprintf(options, sizeof(options), "-w -DLANES=%zu -DCHUNK_SIZE=%zu%s", scanner->lanes,
             CHUNK_SIZE, options_for_large_buffers(context->device));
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
    scanner->list = new_buffer(context, MAX_SCAN_CHUNKS * sizeof(uint64_t), NULL, &status);
    _Static_assert(MAX_DIFFERENCES >= MAX_SCAN_CHUNKS, "a scan's results fit too");
    scanner->results = new_buffer(
        context, sizeof(uint64_t) + MAX_DIFFERENCES * sizeof(struct difference), NULL, &status);
    if (status)
        return status;
    /* A first fill or launch may compile, and none of the app's commands should wait for that. */
    struct pass pass = {scanner->key, .end = SCAN_KEY_SIZE, .count = 1};
    struct buffer events = {0};
    status = reset_results(scanner, &events);
    if (!status)
        status = enqueue_pass(scanner, pass, &events);
    cl_int ran = await_results(&events);
    return status ? status : ran;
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
    if (base->status) {
        scanner_free(job->scanner);
    } else {
        drop_scanners(base->client->executor, base->client, context);
        list_append(&base->client->executor->scanners, &job->scanner->node);
    }
    buffer_free(&job->binary);
}

static enum scan_method choose_method(const struct device *device, uint64_t wanted)
{
    if (!(device->type & CL_DEVICE_TYPE_CPU))
        return (enum scan_method)MIN(wanted, SCAN_METHOD_READ_BACK);
    return runs_native_kernels(device) ? SCAN_METHOD_IN_PLACE : SCAN_METHOD_READ_BACK;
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
    scanner->client = client;
    scanner->context = context;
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
