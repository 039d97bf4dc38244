#include "proxy/executor/migration/baseline.h"

#include "crane/base/headroom.h"
#include "proxy/executor/core/client.h"
#include "proxy/executor/core/object.h"
#include "proxy/executor/core/wait.h"
#include "proxy/executor/migration/scan.h"

/* The first read of the results takes this many, which is all there are in most pauses. */
#define FEW_DIFFERENCES 256

struct baseline {
    cl_mem device;
    char *host;
    uint64_t chunks;
    char zeros[2][FINGERPRINT_SIZE]; /* of a whole chunk, and of the last */
};

static void baseline_free(struct baseline *baseline)
{
    if (baseline && baseline->device)
        CL(clReleaseMemObject, baseline->device);
    if (baseline)
        free(baseline->host);
    free(baseline);
}

void free_baselines(struct scanner *scanner)
{
    struct baseline *baseline;
    for (size_t cursor = 0; (baseline = map_next(&scanner->baselines, &cursor));)
        baseline_free(baseline);
    map_free(&scanner->baselines);
}

void drop_baselines(struct executor *executor, const struct memory *memory)
{
    list_for_each (struct scanner, scanner, &executor->scanners) {
        baseline_free(map_get(&scanner->baselines, (uintptr_t)memory));
        map_remove(&scanner->baselines, (uintptr_t)memory);
    }
}

static const char *zeros_at(const struct baseline *baseline, uint64_t chunk)
{
    return baseline->zeros[chunk == baseline->chunks - 1];
}

static cl_int start_on_host(struct baseline *baseline)
{
    size_t size = baseline->chunks * FINGERPRINT_SIZE;
    if (!can_spare(size) || !(baseline->host = malloc(size)))
        return CL_OUT_OF_HOST_MEMORY;
    for (uint64_t chunk = 0; chunk < baseline->chunks; chunk++)
        memcpy(baseline->host + chunk * FINGERPRINT_SIZE, zeros_at(baseline, chunk),
               FINGERPRINT_SIZE);
    return CL_SUCCESS;
}

static cl_int start_on_device(struct baseline *baseline, struct slice *slice)
{
    const struct context *context = slice->memory->context;
    size_t size = baseline->chunks * FINGERPRINT_SIZE, last = size - FINGERPRINT_SIZE;
    cl_int status;
    baseline->device = CL(clCreateBuffer, context->handle, CL_MEM_READ_ONLY, size, NULL, &status);
    if (!status)
        status = CL(clEnqueueFillBuffer, context->own_queue, baseline->device, baseline->zeros[0],
                    FINGERPRINT_SIZE, 0, size, 0, NULL, add_event(&slice->events));
    if (!status)
        status = CL(clEnqueueFillBuffer, context->own_queue, baseline->device, baseline->zeros[1],
                    FINGERPRINT_SIZE, last, FINGERPRINT_SIZE, 0, NULL, add_event(&slice->events));
    return status;
}

/* A sink starts with zeros. */
static cl_int add_baseline(struct scanner *scanner, struct slice *slice, struct bytes zeros)
{
    const struct memory *memory = slice->memory;
    if (zeros.size != 2 * FINGERPRINT_SIZE)
        return CL_INVALID_VALUE;
    struct baseline *baseline = calloc(1, sizeof(*baseline));
    if (!baseline)
        return CL_OUT_OF_HOST_MEMORY;
    baseline->chunks = chunk_count(memory);
    memcpy(baseline->zeros, zeros.data, zeros.size);
    cl_int status = scanner->kernel ? start_on_device(baseline, slice) : start_on_host(baseline);
    if (!status && !map_put(&scanner->baselines, (uintptr_t)memory, baseline))
        status = CL_OUT_OF_HOST_MEMORY;
    if (status)
        baseline_free(baseline);
    return status;
}

/* Comparing */

struct comparison {
    const struct scanner *scanner;
    const struct baseline *baseline;
    uint64_t first, count, limit;
    void (*hash)(struct slice *slice); /* the digest of a scan on the host */
};

