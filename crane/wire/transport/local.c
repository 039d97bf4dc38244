#include "crane/wire/transport/local.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "crane/base/list.h"
#include "crane/base/private.h"
#include "crane/base/system.h"

#define MAX_CONTROL_PACKET ((size_t)1 << 20)

/* An address holds only 107 bytes, so the folder is named by a descriptor. */
static int open_socket(const char *path, bool listening)
{
    const char *slash = strrchr(path, '/');
    AUTO_FREE char *parent = slash ? strndup(path, (size_t)(slash - path)) : NULL;
    int folder = parent ? open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    if (folder < 0)
        return -1;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof(address.sun_path), "/proc/thread-self/fd/%d%s", folder,
             slash);

    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool ok = fd >= 0;
    if (ok && listening) {
        unlink(path);
        ok = !fchmod(fd, 0600) && !bind(fd, (struct sockaddr *)&address, sizeof(address)) &&
             !listen(fd, SOMAXCONN);
    } else if (ok) {
        ok = !TEMP_FAILURE_RETRY(connect(fd, (struct sockaddr *)&address, sizeof(address)));
    }
    int error = errno;
    close(folder);
    if (!ok && fd >= 0)
        close(fd);
    errno = error;
    return ok ? fd : -1;
}

static long listen_at(void *path)
{
    return open_socket(path, true);
}

int local_listen(const char *path)
{
    return (int)private_call(listen_at, (void *)path);
}

static long connect_to(void *path)
{
    return open_socket(path, false);
}

int local_connect(const char *path)
{
    return (int)private_call(connect_to, (void *)path);
}

static long listen_unnamed(void *argument)
{
    struct local_address *address = argument;
    struct sockaddr *name = (struct sockaddr *)&address->name;
    *address = (struct local_address){{AF_UNIX}, sizeof(address->name)};
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd >= 0 && !bind(fd, name, sizeof(sa_family_t)) && !listen(fd, SOMAXCONN) &&
        !getsockname(fd, name, &address->size))
        return fd;
    private_close(fd);
    return -1;
}

int local_listen_unnamed(struct local_address *address)
{
    return (int)private_call(listen_unnamed, address);
}

static long accept_own_user(void *listener)
{
    for (;;) {
        int fd = accept4(*(int *)listener, NULL, NULL, SOCK_CLOEXEC);
        if (fd < 0 && (errno == EINTR || errno == ECONNABORTED))
            continue;
        if (fd < 0)
            return -1;
        struct ucred peer;
        socklen_t size = sizeof(peer);
        if (!getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) &&
            (peer.uid == geteuid() || peer.uid == 0))
            return fd;
        close(fd);
    }
}

int local_accept_waiting(int listener)
{
    return (int)private_call(accept_own_user, &listener);
}

/* A shortage may pass, but accept would go on reporting it on a listener that is shut down. */
int local_accept(int listener)
{
    for (;;) {
        int fd = (int)private_call_blocking(accept_own_user, &listener);
        if (fd >= 0 || !is_shortage(errno) || socket_is_ready(listener, POLLRDHUP))
            return fd;
        usleep(100000);
    }
}

static long shut_down(void *socket)
{
    return shutdown(*(int *)socket, SHUT_RDWR);
}

void socket_shut_down(int socket)
{
    private_call(shut_down, &socket);
}

static long poll_once(void *entry)
{
    return poll(entry, 1, 0);
}

bool socket_is_ready(int socket, short events)
{
    return private_call(poll_once, &(struct pollfd){socket, events}) > 0;
}

struct sending {
    int socket, flags;
    struct bytes rest;
};

static long send_rest(void *argument)
{
    struct sending *sending = argument;
    while (sending->rest.size) {
        ssize_t sent = TEMP_FAILURE_RETRY(send(sending->socket, sending->rest.data,
                                               sending->rest.size, sending->flags | MSG_NOSIGNAL));
        if (sent <= 0)
            return -1;
        sending->rest = bytes_from(sending->rest, (size_t)sent);
    }
    return 0;
}

/* Most writes fit in the socket's buffer, and so need no thread of their own. */
bool socket_write(int socket, struct bytes bytes)
{
    struct sending sending = {socket, MSG_DONTWAIT, bytes};
    if (!bytes.size || !private_call(send_rest, &sending))
        return true;
    sending.flags = 0;
    return errno == EAGAIN && !private_call_blocking(send_rest, &sending);
}

bool socket_send(int socket, const struct message *message)
{
    AUTO_BUFFER(packet);
    return packet_encode(&packet, message, NULL) && socket_write(socket, buffer_bytes(&packet));
}

static bool read_exactly(int socket, void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = TEMP_FAILURE_RETRY(recv(socket, (char *)data + done, size - done, 0));
        if (got <= 0)
            return false;
        done += (size_t)got;
    }
    return true;
}

struct receiving {
    int socket;
    struct buffer *storage;
    bool has_begun;
};

static long receive_packet(void *argument)
{
    struct receiving *receiving = argument;
    struct buffer *storage = receiving->storage;
    uint32_t length;
    receiving->has_begun = true;
    buffer_clear(storage);
    if (!read_exactly(receiving->socket, &length, sizeof(length)) || length > MAX_CONTROL_PACKET ||
        !buffer_reserve(storage, length) || !read_exactly(receiving->socket, storage->data, length))
        return -1;
    storage->size = length;
    return 0;
}

struct timeout {
    int socket;
    struct timeval time;
};

static long get_timeout(void *argument)
{
    struct timeout *timeout = argument;
    socklen_t size = sizeof(timeout->time);
    return getsockopt(timeout->socket, SOL_SOCKET, SO_RCVTIMEO, &timeout->time, &size);
}

