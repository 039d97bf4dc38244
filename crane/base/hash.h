/* xxHash is compiled in, so that the shim never binds to an app's own version of it. */
#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>
