/* Loading drivers, and choosing among their devices. */
#pragma once

#include "proxy/executor/core/state.h"

void load_drivers(struct executor *executor, const char *libraries, const char *restriction);
void free_devices(struct executor *executor);
/* The device that stands in for the app's device of this index, or NULL. */
const struct device *device_for(const struct executor *executor, uint64_t index);
/* Whether a bus lies between the device and the host's memory. */
bool is_discrete(const struct device *device);
/* Only a CPU's are taken to work on the memory in place. */
bool runs_native_kernels(const struct device *device);
