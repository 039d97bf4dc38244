#pragma once

#include "shim/cl/platform.h"

struct _cl_context {
    struct object object;
    struct device_list devices;
    struct buffer properties;
    struct list destructors;
    struct answers image_formats;
};
