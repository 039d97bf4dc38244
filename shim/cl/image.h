#pragma once

#include "shim/cl/memory.h"

/* Host memory that holds a region of an image, with the given pitches or packed. */
cl_int image_host_box(cl_mem image, const void *start, const size_t *region, size_t row_pitch,
                      size_t slice_pitch, struct host_box *box);
size_t image_slice_pitch(cl_mem image);
