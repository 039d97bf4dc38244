/* For a library that aborts the process when it runs out of anything, as libzmq does. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct headroom {
    size_t descriptors, threads, bytes;
};

/* Takes all of it at once, and gives it back. On failure errno says what is short. */
bool has_headroom(struct headroom wanted);
/* Whether this much memory can be taken, and leave such libraries room for small allocations. */
bool can_spare(size_t size);
