/* The app's commands: what they wait for, what they write, and how their ends are reported. */
#pragma once

#include "proxy/executor/cl/staging.h"

/* A command on its way to the driver. */
struct command {
    struct client *client;
    const struct message *message;
    struct queue *queue; /* NULL for the first contents of an allocation */
    cl_command_queue handle;
    bool needs_event;
    cl_event event;
    cl_event first;         /* where it takes several of the driver's commands, the earliest */
    struct staging staging; /* which the driver uses until the command ends */
    bool delivers;          /* the staging is a read's result */
};

/* On failure this has already told the client. */
bool command_begin(struct command *command, struct client *client, const struct message *message);
/* Gives it a new version, so that a migrator sees that it has done more. */
void command_count(struct command *command);
/* Readies it for another of the driver's commands, which follows `event` if there is one yet. */
cl_int command_continue(struct command *command);
void command_writes(struct command *command, struct memory *memory);
/* These drop the lock if they have to wait for a command that will not be pending. */
void command_end(struct command *command, cl_int status);
cl_int command_discard(struct command *command);

static inline cl_uint wait_count(const struct command *command)
{
    return (cl_uint)(command->client->executor->waits.size / sizeof(cl_event));
}

static inline const cl_event *wait_list(const struct command *command)
{
    return wait_count(command) ? (cl_event *)command->client->executor->waits.data : NULL;
}

/* Any clEnqueue* whose last three parameters are the usual ones. */
#define ENQUEUE(command, function, ...)                                                            \
    CL(function, (command)->handle, ##__VA_ARGS__, wait_count(command), wait_list(command),        \
       (command)->needs_event ? &(command)->event : NULL)
