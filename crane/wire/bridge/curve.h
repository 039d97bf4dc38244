/* ZeroMQ sockets that encrypt, and that fail closed. */
#pragma once

#include "crane/wire/bridge/bridge.h"

/* A DEALER with an identity, by which the server knows it again after a reconnect. */
void *curve_connect(void *context, const char *endpoint, struct bytes id, const uint8_t *server_key,
                    const uint8_t *public_key, const uint8_t *secret_key);

/* The socket on which libzmq asks whom to admit. It must exist before curve_listen. */
void *curve_authenticator(void *context);
void curve_answer_authenticator(void *authenticator, struct bytes client_keys);

/* A ROUTER on a socket that is already listening. */
void *curve_listen(void *context, const char *endpoint, int listener, const uint8_t *secret_key);
