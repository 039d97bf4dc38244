/*
 * A GPU of 96 GiB that takes none of the host's memory, for measuring Crane's own work at that
 * size.
 *
 * A buffer of 1 GiB or more is hollow: it holds only its first and last END bytes, and the rest
 * must stay zeros. It is address space that the driver takes for a small CL_MEM_USE_HOST_PTR
 * buffer, so real kernels reach its far end by real offsets. That needs a driver that uses such a
 * pointer as it is, as PoCL does. Crane's fingerprint kernel runs too, but skips the middle of a
 * range.
 *
 * If DISCRETE_HOLLOW is a path, each command appends a line with the bytes that crossed the bus.
 */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>

#include "tests/gpus/gpus.h"

#define MEMORY ((cl_ulong)96 << 30)
#define LEAST_HOLLOW ((size_t)1 << 30)
#define CHUNK ((size_t)64 << 10)
#define END (4 * CHUNK)
#define MAX_HOLLOWS 96

/* Of Crane's kernel. */
enum parameter {
    DATA = 0,
    LIST = 3,
    FIRST = 4,
    COUNT = 5,
};

struct hollow {
    cl_mem buffer;
    char *space;
    size_t size;
};

static cl_icd_dispatch below;
static int log_file;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct hollow hollows[MAX_HOLLOWS];
/* An executor sets a kernel's arguments and launches it from one thread. */
static _Thread_local cl_ulong arguments[COUNT + 1];

static void log_command(size_t bytes)
{
    if (log_file >= 0)
        dprintf(log_file, "%zu\n", bytes);
}

/* Puts `replacement`, if there is one, in the place of this buffer's entry, which it returns. */
static struct hollow look_up(cl_mem buffer, const struct hollow *replacement)
{
    struct hollow found = {0};
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < MAX_HOLLOWS; i++) {
        if (hollows[i].buffer == buffer) {
            found = hollows[i];
            hollows[i] = replacement ? *replacement : found;
            break;
        }
    }
    pthread_mutex_unlock(&lock);
    return found;
}

static void CL_CALLBACK forget(cl_mem buffer, void *unused)
{
    (void)unused;
    struct hollow hollow = look_up(buffer, &(struct hollow){0});
    munmap(hollow.space, hollow.size);
}

static cl_mem create_buffer(cl_context context, cl_mem_flags flags, size_t size, void *host,
                            cl_int *status)
{
    if (size < LEAST_HOLLOW)
        return below.clCreateBuffer(context, flags, size, host, status);
    char *space = mmap(NULL, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (host || space == MAP_FAILED)
        abort();
    madvise(space, size, MADV_NOHUGEPAGE);
    cl_mem buffer = below.clCreateBuffer(context, CL_MEM_USE_HOST_PTR, END, space, status);
    look_up(NULL, &(struct hollow){buffer, space, size});
    below.clSetMemObjectDestructorCallback(buffer, forget, NULL);
    return buffer;
}

/* A buffer to release, in which the driver finds these bytes at *offset. */
static cl_mem window(cl_mem buffer, size_t *offset, size_t size)
{
    struct hollow hollow = look_up(buffer, NULL);
    if (!hollow.space) {
        below.clRetainMemObject(buffer);
        return buffer;
    }
    if (*offset + size > hollow.size)
        abort();
    cl_context context;
    below.clGetMemObjectInfo(buffer, CL_MEM_CONTEXT, sizeof(context), &context, NULL);
    char *start = hollow.space + *offset - *offset % CHUNK;
    *offset %= CHUNK;
    return below.clCreateBuffer(context, CL_MEM_USE_HOST_PTR, *offset + size, start, NULL);
}

static cl_int read_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset,
                          size_t size, void *host, cl_uint count, const cl_event *waits,
                          cl_event *event)
{
    log_command(size);
    cl_mem part = window(buffer, &offset, size);
    cl_int status =
        below.clEnqueueReadBuffer(queue, part, blocking, offset, size, host, count, waits, event);
    below.clReleaseMemObject(part);
    return status;
}

static cl_int write_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset,
                           size_t size, const void *host, cl_uint count, const cl_event *waits,
                           cl_event *event)
{
    struct hollow hollow = look_up(buffer, NULL);
    if (hollow.space && offset + size > END && offset < hollow.size - END)
        abort();
    log_command(size);
    cl_mem part = window(buffer, &offset, size);
    cl_int status =
        below.clEnqueueWriteBuffer(queue, part, blocking, offset, size, host, count, waits, event);
    below.clReleaseMemObject(part);
    return status;
}

