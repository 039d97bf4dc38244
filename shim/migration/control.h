/*
 * The control socket, through which a migrator reads the records, pauses the app and commits.
 *
 * The shim alone decides where the app lives, and trusts no migrator to finish: all that one has
 * asked for is undone when it hangs up or falls silent.
 */
#pragma once

#include "shim/core/app.h"

bool control_start(void);
/* Returns once every controller but the caller has gone. Drops the lock. */
void control_stop(void);
