/*
 * The order of a replay. The journal has the app's commands and none of its waits, so here each
 * command follows all earlier ones. That is a legal execution, since every dependency points back.
 */
#pragma once

#include "proxy/executor/core/state.h"

/* Before each of the app's messages. */
void serial_await_turn(struct client *client, const struct message *message);