/* The part of the range from `start` to `stop` that is in one of the ends. Returns its size. */
static size_t clip(struct hollow hollow, bool far, size_t *start, size_t stop)
{
    size_t from = far ? hollow.size - END : 0, to = from + END;
    *start = *start > from ? *start : from;
    stop = stop < to ? stop : to;
    return stop > *start ? stop - *start : 0;
}

/* Only Crane fills a hollow buffer: with zeros, and on a queue that runs in order. */
static cl_int fill_buffer(cl_command_queue queue, cl_mem buffer, const void *pattern,
                          size_t pattern_size, size_t offset, size_t size, cl_uint count,
                          const cl_event *waits, cl_event *event)
{
    struct hollow hollow = look_up(buffer, NULL);
    log_command(0);
    if (!hollow.space)
        return below.clEnqueueFillBuffer(queue, buffer, pattern, pattern_size, offset, size, count,
                                         waits, event);
    cl_int status = CL_SUCCESS;
    for (int far = 0; far < 2 && !status; far++) {
        size_t start = offset, length = clip(hollow, far, &start, offset + size);
        if (!length)
            continue;
        cl_mem part = window(buffer, &start, length);
        status = below.clEnqueueFillBuffer(queue, part, pattern, pattern_size, start, length, count,
                                           waits, NULL);
        below.clReleaseMemObject(part);
    }
    return status || !event ? status : below.clEnqueueMarkerWithWaitList(queue, 0, NULL, event);
}

static cl_int set_argument(cl_kernel kernel, cl_uint index, size_t size, const void *value)
{
    if (index <= COUNT && value && size == sizeof(*arguments))
        memcpy(&arguments[index], value, size);
    return below.clSetKernelArg(kernel, index, size, value);
}

/* The hollow buffer, if this launch fingerprints a range of one that is longer than its ends. */
static struct hollow swept_by(cl_kernel kernel)
{
    char name[sizeof("fingerprint")] = "";
    cl_mem data;
    memcpy(&data, &arguments[DATA], sizeof(data));
    below.clGetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME, sizeof(name), name, NULL);
    bool sweeps =
        !strcmp(name, "fingerprint") && !arguments[LIST] && arguments[COUNT] > END / CHUNK;
    return sweeps ? look_up(data, NULL) : (struct hollow){0};
}

static cl_int launch(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions,
                     const size_t *offset, const size_t *size, const size_t *local, cl_uint count,
                     const cl_event *waits, cl_event *event)
{
    struct hollow hollow = swept_by(kernel);
    log_command(0);
    if (!hollow.space)
        return below.clEnqueueNDRangeKernel(queue, kernel, dimensions, offset, size, local, count,
                                            waits, event);
    cl_int status = CL_SUCCESS;
    for (int far = 0; far < 2 && !status; far++) {
        size_t start = arguments[FIRST] * CHUNK;
        cl_ulong chunks = clip(hollow, far, &start, start + arguments[COUNT] * CHUNK) / CHUNK;
        cl_ulong first = start / CHUNK;
        size_t items = chunks * *local;
        below.clSetKernelArg(kernel, FIRST, sizeof(first), &first);
        below.clSetKernelArg(kernel, COUNT, sizeof(chunks), &chunks);
        if (chunks)
            status = below.clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &items, local, count,
                                                  waits, NULL);
    }
    return status || !event ? status : below.clEnqueueMarkerWithWaitList(queue, 0, NULL, event);
}

static cl_int device_info(cl_device_id device, cl_device_info param, size_t capacity, void *value,
                          size_t *size)
{
    if (param == CL_DEVICE_GLOBAL_MEM_SIZE || param == CL_DEVICE_MAX_MEM_ALLOC_SIZE)
        return ANSWER(cl_ulong, MEMORY);
    return below.clGetDeviceInfo(device, param, capacity, value, size);
}

void play_hollow(const char *log, cl_icd_dispatch *table)
{
    log_file = open(log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    below = *table;
    table->clGetDeviceInfo = device_info;
    table->clCreateBuffer = create_buffer;
    table->clEnqueueReadBuffer = read_buffer;
    table->clEnqueueWriteBuffer = write_buffer;
    table->clEnqueueFillBuffer = fill_buffer;
    table->clSetKernelArg = set_argument;
    table->clEnqueueNDRangeKernel = launch;
}