/* The reply's text: triples of a first chunk, a count and whether they are zeros; fingerprints. */
static void describe(struct slice *slice, const struct baseline *baseline,
                     const struct difference *differences, size_t count)
{
    struct buffer *result = &slice->result;
    uint64_t range[3] = {0};
    buffer_clear(result);
    for (const struct difference *each = differences; each < differences + count; each++) {
        bool zero = !memcmp(each->fingerprint, zeros_at(baseline, each->chunk), FINGERPRINT_SIZE);
        if (range[1] && (each->chunk != range[0] + range[1] || zero != range[2])) {
            buffer_add(result, BYTES_OF(range));
            range[1] = 0;
        }
        if (!range[1]++) {
            range[0] = each->chunk;
            range[2] = zero;
        }
    }
    if (count)
        buffer_add(result, BYTES_OF(range));
    for (size_t i = 0; i < count; i++)
        buffer_add(result, BYTES_OF(differences[i].fingerprint));
    if (result->failed)
        slice->job.status = CL_OUT_OF_HOST_MEMORY;
}

static void compare_on_host(struct slice *slice)
{
    const struct comparison *comparison = slice->argument;
    const char *held = comparison->baseline->host + comparison->first * FINGERPRINT_SIZE;
    AUTO_BUFFER(differences);
    if (comparison->hash)
        comparison->hash(slice);
    for (uint64_t i = 0; i < comparison->count; i++) {
        struct bytes found = {slice->result.data + i * FINGERPRINT_SIZE, FINGERPRINT_SIZE};
        if (memcmp(found.data, held + i * FINGERPRINT_SIZE, FINGERPRINT_SIZE) != 0) {
            buffer_add_word(&differences, comparison->first + i);
            buffer_add(&differences, found);
            slice->value++;
        }
    }
    if (differences.failed)
        slice->job.status = CL_OUT_OF_HOST_MEMORY;
    else
        describe(slice, comparison->baseline, (struct difference *)differences.data,
                 slice->value > comparison->limit ? 0 : slice->value);
}

static int by_chunk(const void *left, const void *right)
{
    const struct difference *a = left, *b = right;
    return (a->chunk > b->chunk) - (a->chunk < b->chunk);
}

static void collect_from_device(struct slice *slice)
{
    const struct comparison *comparison = slice->argument;
    cl_mem results = comparison->scanner->results;
    struct {
        uint64_t count;
        struct difference differences[FEW_DIFFERENCES];
    } head;
    slice->job.status = CL(clEnqueueReadBuffer, slice->queue, results, CL_TRUE, 0, sizeof(head),
                           &head, 0, NULL, NULL);
    if (slice->job.status)
        return;
    slice->value = head.count;
    if (head.count > comparison->limit)
        return;

    struct difference *differences = head.differences;
    AUTO_FREE struct difference *many = NULL;
    if (head.count > FEW_DIFFERENCES) {
        size_t size = head.count * sizeof(*many);
        differences = many = malloc(size);
        slice->job.status = many ? CL(clEnqueueReadBuffer, slice->queue, results, CL_TRUE,
                                      sizeof(head.count), size, many, 0, NULL, NULL)
                                 : CL_OUT_OF_HOST_MEMORY;
        if (!many || slice->job.status)
            return;
    }
    qsort(differences, head.count, sizeof(*differences), by_chunk);
    describe(slice, comparison->baseline, differences, head.count);
}

