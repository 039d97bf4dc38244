/* Unified shared memory, which the host and the device use in turn, however the app waits. */
#include "check.h"

#include <CL/cl_ext.h>

#define WORDS (20 * PAGE)
#define USM(function, ...) FIND(function)(__VA_ARGS__)
#define FIND(function)                                                                             \
    ({                                                                                             \
        static function##_fn found_;                                                               \
        if (!found_)                                                                               \
            found_ = clGetExtensionFunctionAddressForPlatform(platform, #function);                \
        CHECK(found_);                                                                             \
        found_;                                                                                    \
    })

static uint32_t *shared, *host, *on_device, *model;

static cl_event step(uint32_t *words, uint32_t salt, cl_event after)
{
    cl_event done;
    CL(USM(clSetKernelArgMemPointerINTEL, advance, 0, words));
    SET_ARG(advance, 1, salt);
    CL(clEnqueueNDRangeKernel(queue, advance, 1, NULL, XYZ(WORDS, 1, 1), NULL, after != NULL,
                              after ? &after : NULL, &done));
    return done;
}

static void change(uint32_t salt)
{
    shared[salt * PAGE] = model[salt * PAGE] = salt;
    stir_all(model, WORDS, salt);
}

static void CL_CALLBACK look(cl_event event, cl_int status, void *seen)
{
    CHECK(event && status == CL_COMPLETE);
    expect_bytes("in a callback", shared, model, WORDS * WORD);
    ++*(atomic_int *)seen;
}

static void each_way_to_wait(void)
{
    cl_event events[4];
    static atomic_int seen;
    change(1);
    stop("the host has written");
    events[0] = step(shared, 1, NULL);
    /* This one is the host's meanwhile. */
    host[5] = 77;
    stop("the device has written");
    CL(clWaitForEvents(1, events));
    expect_bytes("after a wait", shared, model, WORDS * WORD);
    CHECK(host[5] == 77);

    change(2);
    events[1] = step(shared, 2, NULL);
    CL(clFlush(queue));
    while (status_of(events[1]) != CL_COMPLETE)
        usleep(10000);
    expect_bytes("after a poll", shared, model, WORDS * WORD);

    cl_event gate = events[2] = MAKE(clCreateUserEvent, context);
    events[3] = step(shared, 3, gate);
    CL(clSetEventCallback(events[3], CL_COMPLETE, look, &seen));
    CL(clFlush(queue));
    change(3);
    CL(clSetUserEventStatus(gate, CL_COMPLETE));
    wait_for_count(&seen, 1);
    release_events(COUNT(events), events);
}

static void copies(void)
{
    CL(USM(clEnqueueMemcpyINTEL, queue, CL_FALSE, on_device, shared, WORDS * WORD, NO_EVENTS));
    CL(USM(clEnqueueMemFillINTEL, queue, on_device + 4, &(uint32_t){9}, WORD, WORD, NO_EVENTS));
    model[4] = 9;
    CL(clReleaseEvent(step(on_device, 4, NULL)));
    stir_all(model, WORDS, 4);
    stop("on the device");
    CL(USM(clEnqueueMemcpyINTEL, queue, CL_TRUE, host, on_device, WORDS * WORD, NO_EVENTS));
    expect_bytes("copied", host, model, WORDS * WORD);

    /* SYCL hands such pointers to the transfers of buffers. */
    struct buffer buffer = make_buffer(0, WORDS, 5);
    CL(clEnqueueReadBuffer(queue, buffer.mem, CL_FALSE, 0, WORDS * WORD, on_device, NO_EVENTS));
    CL(clReleaseEvent(step(on_device, 6, NULL)));
    stir_all(buffer.model, WORDS, 6);
    CL(clEnqueueWriteBuffer(queue, buffer.mem, CL_FALSE, 0, WORDS * WORD, on_device, NO_EVENTS));
    verify_and_release("through a buffer", buffer);
}

#define ALLOCATION_INFO(type, pointer, name)                                                       \
    INFO(type, FIND(clGetMemAllocInfoINTEL), context, pointer, CL_MEM_ALLOC_##name##_INTEL)

static void queries(void)
{
    CHECK(ALLOCATION_INFO(cl_uint, shared + 1, TYPE) == CL_MEM_TYPE_SHARED_INTEL);
    CHECK(ALLOCATION_INFO(cl_uint, model, TYPE) == CL_MEM_TYPE_UNKNOWN_INTEL);
    CHECK(ALLOCATION_INFO(void *, host + 9, BASE_PTR) == host);
    CHECK(ALLOCATION_INFO(size_t, host, SIZE) == WORDS * WORD);
    CHECK(ALLOCATION_INFO(cl_device_id, on_device, DEVICE) == device);
}

int main(void)
{
    find_device();
    if (!strstr(TEXT(clGetDeviceInfo, device, CL_DEVICE_EXTENSIONS), "intel_unified_shared_memory"))
        skip("the device has no unified shared memory");
    setup("");
    shared = MAKE(FIND(clSharedMemAllocINTEL), context, device, NULL, WORDS * WORD, 0);
    host = MAKE(FIND(clHostMemAllocINTEL), context, NULL, WORDS * WORD, 0);
    on_device = MAKE(FIND(clDeviceMemAllocINTEL), context, device, NULL, WORDS * WORD, 0);
    model = noise(WORDS * WORD, 1);
    memcpy(shared, model, WORDS * WORD);
    each_way_to_wait();
    copies();
    queries();
    CL(USM(clMemBlockingFreeINTEL, context, on_device));
    CL(USM(clMemFreeINTEL, context, host));
    CL(USM(clMemFreeINTEL, context, shared));
    return teardown();
}
