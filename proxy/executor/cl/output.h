/*
 * Kernels print to the worker's stdout. That is a pipe, whose bytes are sent to the app as they
 * come, ahead of any completion, and even if a kernel then crashes the worker.
 */
#pragma once

#include "proxy/executor/cl/command.h"

bool capture_output(struct executor *executor);
void forward_output(struct client *client);
void discard_output(void);
