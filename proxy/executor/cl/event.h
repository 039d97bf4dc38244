/* The app's waits, and events that it wants to hear of unasked. */
#pragma once

#include "proxy/executor/cl/command.h"

/* This notes the ends that callbacks have told of. */
void take_callbacks(struct executor *executor);
cl_int exercise_queues(struct executor *executor);
