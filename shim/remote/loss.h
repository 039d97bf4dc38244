/*
 * The end of the app's worker. Without a restore point, the app's calls fail from then on.
 *
 * With one, new calls wait at the gate. Those under way go on as far as their next request, and
 * what they send reaches only the journal. The supervisor finds a device, and has it all replayed.
 */
#pragma once

#include "shim/remote/connection.h"

/* Its channel has broken. This never sends to a worker. */
void connection_lose(struct connection *connection);
/* For its receiver, which has nothing else left to do. Drops the lock. */
void connection_await_successor(struct connection *connection);
/* For a request. True if the app has a connection again. Drops the lock. */
bool await_recovery(void);
