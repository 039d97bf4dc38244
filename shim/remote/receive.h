/* Messages from an executor. */
#pragma once

#include "shim/remote/connection.h"

void connection_receive(struct connection *connection, const struct message *message);
struct request *find_request(uint64_t tag);
