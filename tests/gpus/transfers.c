/*
 * What transfers cost in host memory, and when they block.
 *
 * - Pinned memory is a mapping of a CL_MEM_ALLOC_HOST_PTR buffer. DISCRETE_NO_PINNING denies it.
 * - To map any of a buffer, AMD's and Intel's drivers pin host memory for all of it, and keep that.
 * - NVIDIA's blocks in a non-blocking transfer to memory that is not pinned.
 *
 * The file that DISCRETE_LOG names gets a line for each pinning and each transfer: "pin", "pinned",
 * "pageable" or "denied", and a size. The kernel "advance", if it is launched while the file
 * DISCRETE_GATE exists, runs until that is gone.
 */
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/gpus/gpus.h"

#define MAX_PINNED 1024

static cl_icd_dispatch below;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct range {
    const char *start;
    size_t size;
} pinned[MAX_PINNED];

/* To block behind one of these would be for ever. */
static atomic_int unset_events;

static void note(const char *what, size_t size)
{
    const char *path = getenv("DISCRETE_LOG");
    if (!path)
        return;
    int file = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0 || dprintf(file, "%s %zu\n", what, size) < 0 || close(file))
        abort();
}

static void replace_range(const void *start, struct range range)
{
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < MAX_PINNED; i++) {
        if (pinned[i].start == start) {
            pinned[i] = range;
            break;
        }
    }
    pthread_mutex_unlock(&lock);
}

static bool is_pinned(const char *start, size_t size)
{
    bool found = false;
    pthread_mutex_lock(&lock);
    for (const struct range *range = pinned; range < pinned + MAX_PINNED && !found; range++)
        found = range->start && start >= range->start && start + size <= range->start + range->size;
    pthread_mutex_unlock(&lock);
    return found;
}

static void *map_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, cl_map_flags flags,
                        size_t offset, size_t size, cl_uint count, const cl_event *waits,
                        cl_event *event, cl_int *status)
{
    cl_mem_flags made_with = 0;
    size_t whole = 0;
    cl_int unwanted;
    status = status ? status : &unwanted;
    if (getenv("DISCRETE_NO_PINNING")) {
        note("denied", size);
        *status = CL_MAP_FAILURE;
        return NULL;
    }
    void *start = below.clEnqueueMapBuffer(queue, buffer, blocking, flags, offset, size, count,
                                           waits, event, status);
    if (*status)
        return NULL;
    below.clGetMemObjectInfo(buffer, CL_MEM_FLAGS, sizeof(made_with), &made_with, NULL);
    below.clGetMemObjectInfo(buffer, CL_MEM_SIZE, sizeof(whole), &whole, NULL);
    note("pin", vendor == NVIDIA ? size : whole);
    if (made_with & CL_MEM_ALLOC_HOST_PTR)
        replace_range(NULL, (struct range){start, size});
    return start;
}

static cl_int unmap(cl_command_queue queue, cl_mem memory, void *start, cl_uint count,
                    const cl_event *waits, cl_event *event)
{
    replace_range(start, (struct range){0});
    return below.clEnqueueUnmapMemObject(queue, memory, start, count, waits, event);
}

static cl_bool blocks(cl_bool blocking, const void *host, size_t size)
{
    bool pageable = !is_pinned(host, size);
    note(pageable ? "pageable" : "pinned", size);
    return blocking || (pageable && vendor == NVIDIA && !unset_events);
}

static size_t volume(const size_t *region)
{
    return region ? region[0] * region[1] * region[2] : 0;
}

static size_t pixel_size(cl_mem image)
{
    size_t size = 0;
    below.clGetImageInfo(image, CL_IMAGE_ELEMENT_SIZE, sizeof(size), &size, NULL);
    return size;
}

