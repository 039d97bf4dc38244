/*
 * An OpenCL driver whose kernels only wait, as a GPU's do from the host's side. A CPU driver
 * competes with Crane for the cores, and this one does not.
 *
 * A kernel takes a microsecond for each work-item and computes nothing, so a transfer can be done
 * as soon as it is enqueued. Waits spin, as NVIDIA's do. It has just what calls.c needs.
 */
#include "crane/base/bytes.h"
#include "crane/base/opencl.h"
#include "crane/base/system.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

/* Every kind of object. */
struct object {
    const cl_icd_dispatch *dispatch;
    _Atomic unsigned references;
    _Atomic int64_t ends_at; /* a queue's or an event's */
    _Alignas(64) char data[];
};

#define OBJECT(handle) ((struct object *)(handle))
#define INFO size_t capacity, void *value, size_t *size
#define ANSWER(type, ...)                                                                          \
    answer((struct bytes){&(type){__VA_ARGS__}, sizeof(type)}, capacity, value, size)
#define TEXT(text) answer(BYTES_OF(text), capacity, value, size)
#define ORDER cl_uint count, const cl_event *waits, cl_event *event

static cl_icd_dispatch dispatch;
static struct object platform = {&dispatch}, device = {&dispatch};

static cl_int answer(struct bytes bytes, INFO)
{
    if (value && capacity < bytes.size)
        return CL_INVALID_VALUE;
    if (value)
        memcpy(value, bytes.data, bytes.size);
    if (size)
        *size = bytes.size;
    return CL_SUCCESS;
}

static void *create(size_t size, cl_int *status)
{
    struct object *object = aligned_alloc(64, (sizeof(*object) + size + 63) / 64 * 64);
    if (object)
        *object = (struct object){&dispatch, 1};
    if (status)
        *status = object ? CL_SUCCESS : CL_OUT_OF_HOST_MEMORY;
    return object;
}

static cl_int retain(void *object)
{
    OBJECT(object)->references++;
    return CL_SUCCESS;
}

static cl_int release(void *object)
{
    if (!--OBJECT(object)->references)
        free(object);
    return CL_SUCCESS;
}

static cl_int succeed(void)
{
    return CL_SUCCESS;
}

static cl_int refuse(void)
{
    return CL_INVALID_VALUE;
}

static cl_int list(void *only, cl_uint capacity, void *all, cl_uint *count)
{
    if (all && capacity)
        *(void **)all = only;
    if (count)
        *count = 1;
    return CL_SUCCESS;
}

static cl_int list_platforms(cl_uint capacity, cl_platform_id *all, cl_uint *count)
{
    return list(&platform, capacity, all, count);
}

static cl_int list_devices(cl_platform_id owner, cl_device_type type, cl_uint capacity,
                           cl_device_id *all, cl_uint *count)
{
    return list(&device, capacity, all, count);
}

/* No two kinds of object have a query in common. */
static cl_int query(void *object, cl_uint param, INFO)
{
    switch (param) {
    case CL_PLATFORM_NAME:
    case CL_PLATFORM_ICD_SUFFIX_KHR:
    case CL_DEVICE_NAME:
    case CL_DRIVER_VERSION:
        return TEXT("simulated");
    case CL_PLATFORM_VERSION:
    case CL_DEVICE_VERSION:
        return TEXT("OpenCL 1.2 simulated");
    case CL_PLATFORM_EXTENSIONS:
    case CL_DEVICE_EXTENSIONS:
        return TEXT("cl_khr_icd");
    case CL_DEVICE_TYPE:
        return ANSWER(cl_device_type, CL_DEVICE_TYPE_GPU);
    case CL_DEVICE_GLOBAL_MEM_SIZE:
    case CL_DEVICE_MAX_MEM_ALLOC_SIZE:
        return ANSWER(cl_ulong, 1 << 30);
    case CL_DEVICE_MAX_WORK_GROUP_SIZE:
        return ANSWER(size_t, 256);
    case CL_DEVICE_MAX_WORK_ITEM_SIZES:
        return ANSWER(size_t[3], 256, 256, 256);
    case CL_DEVICE_COMPILER_AVAILABLE:
        return ANSWER(cl_bool, CL_TRUE);
    case CL_PROGRAM_KERNEL_NAMES:
        return TEXT("add");
    case CL_KERNEL_NUM_ARGS:
        return ANSWER(cl_uint, 2);
    case CL_EVENT_COMMAND_EXECUTION_STATUS:
        return ANSWER(cl_int, now() < OBJECT(object)->ends_at ? CL_RUNNING : CL_COMPLETE);
    default:
        return CL_INVALID_VALUE;
    }
}

static cl_int query_for_device(void *object, cl_device_id target, cl_uint param, INFO)
{
    return param == CL_PROGRAM_BINARY_TYPE      ? ANSWER(cl_uint, CL_PROGRAM_BINARY_TYPE_EXECUTABLE)
           : param == CL_KERNEL_WORK_GROUP_SIZE ? ANSWER(size_t, 256)
                                                : CL_INVALID_VALUE;
}

static cl_context create_context(const cl_context_properties *properties, cl_uint count,
                                 const cl_device_id *devices, void *notify, void *data,
                                 cl_int *status)
{
    return create(0, status);
}

