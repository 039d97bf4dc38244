/* Build options and memory flags that only one vendor's driver knows. */
#pragma once

#include "proxy/executor/core/state.h"

/* Who has judged them so far. */
struct provenance {
    bool accepted;       /* some driver has taken them */
    struct bytes origin; /* the identity of the app's own driver, if it is known */
};

/* Whether the app's own driver, which this device's is not, would refuse one as another vendor's.
 */
bool options_are_foreign(const char *options, const struct device *device, struct provenance from);
/* After a failed build, blanks those that this device can do without. Says if there were any. */
bool options_drop_hints(char *options, const struct device *device, struct provenance from);

/* Those of a buffer's vendor flags that the driver should be given. */
cl_mem_flags vendor_flags(cl_mem_flags flags, const struct device *device, struct provenance from);
/* What a kernel of Crane's own adds to its options, in order to reach all of any buffer. */
const char *options_for_large_buffers(const struct device *device);