#define DEFINE_TRANSFERS(Verb, pointer)                                                            \
    static cl_int Verb##_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking,           \
                                size_t offset, size_t size, pointer host, cl_uint count,           \
                                const cl_event *waits, cl_event *event)                            \
    {                                                                                              \
        return below.clEnqueue##Verb##Buffer(queue, buffer, blocks(blocking, host, size), offset,  \
                                             size, host, count, waits, event);                     \
    }                                                                                              \
    static cl_int Verb##_rect(cl_command_queue queue, cl_mem buffer, cl_bool blocking,             \
                              const size_t *origin, const size_t *host_origin,                     \
                              const size_t *region, size_t row, size_t slice, size_t host_row,     \
                              size_t host_slice, pointer host, cl_uint count,                      \
                              const cl_event *waits, cl_event *event)                              \
    {                                                                                              \
        return below.clEnqueue##Verb##BufferRect(                                                  \
            queue, buffer, blocks(blocking, host, volume(region)), origin, host_origin, region,    \
            row, slice, host_row, host_slice, host, count, waits, event);                          \
    }                                                                                              \
    static cl_int Verb##_image(cl_command_queue queue, cl_mem image, cl_bool blocking,             \
                               const size_t *origin, const size_t *region, size_t row,             \
                               size_t slice, pointer host, cl_uint count, const cl_event *waits,   \
                               cl_event *event)                                                    \
    {                                                                                              \
        blocking = blocks(blocking, host, volume(region) * pixel_size(image));                     \
        return below.clEnqueue##Verb##Image(queue, image, blocking, origin, region, row, slice,    \
                                            host, count, waits, event);                            \
    }
DEFINE_TRANSFERS(Read, void *)
DEFINE_TRANSFERS(Write, const void *)

static cl_event create_user_event(cl_context context, cl_int *status)
{
    cl_event event = below.clCreateUserEvent(context, status);
    unset_events += event != NULL;
    return event;
}

static cl_int set_user_event(cl_event event, cl_int status)
{
    cl_int result = below.clSetUserEventStatus(event, status);
    unset_events -= !result;
    return result;
}

static bool gate_is_shut(void)
{
    const char *path = getenv("DISCRETE_GATE");
    return path && !access(path, F_OK);
}

static void *watch_gate(void *opened)
{
    while (gate_is_shut())
        usleep(2000);
    below.clSetUserEventStatus(opened, CL_COMPLETE);
    below.clReleaseEvent(opened);
    return NULL;
}

/* Crane's own kernels go on, as on a device with room for more than one. */
static bool is_gated(cl_kernel kernel)
{
    char name[64] = "";
    below.clGetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME, sizeof(name), name, NULL);
    return !strcmp(name, "advance");
}

static cl_int launch(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions,
                     const size_t *offset, const size_t *size, const size_t *local, cl_uint count,
                     const cl_event *waits, cl_event *event)
{
    if (!gate_is_shut() || !is_gated(kernel))
        return below.clEnqueueNDRangeKernel(queue, kernel, dimensions, offset, size, local, count,
                                            waits, event);
    cl_context context;
    cl_event all[count + 1];
    pthread_t thread;
    for (cl_uint i = 0; i < count; i++)
        all[i] = waits[i];
    below.clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof(context), &context, NULL);
    all[count] = below.clCreateUserEvent(context, NULL);
    cl_int status = below.clEnqueueNDRangeKernel(queue, kernel, dimensions, offset, size, local,
                                                 count + 1, all, event);
    if (pthread_create(&thread, NULL, watch_gate, all[count]) || pthread_detach(thread))
        abort();
    return status;
}

void play_transfers(cl_icd_dispatch *table)
{
    below = *table;
    table->clEnqueueMapBuffer = map_buffer;
    table->clEnqueueUnmapMemObject = unmap;
    table->clEnqueueReadBuffer = Read_buffer;
    table->clEnqueueWriteBuffer = Write_buffer;
    table->clEnqueueReadBufferRect = Read_rect;
    table->clEnqueueWriteBufferRect = Write_rect;
    table->clEnqueueReadImage = Read_image;
    table->clEnqueueWriteImage = Write_image;
    table->clCreateUserEvent = create_user_event;
    table->clSetUserEventStatus = set_user_event;
    table->clEnqueueNDRangeKernel = launch;
}
