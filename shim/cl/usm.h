/* cl_intel_unified_shared_memory, without concurrent access or system allocations. */
#pragma once

#include "shim/cl/platform.h"

/* Fills in a device's answers on SVM and USM, which a worker leaves to shims that carry them. */
void describe_pointers(cl_device_id device);
/* One of the extension's functions, or NULL. */
void *usm_function(const char *name);
