/* All that this folder calls in those above it. */
#pragma once

#include "shim/core/app.h"

struct remote_handlers {
    /* These run in the middle of any wait or send, so they never send. */
    void (*read_data)(const struct read_data_fields *fields);
    void (*completed)(const struct completed_fields *fields);
    void (*fail_commands)(cl_int status);

    void (*send_markers)(void);
};

extern const struct remote_handlers remote_handlers;
