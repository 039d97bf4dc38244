#include "shim/cl/platform.h"
#include "shim/queue/clock.h"
#include "shim/remote/connection.h"

static cl_int check_timers(cl_device_id device, const cl_ulong *first, const cl_ulong *second)
{
    if (!object_is(device, KIND_DEVICE))
        return CL_INVALID_DEVICE;
    if (!device_number(device, CL_PLATFORM_HOST_TIMER_RESOLUTION))
        return CL_INVALID_OPERATION;
    return first && second ? CL_SUCCESS : CL_INVALID_VALUE;
}

cl_int clGetHostTimer(cl_device_id device, cl_ulong *host_time)
{
    API_CALL();
    cl_int status = check_timers(device, host_time, host_time);
    if (!status)
        *host_time = (cl_ulong)now();
    return status;
}

cl_int clGetDeviceAndHostTimer(cl_device_id device, cl_ulong *device_time, cl_ulong *host_time)
{
    API_CALL();
    cl_int status = check_timers(device, device_time, host_time);
    if (status)
        return status;
    struct request request = {0};
    status = ask_for(&(struct message){OP_READ_CLOCK, .read_clock = {device->index}}, &request);
    /* The app may have moved to a driver that has no such timer. */
    if (status == CL_INVALID_OPERATION) {
        *device_time = clock_estimate(&device->clock);
        status = CL_SUCCESS;
    } else if (!status) {
        *device_time = request.value;
        clock_translate(device, device_time, 1);
    }
    *host_time = (cl_ulong)now();
    return status;
}
