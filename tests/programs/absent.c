/*
 * Only for use under Crane: what it cannot carry is absent in every query and every call, as
 * appendix H of the OpenCL 3.0 specification lays down.
 */
#include "check.h"

#include <CL/cl_ext.h>
#include <CL/cl_gl.h>

#define UNSUPPORTED(call) RETURNS(CL_INVALID_OPERATION, call)

static struct buffer data;
static char host[64];

static bool has_feature(const char *name)
{
    cl_name_version features[256];
    size_t size;
    CL(clGetDeviceInfo(device, CL_DEVICE_OPENCL_C_FEATURES, sizeof(features), features, &size));
    for (size_t i = 0; i < size / sizeof(features[0]); i++)
        if (strcmp(features[i].name, name) == 0)
            return true;
    return false;
}

static void no_extensions(void)
{
    static const char *const words[] = {
        "_svm",      "device_fission", "partition", "device_side",    "_gl_sharing",
        "_gl_event", "_egl_",          "_pipe",     "command_buffer",
    };
    const char *lists[] = {TEXT(clGetDeviceInfo, device, CL_DEVICE_EXTENSIONS),
                           TEXT(clGetPlatformInfo, platform, CL_PLATFORM_EXTENSIONS)};
    cl_name_version versioned[256];
    size_t size;
    CL(clGetDeviceInfo(device, CL_DEVICE_EXTENSIONS_WITH_VERSION, sizeof(versioned), versioned,
                       &size));
    for (size_t i = 0; i < size / sizeof(versioned[0]); i++)
        CHECK(strstr(lists[0], versioned[i].name));
    for (size_t i = 0; i < COUNT(words); i++)
        if (strstr(lists[0], words[i]) || strstr(lists[1], words[i]))
            fail("an extension has \"%s\" in its name", words[i]);

    /* OpenCL 2.x would promise SVM, and 3.1 SPIR-V and sub-groups. */
    CHECK(!strncmp(TEXT(clGetPlatformInfo, platform, CL_PLATFORM_VERSION), "OpenCL 3.0 ", 11));
    CHECK(!strncmp(TEXT(clGetDeviceInfo, device, CL_DEVICE_VERSION), "OpenCL 3.0 ", 11));
    CHECK(DEVICE_INFO(cl_version, CL_DEVICE_NUMERIC_VERSION) >> 12 ==
          CL_MAKE_VERSION(3, 0, 0) >> 12);
}

static void no_concurrent_access(void)
{
    const cl_bitfield in_turn =
        CL_UNIFIED_SHARED_MEMORY_ACCESS_INTEL | CL_UNIFIED_SHARED_MEMORY_ATOMIC_ACCESS_INTEL;
    bool has_usm = strstr(TEXT(clGetDeviceInfo, device, CL_DEVICE_EXTENSIONS), "shared_memory");
    CHECK(has_usm == !!clGetExtensionFunctionAddressForPlatform(platform, "clDeviceMemAllocINTEL"));
    for (cl_uint i = 0; has_usm && i < 4; i++)
        CHECK(!(DEVICE_INFO(cl_bitfield, CL_DEVICE_HOST_MEM_CAPABILITIES_INTEL + i) & ~in_turn));
    CHECK(!has_usm || !DEVICE_INFO(cl_bitfield, CL_DEVICE_SHARED_SYSTEM_MEM_CAPABILITIES_INTEL));
}

static void no_fine_grain_svm(void)
{
    cl_bitfield capabilities = DEVICE_INFO(cl_bitfield, CL_DEVICE_SVM_CAPABILITIES);
    CHECK(!(capabilities & ~CL_DEVICE_SVM_COARSE_GRAIN_BUFFER));
    CHECK(!INFO(cl_bool, clGetMemObjectInfo, data.mem, CL_MEM_USES_SVM_POINTER));
    CHECK(!clSVMAlloc(context, CL_MEM_SVM_FINE_GRAIN_BUFFER, 64, 0));
    CHECK(!clSVMAlloc(context, CL_MEM_SVM_FINE_GRAIN_BUFFER | CL_MEM_SVM_ATOMICS, 64, 0));
    UNSUPPORTED(clSetKernelExecInfo(advance, CL_KERNEL_EXEC_INFO_SVM_FINE_GRAIN_SYSTEM,
                                    sizeof(cl_bool), &(cl_bool){CL_TRUE}));
    if (capabilities) {
        RETURNS(CL_INVALID_ARG_VALUE, clSetKernelArgSVMPointer(advance, 0, host));
        return;
    }
    CHECK(!clSVMAlloc(context, CL_MEM_READ_WRITE, 64, 0));
    clSVMFree(context, NULL);
    void *pointers[] = {host};
    UNSUPPORTED(clEnqueueSVMFree(queue, 1, pointers, NULL, NULL, NO_EVENTS));
    UNSUPPORTED(clEnqueueSVMMemcpy(queue, CL_TRUE, host, host + 8, 4, NO_EVENTS));
    UNSUPPORTED(clEnqueueSVMMemFill(queue, host, "", 1, 4, NO_EVENTS));
    UNSUPPORTED(clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_READ, host, 4, NO_EVENTS));
    UNSUPPORTED(clEnqueueSVMUnmap(queue, host, NO_EVENTS));
    UNSUPPORTED(clEnqueueSVMMigrateMem(queue, 1, (const void **)pointers, NULL, 0, NO_EVENTS));
    UNSUPPORTED(clSetKernelArgSVMPointer(advance, 0, host));
    UNSUPPORTED(
        clSetKernelExecInfo(advance, CL_KERNEL_EXEC_INFO_SVM_PTRS, sizeof(pointers), pointers));
}

