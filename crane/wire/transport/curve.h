/* ZeroMQ sockets that encrypt, and that fail closed. */
#pragma once

#include "crane/wire/transport/bridge.h"

#define ROUTING_ID_SIZE 16

/* A DEALER with a random identity, by which the server knows it again after a reconnect. */
void *curve_connect(void *context, const char *endpoint, const uint8_t *server_key,
                    const uint8_t *public_key, const uint8_t *secret_key);

/* The socket on which libzmq asks whom to admit. It must exist before curve_listen. */
void *curve_authenticator(void *context);
void curve_answer_authenticator(void *authenticator, const uint8_t *client_key);

/* A ROUTER on a socket that is already listening. */
void *curve_listen(void *context, const char *endpoint, int listener, const uint8_t *secret_key);

bool endpoint_is_local(const char *endpoint);
/* Whether the machine at the endpoint says that nobody listens there. Silence is not a refusal. */
bool endpoint_refuses(const char *endpoint);
