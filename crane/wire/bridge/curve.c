#include "crane/wire/bridge/curve.h"

#include <zmq.h>

#include "crane/wire/bridge/mirror.h"

/* In the draft part of zmq.h, though every build honours it. */
#define ZAP_ENFORCE_DOMAIN 93

static bool set_number(void *socket, int option, int value)
{
    return !zmq_setsockopt(socket, option, &value, sizeof(value));
}

static void *open_socket(void *context, int type, const char *endpoint)
{
    int64_t largest = MAX_FRAME_DATA + 1024;
    void *socket = zmq_socket(context, type);
    if (!socket)
        return NULL;
    zmq_setsockopt(socket, ZMQ_MAXMSGSIZE, &largest, sizeof(largest));
    set_number(socket, ZMQ_IPV6, strchr(endpoint, '[') != NULL);
    set_number(socket, ZMQ_LINGER, 500);
    set_number(socket, ZMQ_RECONNECT_IVL_MAX, 500);
    set_number(socket, ZMQ_CONNECT_TIMEOUT, 2000);
    set_number(socket, ZMQ_HANDSHAKE_IVL, 10000);
    /* Drops a connection that has gone deaf, so that a new one is tried. */
    set_number(socket, ZMQ_TCP_MAXRT, 5000);
    return socket;
}

static void *keep_if(bool ok, void *socket)
{
    if (!ok && socket)
        zmq_close(socket);
    return ok ? socket : NULL;
}

void *curve_connect(void *context, const char *endpoint, struct bytes id, const uint8_t *server_key,
                    const uint8_t *public_key, const uint8_t *secret_key)
{
    void *socket = open_socket(context, ZMQ_DEALER, endpoint);
    return keep_if(socket && !zmq_setsockopt(socket, ZMQ_ROUTING_ID, id.data, id.size) &&
                       !zmq_setsockopt(socket, ZMQ_CURVE_SERVERKEY, server_key, KEY_SIZE) &&
                       !zmq_setsockopt(socket, ZMQ_CURVE_PUBLICKEY, public_key, KEY_SIZE) &&
                       !zmq_setsockopt(socket, ZMQ_CURVE_SECRETKEY, secret_key, KEY_SIZE) &&
                       !zmq_connect(socket, endpoint),
                   socket);
}

void *curve_listen(void *context, const char *endpoint, int listener, const uint8_t *secret_key)
{
    void *socket = open_socket(context, ZMQ_ROUTER, endpoint);
    /* Without the enforced domain, a missing authenticator would admit everybody. */
    return keep_if(socket && set_number(socket, ZMQ_CURVE_SERVER, 1) &&
                       !zmq_setsockopt(socket, ZMQ_CURVE_SECRETKEY, secret_key, KEY_SIZE) &&
                       !zmq_setsockopt(socket, ZMQ_ZAP_DOMAIN, "crane", 5) &&
                       set_number(socket, ZAP_ENFORCE_DOMAIN, 1) &&
                       set_number(socket, ZMQ_ROUTER_HANDOVER, 1) &&
                       set_number(socket, ZMQ_ROUTER_MANDATORY, 1) &&
                       set_number(socket, ZMQ_USE_FD, listener) && !zmq_bind(socket, endpoint),
                   socket);
}

void *curve_authenticator(void *context)
{
    void *socket = zmq_socket(context, ZMQ_REP);
    return keep_if(socket && !zmq_bind(socket, "inproc://zeromq.zap.01"), socket);
}

/* The frames of a request, from ZeroMQ RFC 27. */
enum {
    ZAP_REQUEST_ID = 1,
    ZAP_MECHANISM = 5,
    ZAP_CREDENTIALS,
    ZAP_FRAMES
};

void curve_answer_authenticator(void *authenticator, struct bytes client_keys)
{
    char storage[ZAP_FRAMES][64];
    struct bytes frames[ZAP_FRAMES] = {0};
    int more = 1;
    for (size_t i = 0; more; i = MIN(i + 1, ZAP_FRAMES - 1)) {
        int size = zmq_recv(authenticator, storage[i], sizeof(storage[i]), ZMQ_DONTWAIT);
        if (size < 0)
            return;
        frames[i] = (struct bytes){storage[i], MIN((size_t)size, sizeof(storage[i]))};
        zmq_getsockopt(authenticator, ZMQ_RCVMORE, &more, &(size_t){sizeof(more)});
    }
    bool known = false;
    for (size_t at = 0; at + KEY_SIZE <= client_keys.size; at += KEY_SIZE)
        known |= bytes_equal(frames[ZAP_MECHANISM], text_bytes("CURVE")) &&
                 bytes_equal(frames[ZAP_CREDENTIALS],
                             (struct bytes){bytes_from(client_keys, at).data, KEY_SIZE});
    struct bytes reply[6] = {text_bytes("1.0"), frames[ZAP_REQUEST_ID],
                             text_bytes(known ? "200" : "400")};
    for (size_t i = 0; i < ARRAY_SIZE(reply); i++)
        zmq_send(authenticator, reply[i].data, reply[i].size,
                 i + 1 < ARRAY_SIZE(reply) ? ZMQ_SNDMORE : 0);
}