static void no_pipes(void)
{
    CHECK(!DEVICE_INFO(cl_bool, CL_DEVICE_PIPE_SUPPORT));
    CHECK(DEVICE_INFO(cl_uint, CL_DEVICE_MAX_PIPE_ARGS) == 0);
    CHECK(DEVICE_INFO(cl_uint, CL_DEVICE_PIPE_MAX_ACTIVE_RESERVATIONS) == 0);
    CHECK(DEVICE_INFO(cl_uint, CL_DEVICE_PIPE_MAX_PACKET_SIZE) == 0);
    CHECK(!has_feature("__opencl_c_pipes"));
    UNSUPPORTED(STATUS_OF(clCreatePipe, context, 0, 4, 4, NULL));
    RETURNS(CL_INVALID_MEM_OBJECT, clGetPipeInfo(data.mem, CL_PIPE_PACKET_SIZE, 4, host, NULL));
}

static void no_device_queues(void)
{
    CHECK(DEVICE_INFO(cl_bitfield, CL_DEVICE_DEVICE_ENQUEUE_CAPABILITIES) == 0);
    CHECK(DEVICE_INFO(cl_bitfield, CL_DEVICE_QUEUE_ON_DEVICE_PROPERTIES) == 0);
    CHECK(DEVICE_INFO(cl_uint, CL_DEVICE_QUEUE_ON_DEVICE_PREFERRED_SIZE) == 0);
    CHECK(DEVICE_INFO(cl_uint, CL_DEVICE_QUEUE_ON_DEVICE_MAX_SIZE) == 0);
    CHECK(DEVICE_INFO(cl_uint, CL_DEVICE_MAX_ON_DEVICE_QUEUES) == 0);
    CHECK(DEVICE_INFO(cl_uint, CL_DEVICE_MAX_ON_DEVICE_EVENTS) == 0);
    CHECK(!has_feature("__opencl_c_device_enqueue"));
    CHECK(!INFO(cl_command_queue, clGetCommandQueueInfo, queue, CL_QUEUE_DEVICE_DEFAULT));
    RETURNS(CL_INVALID_COMMAND_QUEUE, clGetCommandQueueInfo(queue, CL_QUEUE_SIZE, 4, host, NULL));
    UNSUPPORTED(clSetDefaultDeviceCommandQueue(context, device, queue));
    const cl_queue_properties on_device[] = {
        CL_QUEUE_PROPERTIES, CL_QUEUE_ON_DEVICE | CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 0};
    RETURNS(CL_INVALID_QUEUE_PROPERTIES,
            STATUS_OF(clCreateCommandQueueWithProperties, context, device, on_device));

    cl_event event;
    STEP(data, 1, .event = &event);
    CL(clFinish(queue));
    CHECK(INFO(cl_ulong, clGetEventProfilingInfo, event, CL_PROFILING_COMMAND_COMPLETE) ==
          INFO(cl_ulong, clGetEventProfilingInfo, event, CL_PROFILING_COMMAND_END));
    CL(clReleaseEvent(event));
}

static void no_sub_devices(void)
{
    CHECK(DEVICE_INFO(cl_uint, CL_DEVICE_PARTITION_MAX_SUB_DEVICES) == 0);
    CHECK(DEVICE_INFO(cl_device_partition_property, CL_DEVICE_PARTITION_PROPERTIES) == 0);
    CHECK(DEVICE_INFO(cl_bitfield, CL_DEVICE_PARTITION_AFFINITY_DOMAIN) == 0);
    CHECK(!DEVICE_INFO(cl_device_id, CL_DEVICE_PARENT_DEVICE));
    const cl_device_partition_property equally[] = {CL_DEVICE_PARTITION_EQUALLY, 1, 0};
    RETURNS(CL_INVALID_VALUE, clCreateSubDevices(device, equally, 0, NULL, &(cl_uint){0}));
}

