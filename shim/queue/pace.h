/*
 * How a move holds the app back, and what the app notices of it.
 *
 * A stall is the time from a thread's first call until it has had a result, or has done something
 * else for a millisecond. Many short waits in a row therefore count as one.
 */
#pragma once

#include "shim/core/call.h"

/* At the end of a call, while there is a move. Drops the lock. */
void pace_call(struct call *call);
/* After the commit. Gives the calls that waited for it a moment to end. Drops the lock. */
struct stalls pace_await_stalls(void);
