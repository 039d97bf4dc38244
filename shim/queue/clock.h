/* Each driver has a time base of its own. The app sees one clock for each device, for life. */
#pragma once

#include "shim/core/device.h"

cl_ulong clock_estimate(const struct device_clock *clock);
/* Rewrites ascending times from the driver's clock to the app's. */
void clock_translate(cl_device_id device, cl_ulong *times, size_t count);
/* The app has moved. */
void clocks_restart(void);
