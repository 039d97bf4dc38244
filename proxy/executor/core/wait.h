/* Waits that can be relied on. A move that began too early would lose what was still running. */
#pragma once

#include "proxy/executor/core/state.h"

/* These need no lock. */
cl_int await_event(cl_event event);
/* Returns the command's own error, where a wait gives only that there was one. */
cl_int await_result(cl_event event);
/*
 * A command may fail while those behind it succeed, and clFinish too, so each of Crane's own is
 * asked. This gives the place for one more command's event, which is valid until the next call.
 */
cl_event *add_event(struct buffer *events);
/* Returns the first error among those commands, and frees the list. */
cl_int await_results(struct buffer *events);
cl_int event_status(cl_event event);
cl_int finish_queue(const struct context *context, cl_command_queue queue);
