#include "shim/core/device.h"

/* Static, because a loader keeps them across a fork. */
static struct _cl_device_id devices[MAX_DEVICES];

cl_device_id device_at(cl_uint index)
{
    return &devices[index];
}
