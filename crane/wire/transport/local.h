/*
 * Unix sockets, and channels in shared memory that are set up over one. The descriptors belong to
 * the private table, so they are for these functions and private_close alone.
 */
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include "crane/base/private.h"
#include "crane/wire/channel.h"

struct local_address {
    struct sockaddr_un name;
    socklen_t size;
};

/* A path may be of any length, if its last part is under 80 bytes. These return a socket or -1. */
int local_listen(const char *path);
int local_connect(const char *path);
/* The kernel picks an abstract address. */
int local_listen_unnamed(struct local_address *address);
/* Turns away other users. */
int local_accept(int listener);
/* The same, for a connection that is known to be there. It does not wait out a shortage. */
int local_accept_waiting(int listener);

/* Packets straight over a socket, for the rare messages of the control plane. */
bool socket_send(int socket, const struct message *message);
bool socket_write(int socket, struct bytes bytes);
/* The message points into `storage`. */
bool socket_receive(int socket, struct buffer *storage, struct message *message);
void socket_set_timeout(int socket, int64_t timeout);
/* Whether poll reports one of the events, or an error, at once. */
bool socket_is_ready(int socket, short events);
void socket_shut_down(int socket);

/* The socket stays open beside the rings: its end is how each side learns of the other's. */
struct channel *local_channel_connect(const char *path);
/* Takes the socket. */
struct channel *local_channel_accept(int socket);
