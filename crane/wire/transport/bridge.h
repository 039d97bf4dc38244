/*
 * Channels over ZeroMQ, with CURVE. This is a library of its own, loaded on first use, so that
 * libzmq and all that it links stay out of apps that do not need it.
 */
#pragma once

#include "crane/wire/channel.h"

#define BRIDGE_LIBRARY "libcrane-bridge.so"
#define KEY_SIZE 32

/*
 * Returns at once. The connection is made, and made again whenever it drops, in the background.
 * The channel must be closed in the descriptor table in which it was made, and may be used in any.
 */
typedef struct channel *bridge_connect_fn(const char *endpoint, const uint8_t *server_key,
                                          const uint8_t *public_key, const uint8_t *secret_key);

/*
 * Serves a listening socket for the life of the process, and admits only `client_key`. The
 * endpoint must describe the socket. `accepted` runs on the bridge's thread, and takes the channel.
 */
typedef bool bridge_listen_fn(const char *endpoint, int listener, const uint8_t *secret_key,
                              const uint8_t *client_key,
                              void (*accepted)(void *context, struct channel *channel),
                              void *context);
