/*
 * Many small allocations of one context in one fetch or store. They are gathered on the device, so
 * that a single transfer crosses the bus, and the app's commands are followed only once.
 */
#pragma once

#include "proxy/executor/core/state.h"

/* What it gives for an allocation that the app has freed is undefined. */
struct job *bundle_fetch(struct client *client, const struct message *message);
struct job *bundle_store(struct client *client, const struct message *message);
