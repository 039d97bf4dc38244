/*
 * An ICD that makes a CPU driver take the liberties that a discrete GPU's may:
 *
 * - it says that it is a GPU with memory of its own;
 * - no command starts until its queue is flushed;
 * - a buffer of more than ROOM bytes is granted, and fails at each use;
 * - a CL_MEM_USE_HOST_PTR buffer is a copy, which goes back to the host whenever it is read;
 * - it chooses the addresses of SVM, as any GPU's driver does;
 * - an event's callback runs before its status is brought up to date.
 *
 * DISCRETE_WRAPS names the driver. With DISCRETE_OLD the device is also of OpenCL 1.2, has small
 * work-groups, little constant memory and 32-bit ranges, and cannot map much.
 * DISCRETE_PLAYS adds the ways of "nvidia", "amd" or "intel", which are in gpus/.
 * While the FIFO that DISCRETE_PIN_GATE names exists, pinning memory waits for a writer to it.
 * With DISCRETE_HOLLOW it has the vast, empty memory of gpus/hollow.c.
 *
 * It patches the driver's own dispatch table, so that no object needs a wrapper.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/gpus/gpus.h"

#define ROOM ((size_t)200 << 20)
#define OLD_MAP_SIZE ((size_t)1 << 20)
#define OLD_WORK_GROUP ((size_t)16)
#define OLD_CONSTANT_SIZE ((cl_ulong)64 << 10)
#define MAX_GATES 256
#define MAX_SVM 256

static cl_icd_dispatch real;
static clIcdGetPlatformIDsKHR_fn real_platforms;
static bool old;
static const char *hollow;

/* Holding commands back. A queue's unflushed commands stand behind a barrier on a user event. */

static pthread_mutex_t gates_lock = PTHREAD_MUTEX_INITIALIZER;
static struct gate {
    cl_command_queue queue;
    cl_event event;
} gates[MAX_GATES];

static struct gate *gate_of(cl_command_queue queue)
{
    for (size_t i = 0; i < MAX_GATES; i++) {
        if (gates[i].queue == queue)
            return &gates[i];
    }
    return NULL;
}

static void hold(cl_command_queue queue)
{
    pthread_mutex_lock(&gates_lock);
    if (!gate_of(queue)) {
        cl_context context;
        struct gate *gate = gate_of(NULL);
        if (!gate ||
            real.clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof(context), &context, NULL))
            abort();
        *gate = (struct gate){queue, real.clCreateUserEvent(context, NULL)};
        /* In PoCL a barrier with a wait list takes the place of the last one. A marker obeys it. */
        cl_event marker;
        real.clEnqueueMarkerWithWaitList(queue, 1, &gate->event, &marker);
        real.clEnqueueBarrierWithWaitList(queue, 1, &marker, NULL);
        real.clReleaseEvent(marker);
    }
    pthread_mutex_unlock(&gates_lock);
}

static cl_int flush(cl_command_queue queue)
{
    pthread_mutex_lock(&gates_lock);
    struct gate *gate = gate_of(queue);
    cl_event event = gate ? gate->event : NULL;
    if (gate)
        *gate = (struct gate){0};
    pthread_mutex_unlock(&gates_lock);
    if (event) {
        real.clSetUserEventStatus(event, CL_COMPLETE);
        real.clReleaseEvent(event);
    }
    return real.clFlush(queue);
}

static cl_int finish(cl_command_queue queue)
{
    flush(queue);
    return real.clFinish(queue);
}

static cl_int release_queue(cl_command_queue queue)
{
    flush(queue);
    return real.clReleaseCommandQueue(queue);
}

/* Late status. One event at a time lags, until somebody waits for it. */

static _Atomic(cl_event) lagging;
bool calls_back_early = true;

struct callback {
    void(CL_CALLBACK *notify)(cl_event, cl_int, void *);
    void *data;
};

static void CL_CALLBACK call_early(cl_event event, cl_int status, void *argument)
{
    struct callback callback = *(struct callback *)argument;
    free(argument);
    if (status == CL_COMPLETE && calls_back_early) {
        real.clRetainEvent(event);
        cl_event previous = atomic_exchange(&lagging, event);
        if (previous)
            real.clReleaseEvent(previous);
    }
    callback.notify(event, status, callback.data);
}

static cl_int set_callback(cl_event event, cl_int status,
                           void(CL_CALLBACK *notify)(cl_event, cl_int, void *), void *data)
{
    struct callback *callback = malloc(sizeof(*callback));
    if (!callback)
        return CL_OUT_OF_HOST_MEMORY;
    *callback = (struct callback){notify, data};
    return real.clSetEventCallback(event, status, call_early, callback);
}

