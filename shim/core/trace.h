/* For `crane run --profile`: lines of "kind name thread start end", which the supervisor collects.
 */
#pragma once

#include "shim/core/app.h"

static inline bool tracing(void)
{
    return app.trace >= 0;
}

void trace_open(struct bytes path);
void trace_flush(void);
void trace_call(const char *name, int64_t began);
void trace_round_trip(int64_t began);
void trace_move(const char *name, int64_t start, int64_t end);
void trace_command(const char *name, uint64_t queue, int64_t start, int64_t end);
