/*
 * Channels over a network: ZeroMQ with CURVE, TLS, or both. This is a library of its own, loaded on
 * first use, so that libzmq and OpenSSL stay out of apps that do not need them.
 */
#pragma once

#include "crane/wire/bridge/endpoint.h"
#include "crane/wire/channel.h"

#define BRIDGE_LIBRARY "libcrane-bridge.so"
#define KEY_SIZE 32

/*
 * These return at once. The connection is made, and made again whenever it drops, in the
 * background. The channel must be closed in the descriptor table in which it was made, and may be
 * used in any.
 */
typedef struct channel *bridge_connect_fn(const char *endpoint, const uint8_t *server_key,
                                          const uint8_t *public_key, const uint8_t *secret_key);
/* A `transient` channel breaks as soon as the other end refuses it, or has long been silent. */
typedef struct channel *bridge_connect_tls_fn(const char *endpoint, const uint8_t *key,
                                              bool transient);

struct service {
    const char *endpoint; /* must describe the listener */
    int listener;
    /* With keys of clients to admit, it speaks ZeroMQ. With none it speaks TLS, on a shared key. */
    const uint8_t *secret_key;
    struct bytes client_keys;
    struct ports lane_ports; /* beside ZeroMQ */
    /* Takes the channel. */
    void (*accepted)(void *context, struct channel *channel);
    void *context;
};

/* For the life of the process. */
typedef bool bridge_listen_fn(const struct service *service);
