/* Kernel arguments and launches: the calls that apps make most. */
#pragma once

#include "shim/cl/kernel.h"

size_t kernel_local_arguments(cl_kernel kernel);
/* The pointer is NULL, or is in an allocation. */
cl_int set_pointer_argument(cl_kernel kernel, cl_uint index, const void *pointer);
