/*
 * Computes and forks between stops, after doing what the argument names:
 *   closefrom, dup2   takes the descriptors above 2 for a log, once OpenCL has started
 *   streams           closes the standard streams first, and then takes them too
 *   stderr            opens the log first, having been started with no stderr
 *   exhaust           opens descriptors until there are no more
 *   seccomp           forbids close_range first
 *   setuid            becomes a user who has no other process
 *   nothing
 */
#include "check.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define TAKEN 40

static int first_taken, log_count;

/* With the standard streams closed, the runner is still heard through these. */
static void hide_streams(void)
{
    stdin = fdopen(fcntl(0, F_DUPFD, 100), "r");
    stdout = fdopen(fcntl(1, F_DUPFD, 100), "w");
    stderr = fdopen(fcntl(2, F_DUPFD, 100), "w");
    CHECK(close_range(0, 2, 0) == 0);
}

static void forbid_close_range(void)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_close_range, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | ENOSYS),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog rules = {COUNT(filter), filter};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &rules) == 0);
}

static void take_descriptors(int first)
{
    int log = open("log", O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    first_taken = first;
    log_count = TAKEN;
    for (int fd = first; fd < first + TAKEN; fd++)
        CHECK(fd == log || dup3(log, fd, O_CLOEXEC) == fd);
}

static void check_descriptors(void)
{
    for (int fd = first_taken; fd < first_taken + log_count; fd++) {
        struct stat status;
        CHECK(fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_size == 0);
    }
}

static void check_in_child(void)
{
    int status;
    pid_t child = fork();
    if (child == 0) {
        check_descriptors();
        _exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void before_opencl(const char *deed)
{
    if (!strcmp(deed, "streams"))
        hide_streams();
    if (!strcmp(deed, "seccomp"))
        forbid_close_range();
    if (!strcmp(deed, "stderr")) {
        first_taken = open("log", O_WRONLY | O_CREAT, 0600);
        log_count = 1;
        CHECK(first_taken == STDERR_FILENO);
    }
}

static void after_opencl(const char *deed)
{
    if (!strcmp(deed, "closefrom"))
        closefrom(3);
    if (!strcmp(deed, "closefrom") || !strcmp(deed, "dup2"))
        take_descriptors(3);
    if (!strcmp(deed, "streams")) {
        CHECK(fcntl(0, F_GETFD) < 0 && fcntl(1, F_GETFD) < 0 && fcntl(2, F_GETFD) < 0);
        take_descriptors(0);
    }
    while (!strcmp(deed, "exhaust") && dup(0) >= 0)
        continue;
    if (!strcmp(deed, "setuid"))
        CHECK(setuid(2000000000 + getpid()) == 0);
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    before_opencl(argv[1]);
    setup("");
    struct buffer data = make_buffer(0, 2 * MIB, 1);
    STEP(data, 1);
    CL(clFinish(queue));
    after_opencl(argv[1]);

    for (uint32_t round = 0; round < 3; round++) {
        if (round)
            stop("computed");
        STEP(data, round);
        errno = EDOM;
        CL(clFinish(queue));
        CHECK(errno == EDOM);
        CHECK(matches_model(data));
        check_descriptors();
        if (log_count)
            check_in_child();
    }
    return teardown();
}
