#include "shim/queue/clock.h"

cl_ulong clock_estimate(const struct device_clock *clock)
{
    return clock->latest + (clock->latest_at ? (cl_ulong)(now() - clock->latest_at) : 0);
}

void clock_translate(cl_device_id device, cl_ulong *times, size_t count)
{
    struct device_clock *clock = &device->clock;
    /* The first times from a new driver are taken to be about now. */
    if (clock->restarted) {
        cl_ulong span = times[count - 1] - MIN(times[0], times[count - 1]),
                 end = clock_estimate(clock);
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
