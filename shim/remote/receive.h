/* What an executor sends. These run in the middle of any wait or send, so they never send. */
#pragma once

#include "shim/remote/connection.h"

void connection_receive(struct connection *connection, const struct message *message);
void connection_lose(struct connection *connection);