static void CL_CALLBACK native_kernel(void *arguments)
{
    fail("a native kernel ran, on %p", arguments);
}

static void no_native_kernels(void)
{
    CHECK(DEVICE_INFO(cl_bitfield, CL_DEVICE_EXECUTION_CAPABILITIES) == CL_EXEC_KERNEL);
    UNSUPPORTED(clEnqueueNativeKernel(queue, native_kernel, NULL, 0, 0, NULL, NULL, NO_EVENTS));
}

/* Without the extension no particular code is promised, but the loader exports these anyway. */
static void no_gl(void)
{
    CHECK(STATUS_OF(clCreateFromGLBuffer, context, CL_MEM_READ_WRITE, 1) < 0);
    CHECK(STATUS_OF(clCreateFromGLRenderbuffer, context, CL_MEM_READ_WRITE, 1) < 0);
    CHECK(STATUS_OF(clCreateFromGLTexture, context, CL_MEM_READ_WRITE, 0, 0, 1) < 0);
    CHECK(clGetGLObjectInfo(data.mem, NULL, NULL) < 0);
    CHECK(clEnqueueAcquireGLObjects(queue, 1, &data.mem, NO_EVENTS) < 0);
    CHECK(clEnqueueReleaseGLObjects(queue, 1, &data.mem, NO_EVENTS) < 0);
}

static void CL_CALLBACK program_gone(cl_program ended, void *unused)
{
    fail("a release callback ran, on %p and %p", (void *)ended, unused);
}

/* These depend on the device or the pool, but where a query denies one, so must its calls. */
static void optional_features_agree(void)
{
    UNSUPPORTED(clSetProgramReleaseCallback(program, program_gone, NULL));
    if (!*TEXT(clGetDeviceInfo, device, CL_DEVICE_IL_VERSION)) {
        size_t size = 1;
        CL(clGetDeviceInfo(device, CL_DEVICE_ILS_WITH_VERSION, 0, NULL, &size));
        CHECK(size == 0);
        UNSUPPORTED(STATUS_OF(clCreateProgramWithIL, context, host, sizeof(host)));
        UNSUPPORTED(clSetProgramSpecializationConstant(program, 1, 4, host));
    }
    if (DEVICE_INFO(cl_uint, CL_DEVICE_MAX_NUM_SUB_GROUPS) == 0) {
        CHECK(!has_feature("__opencl_c_subgroups"));
        UNSUPPORTED(clGetKernelSubGroupInfo(advance, device, CL_KERNEL_MAX_NUM_SUB_GROUPS, 0, NULL,
                                            sizeof(size_t), host, NULL));
    }
    if (INFO(cl_ulong, clGetPlatformInfo, platform, CL_PLATFORM_HOST_TIMER_RESOLUTION) == 0) {
        cl_ulong times[2];
        UNSUPPORTED(clGetHostTimer(device, &times[0]));
        UNSUPPORTED(clGetDeviceAndHostTimer(device, &times[0], &times[1]));
    }
    if (DEVICE_INFO(cl_uint, CL_DEVICE_IMAGE_PITCH_ALIGNMENT) == 0) {
        cl_image_desc plane = {CL_MEM_OBJECT_IMAGE2D, 64, 4, .buffer = data.mem};
        CHECK(!strstr(TEXT(clGetDeviceInfo, device, CL_DEVICE_EXTENSIONS), "image2d_from_buffer"));
        UNSUPPORTED(STATUS_OF(clCreateImage, context, 0, &rgba8, &plane, NULL));
    }
    if (DEVICE_INFO(cl_uint, CL_DEVICE_MAX_READ_WRITE_IMAGE_ARGS) == 0) {
        cl_uint count = 1;
        CL(clGetSupportedImageFormats(context, CL_MEM_KERNEL_READ_AND_WRITE, CL_MEM_OBJECT_IMAGE2D,
                                      0, NULL, &count));
        CHECK(count == 0 && !has_feature("__opencl_c_read_write_images"));
    }
    if (DEVICE_INFO(size_t, CL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE) == 0) {
        CHECK(!has_feature("__opencl_c_program_scope_global_variables"));
        CHECK(INFO(size_t, clGetProgramBuildInfo, program, device,
                   CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE) == 0);
    }
}

int main(void)
{
    open_device();
    CL(clReleaseCommandQueue(queue));
    queue = make_queue(CL_QUEUE_PROFILING_ENABLE);
    setup("");
    data = make_buffer(0, PAGE, 1);

    for (int round = 0; round < 2; round++) {
        if (round > 0)
            stop("asked once");
        no_extensions();
        no_fine_grain_svm();
        no_concurrent_access();
        no_pipes();
        no_device_queues();
        no_sub_devices();
        no_native_kernels();
        no_gl();
        optional_features_agree();
    }
    verify_and_release("data", data);
    return teardown();
}
