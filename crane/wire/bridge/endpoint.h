/* Endpoints are written as ZeroMQ's, whatever is spoken there: tcp://HOST:PORT or ipc://@NAME. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>

struct endpoint {
    struct sockaddr_storage address;
    socklen_t size;
};

/* The ports from `first` up to, and without, `end`. Port zero is any that is free. */
struct ports {
    unsigned first, end;
};

bool endpoint_parse(const char *text, struct endpoint *endpoint);
void endpoint_set_port(struct endpoint *endpoint, uint16_t port);

static inline bool endpoint_is_local(const struct endpoint *endpoint)
{
    return endpoint->address.ss_family == AF_UNIX;
}

/* Whether the machine at the endpoint says that nobody listens there. Silence is not a refusal. */
bool endpoint_refuses(const struct endpoint *endpoint);

/* These return a socket that does not block, or -1. It may still be connecting. */
int endpoint_connect(const struct endpoint *endpoint);
int endpoint_accept(int listener);
/* On the endpoint's address. It stores the port that it has found. */
int endpoint_listen(struct endpoint endpoint, struct ports ports, uint16_t *port);