static cl_command_queue create_queue(cl_context context, cl_device_id target,
                                     cl_command_queue_properties properties, cl_int *status)
{
    return create(0, status);
}

static cl_program create_program(cl_context context, cl_uint count, const char **texts,
                                 const size_t *sizes, cl_int *status)
{
    return create(0, status);
}

static cl_kernel create_kernel(cl_program program, const char *name, cl_int *status)
{
    return create(0, status);
}

static cl_int set_argument(cl_kernel kernel, cl_uint index, size_t size, const void *value)
{
    return size == sizeof(cl_mem) ? CL_SUCCESS : CL_INVALID_ARG_SIZE;
}

static cl_mem create_buffer(cl_context context, cl_mem_flags flags, size_t size, void *host,
                            cl_int *status)
{
    struct object *buffer = create(size, status);
    if (buffer && host)
        memcpy(buffer->data, host, size);
    return (cl_mem)buffer;
}

static cl_int await(void *object)
{
    while (now() < OBJECT(object)->ends_at)
        continue;
    return CL_SUCCESS;
}

static cl_int await_events(cl_uint count, const cl_event *events)
{
    for (cl_uint i = 0; i < count; i++)
        await(events[i]);
    return CL_SUCCESS;
}

static cl_int enqueue(cl_command_queue queue, int64_t length, bool blocks, ORDER)
{
    int64_t time = now(), starts_at = MAX(time, OBJECT(queue)->ends_at);
    for (cl_uint i = 0; i < count; i++)
        starts_at = MAX(starts_at, OBJECT(waits[i])->ends_at);
    OBJECT(queue)->ends_at = starts_at + length;
    if (event && !(*event = create(0, NULL)))
        return CL_OUT_OF_HOST_MEMORY;
    if (event)
        OBJECT(*event)->ends_at = starts_at + length;
    return blocks ? await(queue) : CL_SUCCESS;
}

static cl_int launch(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions,
                     const size_t *offset, const size_t *size, const size_t *local, ORDER)
{
    return enqueue(queue, (int64_t)*size * MICROSECOND, false, count, waits, event);
}

static cl_int mark(cl_command_queue queue, ORDER)
{
    return enqueue(queue, 0, false, count, waits, event);
}

static cl_int read_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, size_t offset,
                          size_t size, void *host, ORDER)
{
    memcpy(host, OBJECT(buffer)->data + offset, size);
    return enqueue(queue, 0, blocks, count, waits, event);
}

static cl_int write_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, size_t offset,
                           size_t size, const void *host, ORDER)
{
    memcpy(OBJECT(buffer)->data + offset, host, size);
    return enqueue(queue, 0, blocks, count, waits, event);
}

/* Only Crane's pinned blocks are mapped. */
static void *map(cl_command_queue queue, cl_mem buffer, cl_bool blocks, cl_map_flags flags,
                 size_t offset, size_t size, ORDER, cl_int *status)
{
    *status = enqueue(queue, 0, blocks, count, waits, event);
    return OBJECT(buffer)->data + offset;
}

static cl_int unmap(cl_command_queue queue, cl_mem buffer, void *start, ORDER)
{
    return mark(queue, count, waits, event);
}

static void *find_extension(cl_platform_id owner, const char *name)
{
    return NULL;
}

#define AS(function) ((void *)(function))

static cl_icd_dispatch dispatch = {
    .clGetPlatformInfo = AS(query),
    .clGetDeviceInfo = AS(query),
    .clGetProgramInfo = AS(query),
    .clGetKernelInfo = AS(query),
    .clGetEventInfo = AS(query),
    .clGetProgramBuildInfo = AS(query_for_device),
    .clGetKernelWorkGroupInfo = AS(query_for_device),
    .clGetKernelArgInfo = AS(refuse),
    .clGetSupportedImageFormats = AS(refuse),
    .clSetEventCallback = AS(refuse),
    .clGetExtensionFunctionAddressForPlatform = find_extension,
    .clGetDeviceIDs = list_devices,
    .clCreateContext = AS(create_context),
    .clCreateCommandQueue = create_queue,
    .clCreateProgramWithSource = create_program,
    .clBuildProgram = AS(succeed),
    .clCreateKernel = create_kernel,
    .clSetKernelArg = set_argument,
    .clCreateBuffer = create_buffer,
    .clEnqueueNDRangeKernel = launch,
    .clEnqueueMarkerWithWaitList = mark,
    .clEnqueueReadBuffer = read_buffer,
    .clEnqueueWriteBuffer = write_buffer,
    .clEnqueueMapBuffer = map,
    .clEnqueueUnmapMemObject = unmap,
    .clFlush = AS(succeed),
    .clFinish = AS(await),
    .clWaitForEvents = await_events,
    .clRetainMemObject = AS(retain),
    .clRetainEvent = AS(retain),
    .clReleaseContext = AS(release),
    .clReleaseCommandQueue = AS(release),
    .clReleaseProgram = AS(release),
    .clReleaseKernel = AS(release),
    .clReleaseMemObject = AS(release),
    .clReleaseEvent = AS(release),
};

EXPORTED void *clGetExtensionFunctionAddress(const char *name)
{
    return !strcmp(name, "clIcdGetPlatformIDsKHR") ? AS(list_platforms)
           : !strcmp(name, "clGetPlatformInfo")    ? AS(query)
                                                   : NULL;
}
