/* The devices as the app sees them. They keep their first answers for life. */
#pragma once

#include "shim/core/object.h"

struct device_clock {
    cl_ulong offset, floor, latest;
    int64_t latest_at;
    bool restarted;
};

struct _cl_device_id {
    struct object object;
    cl_uint index;
    size_t max_work_group, max_work_items[3];
    size_t local_memory_limit;      /* zero if the driver can be left to check */
    uint64_t first_unchecked_build; /* zero unless the app has gone, unforced, to a narrower one */
    size_t work_group_limits[2];    /* what it runs: without a required size, and with one */
    struct device_clock clock;
};

cl_device_id device_at(cl_uint index);

static inline const struct answers *answers_for_app(uint64_t key)
{
    return answers_get(&app.pointer_answers, key).data ? &app.pointer_answers : &app.capabilities;
}

static inline uint64_t device_number(cl_device_id device, cl_uint param)
{
    uint64_t key = answer_key(param, device->index);
    return answers_number(answers_for_app(key), key);
}
