/*
 * launched [STEP...]: takes each step before its first OpenCL call. Then it names its device, and
 * computes before and after a stop. A step is NAME=VALUE, or one of the words below.
 */
#include "check.h"

#include <grp.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define NOBODY 65534

/* Until `crane run` has ended, which removes its socket last of all. */
static void outlive_launcher(void)
{
    CHECK(!daemon(1, 1));
    for (const char *supervisor = getenv("CRANE_KEEPER"); supervisor && !access(supervisor, F_OK);)
        usleep(1000);
}

static void start_again(const char *how, char *self)
{
    /* PoCL runs a linker. */
    char *bare[] = {"CRANE_TEST_STOPS=1", "PATH=/usr/bin:/bin", NULL};
    pid_t child;
    int status;
    if (!strcmp(how, "execle"))
        execle(self, self, NULL, bare);
    if (!strcmp(how, "syscall")) /* as a Go program does */
        syscall(SYS_execve, self, (char *[]){self, NULL}, bare);
    environ = bare;
    if (!strcmp(how, "execl"))
        execl(self, self, NULL);
    if (!strcmp(how, "system"))
        exit(system(self) != 0); /* NOLINT(cert-env33-c) */
    CHECK(!strcmp(how, "spawn"));
    CHECK(!posix_spawn(&child, self, NULL, NULL, (char *[]){self, NULL}, bare));
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status));
    exit(WEXITSTATUS(status));
}

static void take_step(char *step, char *self)
{
    if (strchr(step, '='))
        CHECK(!putenv(step));
    else if (!strcmp(step, "clearenv"))
        CHECK(!clearenv());
    else if (!strcmp(step, "daemon"))
        outlive_launcher();
    else if (!strcmp(step, "nobody"))
        CHECK(!setgroups(0, NULL) && !setgid(NOBODY) && !setuid(NOBODY));
    else
        start_again(step, self);
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++)
        take_step(argv[i], argv[0]);
    setup("");
    printf("%s, %u units\n", TEXT(clGetDeviceInfo, device, CL_DEVICE_NAME),
           DEVICE_INFO(cl_uint, CL_DEVICE_MAX_COMPUTE_UNITS));
    struct buffer buffer = make_buffer(0, PAGE, 1);
    STEP(buffer, 1);
    stop("computing");
    STEP(buffer, 2);
    CHECK(matches_model(buffer));
    CL(clReleaseMemObject(buffer.mem));
    return teardown();
}