/* Waits as long as recv would, but holds no thread of the private table meanwhile. */
static bool await_input(int socket)
{
    struct timeout timeout = {socket};
    if (private_call(get_timeout, &timeout))
        return false;
    int64_t patience = timeout.time.tv_sec * SECOND + timeout.time.tv_usec * MICROSECOND;
    for (int64_t began = now(); !socket_is_ready(socket, POLLIN); usleep(1000)) {
        if (patience && now() - began > patience)
            return false;
    }
    return true;
}

/* To give up for want of a thread would look like the app's end, or like the peer's. */
bool socket_receive(int socket, struct buffer *storage, struct message *message)
{
    struct receiving receiving = {socket, storage};
    bool received = !private_call_blocking(receive_packet, &receiving);
    if (!receiving.has_begun)
        received = await_input(socket) && !private_call(receive_packet, &receiving);
    return received && message_decode(buffer_bytes(storage), message);
}

static long set_timeout(void *argument)
{
    struct timeout *timeout = argument;
    const struct timeval *time = &timeout->time;
    return setsockopt(timeout->socket, SOL_SOCKET, SO_RCVTIMEO, time, sizeof(*time)) |
           setsockopt(timeout->socket, SOL_SOCKET, SO_SNDTIMEO, time, sizeof(*time));
}

void socket_set_timeout(int socket, int64_t timeout)
{
    private_call(set_timeout,
                 &(struct timeout){socket, {timeout / SECOND, timeout % SECOND / MICROSECOND}});
}

struct local_channel {
    struct channel channel;
    pthread_t watcher;
};

static void *watch_socket(void *argument)
{
    struct channel *channel = argument;
    char byte;
    while (TEMP_FAILURE_RETRY(recv(channel->socket, &byte, 1, 0)) > 0)
        continue;
    channel_break(channel);
    return NULL;
}

static void close_local(struct channel *channel)
{
    struct local_channel *local = container_of(channel, struct local_channel, channel);
    shutdown(channel->socket, SHUT_RDWR);
    pthread_join(local->watcher, NULL);
    close(channel->socket);
    channel_destroy(channel);
    free(local);
}

/* Takes the socket and the files, of which there are none if they could not be had. */
static struct channel *open_channel(int socket, struct ring_files *files, bool accepted)
{
    struct local_channel *local = files->count ? malloc(sizeof(*local)) : NULL;
    bool mapped = local && channel_init(&local->channel, files, accepted);
    ring_files_close(files);
    if (mapped) {
        local->channel.socket = socket;
        local->channel.close = close_local;
        if (thread_start(&local->watcher, "crane-watch", watch_socket, &local->channel))
            return &local->channel;
        channel_destroy(&local->channel);
    }
    free(local);
    close(socket);
    return NULL;
}

/* One byte of data, with the rings' files beside it. */
struct file_message {
    struct msghdr header;
    struct iovec vector;
    char byte;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(((struct ring_files *)0)->fds))];
};

static void file_message_init(struct file_message *message)
{
    memset(message, 0, sizeof(*message));
    message->vector = (struct iovec){&message->byte, 1};
    message->header.msg_iov = &message->vector;
    message->header.msg_iovlen = 1;
    message->header.msg_control = message->control;
    message->header.msg_controllen = sizeof(message->control);
}

static bool send_files(int socket, const struct ring_files *files)
{
    size_t size = files->count * sizeof(int);
    struct file_message message;
    file_message_init(&message);
    message.header.msg_controllen = CMSG_SPACE(size);
    struct cmsghdr *control = (struct cmsghdr *)message.control;
    control->cmsg_level = SOL_SOCKET;
    control->cmsg_type = SCM_RIGHTS;
    control->cmsg_len = CMSG_LEN(size);
    memcpy(CMSG_DATA(control), files->fds, size);
    return TEMP_FAILURE_RETRY(sendmsg(socket, &message.header, MSG_NOSIGNAL)) == 1;
}

static void receive_files(int socket, struct ring_files *files)
{
    struct file_message message;
    file_message_init(&message);
    if (TEMP_FAILURE_RETRY(recvmsg(socket, &message.header, MSG_CMSG_CLOEXEC)) != 1)
        return;
    struct cmsghdr *control = CMSG_FIRSTHDR(&message.header);
    if (control && control->cmsg_type == SCM_RIGHTS) {
        files->count = (control->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(files->fds, CMSG_DATA(control), files->count * sizeof(int));
    }
}

struct opening {
    const char *path;
    int socket;
    struct channel *channel;
};

static long connect_channel(void *argument)
{
    struct opening *opening = argument;
    struct ring_files files;
    int socket = local_connect(opening->path);
    if (socket < 0)
        return -1;
    if (ring_files_create(&files) && !send_files(socket, &files))
        ring_files_close(&files);
    opening->channel = open_channel(socket, &files, false);
    return 0;
}

EXPORTED struct channel *local_channel_connect(const char *path)
{
    struct opening opening = {.path = path};
    private_call(connect_channel, &opening);
    return opening.channel;
}

static long accept_channel(void *argument)
{
    struct opening *opening = argument;
    struct ring_files files = {0};
    socket_set_timeout(opening->socket, 2 * SECOND);
    receive_files(opening->socket, &files);
    socket_set_timeout(opening->socket, 0);
    if (!ring_files_measure(&files))
        ring_files_close(&files);
    opening->channel = open_channel(opening->socket, &files, true);
    return 0;
}

EXPORTED struct channel *local_channel_accept(int socket)
{
    struct opening opening = {.socket = socket};
    if (private_call_blocking(accept_channel, &opening))
        private_close(socket);
    return opening.channel;
}