static cl_int event_info(cl_event event, cl_event_info param, size_t capacity, void *value,
                         size_t *size)
{
    cl_int status = real.clGetEventInfo(event, param, capacity, value, size);
    if (!status && value && param == CL_EVENT_COMMAND_EXECUTION_STATUS && event == lagging)
        *(cl_int *)value = CL_RUNNING;
    return status;
}

static cl_int wait_for_events(cl_uint count, const cl_event *events)
{
    for (cl_uint i = 0; i < count; i++) {
        cl_command_queue queue = NULL;
        real.clGetEventInfo(events[i], CL_EVENT_COMMAND_QUEUE, sizeof(queue), &queue, NULL);
        if (queue)
            flush(queue);
    }
    cl_int status = real.clWaitForEvents(count, events);
    for (cl_uint i = 0; i < count; i++) {
        if (atomic_compare_exchange_strong(&lagging, &(cl_event){events[i]}, NULL))
            real.clReleaseEvent(events[i]);
    }
    return status;
}

/* Memory. Only the newest buffer of each special kind is followed. */

static _Atomic(cl_mem) unbacked, cached;
static _Atomic(cl_kernel) uses_unbacked;
static void *cached_host;
static size_t cached_size;

/* A buffer over SVM is that very memory. Other host memory is taken to have a copy. */
static _Atomic(void *) svm[MAX_SVM];

static bool replace_svm(void *from, void *to)
{
    for (size_t i = 0; i < MAX_SVM; i++) {
        if (atomic_compare_exchange_strong(&svm[i], &(void *){from}, to))
            return true;
    }
    return false;
}

static void *allocate_svm(cl_context context, cl_svm_mem_flags flags, size_t size,
                          cl_uint alignment)
{
    void *pointer = real.clSVMAlloc(context, flags, size, alignment);
    if (!replace_svm(NULL, pointer))
        abort();
    return pointer;
}

static void free_svm(cl_context context, void *pointer)
{
    replace_svm(pointer, NULL);
    real.clSVMFree(context, pointer);
}

static cl_mem create_buffer(cl_context context, cl_mem_flags flags, size_t size, void *host,
                            cl_int *status)
{
    const char *fifo = getenv("DISCRETE_PIN_GATE");
    if (fifo && flags & CL_MEM_ALLOC_HOST_PTR && !access(fifo, F_OK))
        close(open(fifo, O_RDONLY));
    bool caches = flags & CL_MEM_USE_HOST_PTR && !replace_svm(host, host);
    if (caches)
        flags ^= CL_MEM_USE_HOST_PTR | CL_MEM_COPY_HOST_PTR;
    cl_mem buffer = real.clCreateBuffer(context, flags, size, host, status);
    /* The address may have been that of a buffer that is gone. */
    atomic_compare_exchange_strong(&unbacked, &(cl_mem){buffer}, NULL);
    atomic_compare_exchange_strong(&cached, &(cl_mem){buffer}, NULL);
    if (size > ROOM && !hollow)
        unbacked = buffer;
    if (caches) {
        cached_host = host;
        cached_size = size;
        cached = buffer;
    }
    return buffer;
}

static bool overfills_constant_memory(cl_kernel kernel, cl_uint index, const cl_mem *buffer)
{
    cl_kernel_arg_address_qualifier space = 0;
    size_t size = 0;
    real.clGetKernelArgInfo(kernel, index, CL_KERNEL_ARG_ADDRESS_QUALIFIER, sizeof(space), &space,
                            NULL);
    if (space == CL_KERNEL_ARG_ADDRESS_CONSTANT && buffer && *buffer)
        real.clGetMemObjectInfo(*buffer, CL_MEM_SIZE, sizeof(size), &size, NULL);
    return size > OLD_CONSTANT_SIZE;
}

static cl_int set_argument(cl_kernel kernel, cl_uint index, size_t size, const void *value)
{
    if (old && size == sizeof(cl_mem) && overfills_constant_memory(kernel, index, value))
        return CL_OUT_OF_RESOURCES;
    if (index == 0) {
        if (unbacked && value && size == sizeof(cl_mem) && *(const cl_mem *)value == unbacked)
            uses_unbacked = kernel;
        else
            atomic_compare_exchange_strong(&uses_unbacked, &(cl_kernel){kernel}, NULL);
    }
    return real.clSetKernelArg(kernel, index, size, value);
}

