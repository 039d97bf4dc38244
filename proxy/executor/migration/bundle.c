#include "proxy/executor/migration/bundle.h"

#include "proxy/executor/cl/svm.h"
#include "proxy/executor/core/client.h"
#include "proxy/executor/core/device.h"
#include "proxy/executor/core/wait.h"
#include "proxy/executor/migration/slice.h"

struct item {
    void *data; /* a cl_mem, which the driver replaces by its address for a native kernel */
    const struct memory *memory;
    size_t offset, size;
};

struct bundle {
    char *host;
    bool writing, has_images;
    size_t count, size;
    struct item items[MAX_BUNDLE];
};

static void CL_CALLBACK copy_in_place(void *argument)
{
    const struct bundle *bundle = argument;
    for (const struct item *item = bundle->items; item < bundle->items + bundle->count; item++) {
        char *host = bundle->host + item->offset;
        memcpy(bundle->writing ? item->data : host, bundle->writing ? host : item->data,
               item->size);
    }
}

static int compare_serials(const void *first, const void *second)
{
    const struct item *a = first, *b = second;
    return (a->memory->serial > b->memory->serial) - (a->memory->serial < b->memory->serial);
}

/* On a CPU driver, a command costs more than copying a chunk does. */
static cl_int enqueue_in_place(struct slice *slice, struct bundle *bundle)
{
    cl_mem handles[MAX_BUNDLE];
    const void *places[MAX_BUNDLE];
    /* PoCL sorts the handles by age, and leaves their places as they were. */
    qsort(bundle->items, bundle->count, sizeof(*bundle->items), compare_serials);
    for (size_t i = 0; i < bundle->count; i++) {
        handles[i] = bundle->items[i].data;
        places[i] = &bundle->items[i].data;
    }
    return CL(clEnqueueNativeKernel, slice->queue, copy_in_place, bundle,
              offsetof(struct bundle, items) + bundle->count * sizeof(struct item),
              (cl_uint)bundle->count, handles, places, 0, NULL, add_event(&slice->events));
}

static cl_int copy_item(struct slice *slice, const struct item *item, cl_mem scratch, bool writing)
{
    const struct memory *memory = item->memory;
    const size_t origin[3] = {0};
    cl_event *done = add_event(&slice->events);
    if (memory->type == CL_MEM_OBJECT_BUFFER)
        return writing ? CL(clEnqueueCopyBuffer, slice->queue, scratch, memory->handle,
                            item->offset, 0, item->size, 0, NULL, done)
                       : CL(clEnqueueCopyBuffer, slice->queue, memory->handle, scratch, 0,
                            item->offset, item->size, 0, NULL, done);
    return writing ? CL(clEnqueueCopyBufferToImage, slice->queue, scratch, memory->handle,
                        item->offset, origin, memory->extent, 0, NULL, done)
                   : CL(clEnqueueCopyImageToBuffer, slice->queue, memory->handle, scratch, origin,
                        memory->extent, item->offset, 0, NULL, done);
}

/* The driver keeps the scratch buffer until its commands have ended. */
static cl_int enqueue_on_device(struct slice *slice, const struct bundle *bundle)
{
    cl_int status;
    cl_mem scratch = CL(clCreateBuffer, slice->memory->context->handle, CL_MEM_READ_WRITE,
                        bundle->size, NULL, &status);
    if (status)
        return status;
    if (bundle->writing)
        status = enqueue_bytes(slice, scratch, bundle->size, bundle->host, true);
    for (size_t i = 0; i < bundle->count && !status; i++)
        status = copy_item(slice, &bundle->items[i], scratch, bundle->writing);
    if (!status && !bundle->writing)
        status = enqueue_bytes(slice, scratch, bundle->size, bundle->host, false);
    CL(clReleaseMemObject, scratch);
    return status;
}

static cl_int list_items(struct slice *slice, struct bundle *bundle, struct bytes runs)
{
    if (word_count(runs) > 2 * MAX_BUNDLE)
        return CL_INVALID_VALUE;
    for (size_t i = 0; i + 1 < word_count(runs); i += 2) {
        struct memory *memory = slice_find(slice->job.client, word_at(runs, i));
        size_t offset = bundle->size, size = word_at(runs, i + 1);
        bundle->size += size;
        if (size > CHUNK_SIZE || bundle->size > MAX_FETCH)
            return CL_INVALID_VALUE;
        if (!memory && !bundle->writing)
            continue;
        if (!memory || memory->size != size || memory->context != slice->memory->context)
            return CL_INVALID_MEM_OBJECT;
        bundle->has_images |= memory->type != CL_MEM_OBJECT_BUFFER;
        bundle->items[bundle->count++] = (struct item){memory->handle, memory, offset, size};
        cl_int status = slice_follow_writers(slice, memory);
        if (status)
            return status;
    }
    return CL_SUCCESS;
}

static cl_int enqueue_bundle(struct slice *slice, struct bundle *bundle)
{
    return !bundle->has_images && runs_native_kernels(slice->memory->context->device)
               ? enqueue_in_place(slice, bundle)
               : enqueue_on_device(slice, bundle);
}

static struct slice *begin(struct client *client, const struct message *message, struct bytes runs)
{
    uint64_t first = 0;
    for (size_t i = 0; i < word_count(runs) && !slice_find(client, first); i += 2)
        first = word_at(runs, i);
    struct slice *slice = slice_begin(client, message, first);
    if (slice)
        slice->guard = &slice->memory->context->common_guard;
    return slice;
}

struct job *bundle_fetch(struct client *client, const struct message *message)
{
    struct slice *slice = begin(client, message, message->fetch.runs);
    if (!slice)
        return NULL;
    struct bundle bundle = {0};
    cl_int status = list_items(slice, &bundle, message->fetch.runs);
    if (!status && !(bundle.host = slice_target(slice, &message->fetch, bundle.size)))
        status = CL_OUT_OF_HOST_MEMORY;
    return slice_submit(slice, status ? status : enqueue_bundle(slice, &bundle));
}

struct job *bundle_store(struct client *client, const struct message *message)
{
    struct slice *slice = begin(client, message, message->store.runs);
    if (!slice)
        return NULL;
    struct bundle bundle = {(char *)message->store.bytes.data, .writing = true};
    cl_int status = list_items(slice, &bundle, message->store.runs);
    if (!status && bundle.size != message->store.bytes.size)
        status = CL_INVALID_VALUE;
    if (!status)
        svm_inspect_runs(client->executor, WHOSE_APP, message->store.runs, bundle.host);
    return slice_submit(slice, status ? status : enqueue_bundle(slice, &bundle));
}
