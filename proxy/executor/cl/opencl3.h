/* OpenCL 3.0's queries for a 2.x device, in which all that 3.0 made optional is mandatory. */
#pragma once

#include "proxy/executor/core/state.h"

/* For a query that the driver has refused. False if there is nothing to say. */
bool derive_opencl3_answer(struct buffer *value, const struct device *device, cl_uint param);
