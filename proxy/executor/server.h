/* Serves the executor to clients on channels. */
#pragma once

#include "proxy/executor/core/state.h"

/* Takes the socket. */
bool server_listen_local(struct executor *executor, int listener);
bool server_listen_privately(struct executor *executor, const char *path);
void server_stop_listening(struct executor *executor);
/* Takes the channel. */
void server_accept(void *executor, struct channel *channel);

/* The client must be one that a server has accepted. */
const struct channel *server_channel_of(struct client *client);
