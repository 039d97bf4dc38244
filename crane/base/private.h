/*
 * A descriptor table that the app cannot reach.
 *
 * An app may close or replace any descriptor of its own table, and libzmq aborts when one of its
 * own goes bad. So inside an app a few threads share a second table, and make every system call
 * on Crane's descriptors. Threads that they start inherit it. All others stay in the app's table,
 * since they print, run the app's callbacks or call a driver.
 *
 * Each library has its own table. Until that is started, as in a worker, functions run in place.
 */
#pragma once

#include <stdbool.h>

bool private_start(void);
/*
 * Ends the threads, since CRIU saves one table for each process. Nobody may be using the table, and
 * `last`, which may be -1, must be all that is open in it. That closes once the table is gone.
 */
void private_stop(int last);
/* False where the kernel cannot give a thread its own table, so that this one is the app's. */
bool private_is_separate(void);

/* Returns the function's result and errno. It must not take long, and has no stderr. */
long private_call(long (*function)(void *), void *argument);
/* The same for one that may block. With no thread to spare, this returns -1 and EAGAIN. */
long private_call_blocking(long (*function)(void *), void *argument);
/* Ignores -1, and preserves errno. */
void private_close(int fd);
