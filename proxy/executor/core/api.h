/*
 * The executor runs one app's messages on a real driver. A worker loads it through cffi, and the
 * shim loads it into the app for the direct route.
 */
#pragma once

#include "crane/wire/channel.h"

#define EXECUTOR_LIBRARY "libcrane-executor.so"

struct executor;
struct incoming;
struct job;

/* Somebody who sends messages. The one that has adopted the executor is its owner: the app. */
struct client {
    struct executor *executor;
    /* Runs within `run`, `end_job` or `poll` for this client, mostly under the executor's lock. */
    void (*deliver)(struct client *client, const struct message *message, enum urgency urgency);
    /* Asks for a call to `poll`. It comes from any thread, and must not block. */
    void (*nudge)(struct client *client);
    bool greeted, owns;
    bool reads_frozen;         /* for good, so that it never takes live memory for frozen */
    bool is_worker;            /* its own Python, which reads on a migrator's behalf */
    bool discrete;             /* told at adoption: a device's transfers need pinned memory */
    bool on_accelerator;       /* likewise: no device needs the host's cores */
    struct incoming *incoming; /* a write whose bytes have not all come */
};

struct executor_api {
    /* `libraries` has one ICD on each line. Only devices that match `restriction` are offered. */
    struct executor *(*create)(const char *name, const char *libraries, const char *restriction);
    /* For an executor inside an app, which must keep its sockets in a private table. */
    bool (*listen_privately)(struct executor *executor, const char *path);
    void (*destroy)(struct executor *executor);

    /* What would block comes back as a job: wait for it with no lock held, then end it. */
    struct job *(*run)(struct client *client, const struct message *message);
    void (*wait_job)(struct job *job);
    void (*end_job)(struct job *job);
    void (*poll)(struct client *client);

    /* Joins the other users of its devices. `prefix` starts the paths of the files they share. */
    void (*share)(struct executor *executor, const char *prefix, int64_t priority);
    /* Before a command that keeps the device busy. Zero, or when to ask again. */
    int64_t (*admit)(struct executor *executor);
};

static inline bool keeps_device_busy(enum opcode op)
{
    return op == OP_LAUNCH || op == OP_COPY || op == OP_FILL;
}

static inline bool is_pocl(const char *platform_name)
{
    return platform_name && strstr(platform_name, "Portable Computing");
}
