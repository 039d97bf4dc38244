/* Kernel arguments and launches: the calls that apps make most. */
#pragma once

#include "shim/cl/kernel.h"

size_t kernel_local_arguments(cl_kernel kernel);