static cl_int compare(struct slice *slice, const struct compare_fields *fields)
{
    const struct memory *memory = slice->memory;
    struct scanner *scanner = scanner_of(slice->job.client, memory->context);
    uint64_t range[] = {fields->first, fields->count};
    if (!scanner || slice->job.client->owns)
        return CL_INVALID_OPERATION;
    /* The kernel counts in 32 bits, and the host holds the whole range's fingerprints. */
    if (!fields->count || fields->limit > MAX_DIFFERENCES ||
        chunks_in_ranges(memory, BYTES_OF(range)) >
            (scanner->kernel ? UINT32_MAX : MAX_DIFFERENCES))
        return CL_INVALID_VALUE;
    cl_int status = map_get(&scanner->baselines, (uintptr_t)memory)
                        ? CL_SUCCESS
                        : add_baseline(scanner, slice, fields->zeros);
    if (status)
        return status;
    struct comparison *comparison = slice->argument = malloc(sizeof(*comparison));
    if (!comparison)
        return CL_OUT_OF_HOST_MEMORY;
    *comparison = (struct comparison){scanner, map_get(&scanner->baselines, (uintptr_t)memory),
                                      fields->first, fields->count, fields->limit};

    if (!scanner->kernel) {
        status = scan_on_host(slice, scanner, BYTES_OF(range));
        comparison->hash = slice->digest;
        slice->digest = compare_on_host;
        return status;
    }
    slice->digest = collect_from_device;
    status = reset_results(scanner, &slice->events);
    struct pass pass = {.first = fields->first,
                        .count = fields->count,
                        .baseline = comparison->baseline->device,
                        .limit = fields->limit};
    return status ? status : scan_range_on_device(slice, scanner, pass);
}

struct job *run_compare(struct client *client, const struct message *message)
{
    struct slice *slice = slice_begin(client, message, message->compare.memory);
    return slice ? slice_submit(slice, compare(slice, &message->compare)) : NULL;
}

/* Noting. The fields are borrowed: a visitor's next message is not read until its job has ended. */

struct note_job {
    struct job job;
    const struct baseline *baseline;
    struct bytes ranges, fingerprints;
};

static void wait_note(struct job *base)
{
    const struct note_job *job = (struct note_job *)base;
    const struct context *context = ((struct memory *)base->subject)->context;
    const char *next = job->fingerprints.data;
    struct buffer events = {0};
    for (size_t i = 0; i < word_count(job->ranges) && !base->status; i += 2) {
        size_t offset = word_at(job->ranges, i) * FINGERPRINT_SIZE;
        size_t size = word_at(job->ranges, i + 1) * FINGERPRINT_SIZE;
        if (job->baseline->host)
            memcpy(job->baseline->host + offset, next, size);
        else
            base->status = CL(clEnqueueWriteBuffer, context->own_queue, job->baseline->device,
                              CL_FALSE, offset, size, next, 0, NULL, add_event(&events));
        next += size;
    }
    /* With no room for its event, a write may still be using the message. */
    if (events.failed)
        finish_queue(context, context->own_queue);
    cl_int written = await_results(&events);
    base->status = base->status ? base->status : written;
}

static void end_note(struct job *job)
{
    send_reply(job->client, job->tag, (struct reply_fields){.status = job->status});
}

struct job *run_note_stored(struct client *client, const struct message *message)
{
    const struct note_stored_fields *fields = &message->note_stored;
    struct memory *memory = object_find(client->executor, fields->memory, KIND_MEMORY);
    if (!memory)
        return reply(client, message, CL_INVALID_MEM_OBJECT);
    const struct scanner *scanner = scanner_of(client, memory->context);
    const struct baseline *baseline =
        scanner ? map_get(&scanner->baselines, (uintptr_t)memory) : NULL;
    if (!baseline || client->owns)
        return reply(client, message, CL_INVALID_OPERATION);
    size_t count = chunks_in_ranges(memory, fields->ranges);
    if (count == SIZE_MAX || count * FINGERPRINT_SIZE != fields->fingerprints.size)
        return reply(client, message, CL_INVALID_VALUE);
    struct note_job *job = job_new(client, message, sizeof(*job), memory, wait_note, end_note);
    if (!job)
        return NULL;
    job->baseline = baseline;
    job->ranges = fields->ranges;
    job->fingerprints = fields->fingerprints;
    return &job->job;
}