/*
 * Commands. Every parameter of a clEnqueue* is an integer or a pointer, and there are at most 14,
 * so one signature passes on any of them. The second is the buffer or kernel, if there is one.
 */

#define WORDS                                                                                      \
    size_t c, size_t d, size_t e, size_t f, size_t g, size_t h, size_t i, size_t j, size_t k,      \
        size_t l, size_t m, size_t n
#define PASS(name)                                                                                 \
    ((cl_int(*)(cl_command_queue, void *, WORDS))(void (*)(void))real.clEnqueue##name)(            \
        queue, operand, c, d, e, f, g, h, i, j, k, l, m, n)

#define FOR_EACH_COMMAND(X)                                                                        \
    X(ReadBufferRect, (cl_bool)c)                                                                  \
    X(WriteBuffer, (cl_bool)c)                                                                     \
    X(WriteBufferRect, (cl_bool)c)                                                                 \
    X(ReadImage, (cl_bool)c)                                                                       \
    X(WriteImage, (cl_bool)c)                                                                      \
    X(CopyBuffer, false)                                                                           \
    X(CopyBufferRect, false)                                                                       \
    X(CopyImage, false)                                                                            \
    X(CopyImageToBuffer, false)                                                                    \
    X(CopyBufferToImage, false)                                                                    \
    X(FillBuffer, false)                                                                           \
    X(FillImage, false)                                                                            \
    X(UnmapMemObject, false)                                                                       \
    X(MarkerWithWaitList, false)                                                                   \
    X(BarrierWithWaitList, false)

static cl_int admit(cl_command_queue queue, const void *operand, bool blocking)
{
    if (operand && (operand == unbacked || operand == uses_unbacked))
        return CL_MEM_OBJECT_ALLOCATION_FAILURE;
    if (blocking)
        return flush(queue);
    hold(queue);
    return CL_SUCCESS;
}

#define DEFINE_COMMAND(name, blocking)                                                             \
    static cl_int enqueue_##name(cl_command_queue queue, void *operand, WORDS)                     \
    {                                                                                              \
        cl_int status = admit(queue, operand, blocking);                                           \
        return status ? status : PASS(name);                                                       \
    }
FOR_EACH_COMMAND(DEFINE_COMMAND)

static cl_int read_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset,
                          size_t size, void *host, cl_uint count, const cl_event *waits,
                          cl_event *event)
{
    cl_int status = admit(queue, buffer, blocking);
    if (!status && buffer == cached)
        status = real.clEnqueueReadBuffer(queue, buffer, CL_FALSE, 0, cached_size, cached_host,
                                          count, waits, NULL);
    return status ? status
                  : real.clEnqueueReadBuffer(queue, buffer, blocking, offset, size, host, count,
                                             waits, event);
}

static void *map_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, cl_map_flags flags,
                        size_t offset, size_t size, cl_uint count, const cl_event *waits,
                        cl_event *event, cl_int *status)
{
    *status = old && size > OLD_MAP_SIZE ? CL_MAP_FAILURE : admit(queue, buffer, blocking);
    return *status ? NULL
                   : real.clEnqueueMapBuffer(queue, buffer, blocking, flags, offset, size, count,
                                             waits, event, status);
}

static cl_int migrate(cl_command_queue queue, cl_uint memory_count, const cl_mem *memories,
                      cl_mem_migration_flags flags, cl_uint count, const cl_event *waits,
                      cl_event *event)
{
    cl_int status = admit(queue, memories[0], false);
    return status ? status
                  : real.clEnqueueMigrateMemObjects(queue, memory_count, memories, flags, count,
                                                    waits, event);
}

static cl_int launch(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions,
                     const size_t *offset, const size_t *size, const size_t *local, cl_uint count,
                     const cl_event *waits, cl_event *event)
{
    if (old && local && local[0] > OLD_WORK_GROUP)
        return CL_INVALID_WORK_GROUP_SIZE;
    if (old && offset && offset[0] + size[0] > UINT32_MAX)
        return CL_INVALID_GLOBAL_OFFSET;
    cl_int status = admit(queue, kernel, false);
    return status ? status
                  : real.clEnqueueNDRangeKernel(queue, kernel, dimensions, offset, size, local,
                                                count, waits, event);
}

