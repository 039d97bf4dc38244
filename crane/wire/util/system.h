/* Clocks, threads, switches and sibling libraries. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#define EXPORTED __attribute__((visibility("default")))

#define MICROSECOND ((int64_t)1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)
#define NEVER INT64_MAX

/* Deadlines are nanoseconds on this clock. */
static inline int64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static inline struct timespec to_timespec(int64_t nanoseconds)
{
    return (struct timespec){nanoseconds / SECOND, nanoseconds % SECOND};
}

/* Returns false once the deadline has passed. */
bool cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *mutex, int64_t deadline);

/* Sleeps unless the word has changed from `seen`. It may return early. */
void futex_await(_Atomic uint32_t *word, uint32_t seen, int64_t deadline);
/* Changes the word, and wakes all who sleep on it. */
void futex_wake_all(_Atomic uint32_t *word);

/* Gives up after a second or so. */
bool mutex_lock_soon(pthread_mutex_t *mutex);

/* The thread blocks every signal, which are the app's. It is detached if `thread` is NULL. */
bool thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

/* Looks a symbol up in another of Crane's libraries, which is loaded privately and for good. */
void *sibling_symbol(const char *library, const char *symbol);

/* Whether CRANE_DISABLE, a list with commas, names the shortcut or says "all". */
bool shortcut_disabled(const char *name);

/* One line on stderr. */
__attribute__((format(printf, 1, 2))) void complain(const char *format, ...);

#define debug(...) (debugging() ? complain(__VA_ARGS__) : (void)0)
bool debugging(void);
