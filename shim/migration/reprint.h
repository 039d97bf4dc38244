/* What kernels print in a replay, of which the app has had some already. */
#pragma once

#include "crane/base/bytes.h"

/*
 * Leaves in `rest` what `replayed` has beyond `printed`. Work-items print in any order, so lines
 * are matched wherever they stand. False if some that were printed have not come again.
 */
bool subtract_printed(struct bytes replayed, struct bytes printed, struct buffer *rest);