/* An old device divides by way of the reciprocal, whatever it is asked. */
static cl_int build(cl_program program, cl_uint count, const cl_device_id *devices,
                    const char *options, void(CL_CALLBACK *notify)(cl_program, void *), void *data)
{
    if (old && options && strstr(options, "-cl-fp32-correctly-rounded-divide-sqrt"))
        options = "-cl-kernel-arg-info -cl-fast-relaxed-math";
    return real.clBuildProgram(program, count, devices, options, notify, data);
}

/* Queries */

static cl_int device_info(cl_device_id device, cl_device_info param, size_t capacity, void *value,
                          size_t *size)
{
    if (old && param == CL_DEVICE_MAX_NUM_SUB_GROUPS)
        return CL_INVALID_VALUE;
    cl_int status = real.clGetDeviceInfo(device, param, capacity, value, size);
    if (status || !value)
        return status;
    if (param == CL_DEVICE_TYPE)
        *(cl_device_type *)value = CL_DEVICE_TYPE_GPU;
    else if (param == CL_DEVICE_HOST_UNIFIED_MEMORY)
        *(cl_bool *)value = CL_FALSE;
    else if (old && param == CL_DEVICE_MAX_WORK_GROUP_SIZE)
        *(size_t *)value = OLD_WORK_GROUP;
    else if (old && param == CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE)
        *(cl_ulong *)value = OLD_CONSTANT_SIZE;
    else if (old && param == CL_DEVICE_SINGLE_FP_CONFIG)
        *(cl_device_fp_config *)value &= ~CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
    else if (old && param == CL_DEVICE_VERSION)
        memcpy((char *)value + strlen("OpenCL "), "1.2", sizeof(char[3]));
    return CL_SUCCESS;
}

/* Loading */

static void patch(cl_icd_dispatch *table)
{
    size_t lead = (uintptr_t)table % (size_t)getpagesize();
    if (mprotect((char *)table - lead, lead + sizeof(*table), PROT_READ | PROT_WRITE))
        abort();
    if (hollow)
        play_hollow(hollow, table);
    real = *table;
#define PATCH_COMMAND(name, blocking) table->clEnqueue##name = (void *)enqueue_##name;
    FOR_EACH_COMMAND(PATCH_COMMAND)
    table->clEnqueueReadBuffer = read_buffer;
    table->clEnqueueMapBuffer = map_buffer;
    table->clEnqueueMigrateMemObjects = migrate;
    table->clEnqueueNDRangeKernel = launch;
    table->clFlush = flush;
    table->clFinish = finish;
    table->clReleaseCommandQueue = release_queue;
    table->clWaitForEvents = wait_for_events;
    table->clSetEventCallback = set_callback;
    table->clGetEventInfo = event_info;
    table->clCreateBuffer = create_buffer;
    table->clSVMAlloc = allocate_svm;
    table->clSVMFree = free_svm;
    table->clSetKernelArg = set_argument;
    table->clBuildProgram = build;
    table->clGetDeviceInfo = device_info;
    /* An old driver's table ends before the entries of 2.0. */
    if (old)
        memset(&table->clCreateCommandQueueWithProperties, 0,
               sizeof(*table) - offsetof(cl_icd_dispatch, clCreateCommandQueueWithProperties));
}

static void load(void)
{
    const char *path = getenv("DISCRETE_WRAPS");
    void *library = path ? dlopen(path, RTLD_NOW) : NULL;
    void *(*find)(const char *) = library ? dlsym(library, "clGetExtensionFunctionAddress") : NULL;
    cl_platform_id platform;
    real_platforms = find ? find("clIcdGetPlatformIDsKHR") : NULL;
    if (!real_platforms || real_platforms(1, &platform, NULL))
        abort();
    old = getenv("DISCRETE_OLD");
    hollow = getenv("DISCRETE_HOLLOW");
    cl_icd_dispatch *table = *(cl_icd_dispatch **)platform;
    patch(table);
    const char *played = getenv("DISCRETE_PLAYS");
    if (played)
        play_vendor(played, table);
}

static cl_int list_platforms(cl_uint capacity, cl_platform_id *platforms, cl_uint *count)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return real_platforms(capacity, platforms, count);
}

static cl_int platform_info(cl_platform_id platform, cl_platform_info param, size_t capacity,
                            void *value, size_t *size)
{
    return real.clGetPlatformInfo(platform, param, capacity, value, size);
}

void *clGetExtensionFunctionAddress(const char *name)
{
    return !strcmp(name, "clIcdGetPlatformIDsKHR") ? (void *)list_platforms
           : !strcmp(name, "clGetPlatformInfo")    ? (void *)platform_info
                                                   : NULL;
}
