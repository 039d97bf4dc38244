/*
 * A worker that does not answer over the network.
 *
 * From here, a dead worker looks like a cut link or a tunnel that is down, behind which the app's
 * state is whole. So the app waits, until the host says that the worker has ended, or until the
 * user's limit has passed.
 */
#pragma once

#include "shim/remote/connection.h"

/* Acts on how long the app's worker has been silent. It sends nothing to the worker. */
void connection_check_silence(struct connection *connection);
/* The host's word on the worker of that location, which the app may have left since. */
void connection_worker_ended(struct bytes location_note);
