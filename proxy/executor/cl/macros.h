/* Makes any driver's preprocessor see the predefined macros of the compiler that the app knows. */
#pragma once

#include "proxy/executor/core/state.h"

struct pins {
    struct buffer directives; /* to go ahead of the source. Most sources need none */
    struct buffer options;    /* to go after the app's */
};

/* `compiler` is a packet of that name, or empty for the driver's own macros. */
bool pins_for_source(struct pins *pins, const struct device *device, struct bytes compiler,
                     const struct recipe_fields *recipe);
void pins_free(struct pins *pins);

#define AUTO_PINS(name) __attribute__((cleanup(pins_free))) struct pins name = {0}
