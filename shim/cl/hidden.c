#include "shim/cl/hidden.h"

#include <fnmatch.h>

#include "queries.h"
#include "shim/core/app.h"
#include "shim/core/device.h"

static bool a_driver_has(const char *feature)
{
    for (cl_uint i = 0; i < app.device_count; i++) {
        struct bytes all = answers_get(&app.capabilities, answer_key(CRANE_HIDDEN, i));
        if (all.data && memmem(all.data, all.size, feature, strlen(feature)))
            return true;
    }
    return false;
}

void hidden_note_call(const char *function)
{
    static bool is_reported[ARRAY_SIZE(hidden)];
    for (size_t i = 0; i < ARRAY_SIZE(hidden); i++) {
        if (is_reported[i] || fnmatch(hidden[i].functions, function, 0) ||
            !a_driver_has(hidden[i].name))
            continue;
        is_reported[i] = true;
        complain("the app asks for %s (%s), which its driver has and Crane cannot move. If it "
                 "fails for want of that, run it without Crane.",
                 hidden[i].name, function);
    }
}
