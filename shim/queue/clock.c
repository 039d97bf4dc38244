#include "shim/queue/clock.h"

#include "shim/cl/platform.h"
#include "shim/remote/connection.h"

static cl_ulong estimate(const struct device_clock *clock)
{
    return clock->latest + (clock->latest_at ? (cl_ulong)(now() - clock->latest_at) : 0);
}

void clock_translate(cl_device_id device, cl_ulong *times, size_t count)
{
    struct device_clock *clock = &device->clock;
    /* The first times from a new driver are taken to be about now. */
    if (clock->restarted) {
        cl_ulong span = times[count - 1] - MIN(times[0], times[count - 1]), end = estimate(clock);
        clock->offset = MAX(end - MIN(span, end), clock->floor) - times[0];
        clock->restarted = false;
    }
    for (size_t i = 0; i < count; i++) {
        times[i] += clock->offset;
        if ((int64_t)(times[i] - clock->floor) < 0)
            times[i] = clock->floor;
    }
    if (times[count - 1] > clock->latest) {
        clock->latest = times[count - 1];
        clock->latest_at = now();
    }
}

void clocks_restart(void)
{
    for (cl_uint i = 0; i < app.device_count; i++) {
        struct device_clock *clock = &device_at(i)->clock;
        clock->restarted = clock->latest_at;
        clock->floor = clock->latest;
    }
}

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
        *device_time = estimate(&device->clock);
        status = CL_SUCCESS;
    } else if (!status) {
        *device_time = request.value;
        clock_translate(device, device_time, 1);
    }
    *host_time = (cl_ulong)now();
    return status;
}
