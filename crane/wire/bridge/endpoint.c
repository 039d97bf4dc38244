#include "crane/wire/bridge/endpoint.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/un.h>

#include "crane/base/system.h"
#include "crane/wire/transport/local.h"

#define SOCKET_TYPE (SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK)
/* After this, a connection that has gone deaf is dropped, so that a new one is tried. */
#define DEAF_MILLISECONDS 5000

_Static_assert(offsetof(struct sockaddr_in, sin_port) == offsetof(struct sockaddr_in6, sin6_port),
               "both families have the port in one place");

bool endpoint_parse(const char *text, struct endpoint *endpoint)
{
    const char *rest = text + strlen("tcp://");
    *endpoint = (struct endpoint){{AF_UNIX}};
    if (!strncmp(text, "ipc://@", strlen("ipc://@"))) {
        struct sockaddr_un *address = (struct sockaddr_un *)&endpoint->address;
        size_t length = strnlen(rest, sizeof(address->sun_path));
        memcpy(address->sun_path + 1, rest + 1, length - 1);
        endpoint->size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length);
        return true;
    }
    const char *colon = strncmp(text, "tcp://", strlen("tcp://")) ? NULL : strrchr(rest, ':');
    size_t brackets = colon && *rest == '[';
    AUTO_FREE char *host =
        colon ? strndup(rest + brackets, (size_t)(colon - rest) - 2 * brackets) : NULL;
    struct addrinfo *found;
    errno = EINVAL;
    if (!host ||
        getaddrinfo(host, colon + 1, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found))
        return false;
    memcpy(&endpoint->address, found->ai_addr, found->ai_addrlen);
    endpoint->size = found->ai_addrlen;
    freeaddrinfo(found);
    return true;
}

void endpoint_set_port(struct endpoint *endpoint, uint16_t port)
{
    ((struct sockaddr_in *)&endpoint->address)->sin_port = htons(port);
}

static const struct sockaddr *address_of(const struct endpoint *endpoint)
{
    return (const struct sockaddr *)&endpoint->address;
}

bool endpoint_refuses(const struct endpoint *endpoint)
{
    int fd = socket(endpoint->address.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    socket_set_timeout(fd, 300 * MILLISECOND);
    bool refused = connect(fd, address_of(endpoint), endpoint->size) && errno == ECONNREFUSED;
    close(fd);
    return refused;
}

static void set_option(int fd, int level, int option, int value)
{
    setsockopt(fd, level, option, &value, sizeof(value));
}

static int tune(int fd)
{
    if (fd >= 0) {
        set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
        set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
        set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, 3);
        set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, 2);
        set_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, DEAF_MILLISECONDS);
    }
    return fd;
}

int endpoint_connect(const struct endpoint *endpoint)
{
    int fd = tune(socket(endpoint->address.ss_family, SOCKET_TYPE, 0));
    if (fd < 0 || !connect(fd, address_of(endpoint), endpoint->size) || errno == EINPROGRESS)
        return fd;
    close(fd);
    return -1;
}

int endpoint_accept(int listener)
{
    return tune(accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));
}

/* From the last port down, since the daemon gives them to its workers from the first up. */
int endpoint_listen(struct endpoint endpoint, struct ports ports, uint16_t *port)
{
    for (unsigned each = ports.end; each-- > ports.first;) {
        int fd = socket(endpoint.address.ss_family, SOCKET_TYPE, 0);
        if (fd < 0)
            break;
        set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
        endpoint_set_port(&endpoint, (uint16_t)each);
        if (!bind(fd, address_of(&endpoint), endpoint.size) && !listen(fd, SOMAXCONN) &&
            !getsockname(fd, (struct sockaddr *)&endpoint.address, &endpoint.size)) {
            *port = ntohs(((struct sockaddr_in *)&endpoint.address)->sin_port);
            return fd;
        }
        close(fd);
    }
    return -1;
}
