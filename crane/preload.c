/*
 * Preloaded into every process of an app, to keep it under Crane whatever it does to its
 * environment. It answers a loader's questions so that the shim is the only driver, and it hands
 * Crane's variables on to a program that is started without them.
 *
 * It defines no OpenCL function, so layers and other preloads see each call as they do natively.
 * Allocators call getenv() as they start, and a vfork() child calls exec, so neither allocates.
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "crane/base/bytes.h"
#include "crane/base/system.h"

/* The first says that a process is under Crane. It is empty in Crane's own. */
static const char *const kept_names[] = {
    "CRANE_VENDORS", "CRANE_KEEPER", "CRANE_PYTHON", "CRANE_OPTIONS", "CRANE_HOME",
};
#define KEPT_COUNT ARRAY_SIZE(kept_names)

/* As NAME=VALUE, from the start of the process. */
static char *kept[KEPT_COUNT + 1];
static const char *own_path;
static char shim_path[PATH_MAX];

/* For the shim, which may be loaded after some file has taken the number. */
EXPORTED bool crane_began_without_stderr;

/* The definitions that ours hide. */
static __typeof__(getenv) *next_getenv;
static __typeof__(execve) *next_execve, *next_execvpe;
static __typeof__(posix_spawn) *next_spawn, *next_spawnp;
static __typeof__(system) *next_system;
static __typeof__(popen) *next_popen;

extern void clGetPlatformIDs(void) __attribute__((weak));
extern void clIcdGetPlatformIDsKHR(void) __attribute__((weak));

static char *find(char *const *environment, const char *name)
{
    size_t length = strlen(name);
    for (; environment && *environment; environment++) {
        if (!strncmp(*environment, name, length) && (*environment)[length] == '=')
            return *environment + length + 1;
    }
    return NULL;
}

static void say_outside(const char *reason)
{
    static bool said;
    if (!said && !crane_began_without_stderr)
        dprintf(STDERR_FILENO, "crane: warning: %s runs outside Crane, and cannot be moved: %s.\n",
                program_invocation_short_name, reason);
    said = true;
}

/* No loader exports the second function, and some drivers export only the first. */
static bool is_linked_with_driver(void)
{
    Dl_info library;
    if (!clGetPlatformIDs || !dladdr(clGetPlatformIDs, &library))
        return false;
    const char *name = basename(library.dli_fname), *drivers = find(environ, "CRANE_DRIVERS");
    if (strncmp(name, "lib", 3) != 0 || !strcmp(name, basename(shim_path)))
        return false;
    return clIcdGetPlatformIDsKHR || (drivers && strstr(drivers, name));
}

/* Another library's constructor may run first, and start a program. */
static void start(void)
{
    Dl_info self;
    if (own_path || !dladdr(kept, &self))
        return;
    own_path = self.dli_fname;
    int error = errno;
    crane_began_without_stderr = fcntl(STDERR_FILENO, F_GETFD) < 0;
    errno = error;
    snprintf(shim_path, sizeof(shim_path), "%.*s/libcrane-shim.so",
             (int)(strrchr(own_path, '/') - own_path), own_path);
    next_getenv = dlsym(RTLD_NEXT, "getenv");
    next_execve = dlsym(RTLD_NEXT, "execve");
    next_execvpe = dlsym(RTLD_NEXT, "execvpe");
    next_spawn = dlsym(RTLD_NEXT, "posix_spawn");
    next_spawnp = dlsym(RTLD_NEXT, "posix_spawnp");
    next_system = dlsym(RTLD_NEXT, "system");
    next_popen = dlsym(RTLD_NEXT, "popen");

    /* Copies, since a process that sets its title overwrites the originals. */
    for (size_t i = 0, count = 0; i < KEPT_COUNT; i++) {
        const char *value = find(environ, kept_names[i]);
        if (value)
            kept[count++] = strdup(value - strlen(kept_names[i]) - 1);
    }
}

/*
 * With no loader to steer, only a preloaded shim gets the calls, so the program starts again with
 * that. Not with --direct, where it would also get the calls that the driver makes to itself.
 */
__attribute__((constructor)) static void begin(int argc, char **argv)
{
    (void)argc;
    start();
    const char *vendors = find(environ, kept_names[0]), *preloads = find(environ, "LD_PRELOAD");
    if (!vendors || !*vendors || !is_linked_with_driver())
        return;
    const char *options = find(environ, "CRANE_OPTIONS");
    AUTO_FREE char *with_shim = NULL;
    AUTO_FREE char *program = realpath("/proc/self/exe", NULL);
    if (program && preloads && !strstr(preloads, shim_path) &&
        !(options && strstr(options, "\"direct\": true")) &&
        asprintf(&with_shim, "%s %s", shim_path, preloads) > 0) {
        setenv("LD_PRELOAD", with_shim, true);
        next_execve(program, argv, environ);
        setenv("LD_PRELOAD", preloads, true);
    }
    say_outside("it is linked with a driver. Put the loader, libOpenCL.so.1, in LD_PRELOAD");
}

static char *variable(const char *name)
{
    char *value = next_getenv ? next_getenv(name) : find(environ, name);
    return value || find(environ, kept_names[0]) ? value : find(kept, name);
}

static bool may(const char *path, int mode)
{
    int error = errno;
    bool allowed = path && !faccessat(AT_FDCWD, path, mode, AT_EACCESS);
    errno = error;
    return allowed;
}

/* After a change of user, Crane may be out of reach. The app then gets its own drivers. */
static char *native_answer(const char *name, const char *vendors)
{
    char *value = variable(name);
    say_outside("its user cannot run Crane's Python, or read its libraries. Install Crane where "
                "every user can");
    return value && !strcmp(value, vendors) ? variable("CRANE_APP_VENDORS") : value;
}

/*
 * Another user cannot read the folder that names the shim, and is given the library itself. ocl-icd
 * takes that from OCL_ICD_VENDORS. Khronos loaders, which are those that use secure_getenv(), take
 * it from OCL_ICD_FILENAMES.
 */
static char *answer(const char *name, bool is_khronos)
{
    bool is_vendors = !strcmp(name, "OCL_ICD_VENDORS");
    /* pyopencl's loader would add the drivers that it finds there. */
    bool is_pyopencl = !strcmp(name, "PYOPENCL_HOME");
    if (!is_vendors && !is_pyopencl && strcmp(name, "OCL_ICD_FILENAMES") != 0)
        return variable(name);

    start();
    char *vendors = variable("CRANE_VENDORS");
    if (!vendors || !*vendors)
        return variable(name);
    if (!may(shim_path, R_OK) ||
        (!may(variable("CRANE_KEEPER"), W_OK) && !may(variable("CRANE_PYTHON"), X_OK)))
        return native_answer(name, vendors);
    if (may(vendors, R_OK))
        return is_vendors ? vendors : NULL;
    return is_vendors || is_khronos ? shim_path : NULL;
}

EXPORTED char *getenv(const char *name)
{
    return answer(name, false);
}

EXPORTED char *secure_getenv(const char *name)
{
    return getauxval(AT_SECURE) ? NULL : answer(name, true);
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* Its name before glibc 2.17, against which the CUDA toolkit's loader is built. */
EXPORTED char *__secure_getenv(const char *name)
{
    return secure_getenv(name);
}

/* AddressSanitizer insists on being loaded first. Nothing here hides a function from it. */
EXPORTED const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}

/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* A call of exec or, if `spawn` is set, of posix_spawn. */
struct launch {
    __typeof__(execve) *exec;
    const char *file;
    char *const *arguments;
    __typeof__(posix_spawn) *spawn;
    pid_t *pid;
    const posix_spawn_file_actions_t *actions;
    const posix_spawnattr_t *attributes;
};

static int launch_with(struct launch call, char *const *environment)
{
    if (!call.spawn)
        return call.exec(call.file, call.arguments, environment);
    return call.spawn(call.pid, call.file, call.actions, call.attributes, call.arguments,
                      environment);
}

static int launch_under_crane(struct launch call, char *const *given)
{
    const char *is_marked = find(given, kept_names[0]), *preloads = find(given, "LD_PRELOAD");
    const char *vendors = is_marked ? is_marked : find(kept, kept_names[0]);
    bool is_preloaded = preloads && strstr(preloads, own_path);
    /* After a chroot, the new program could only complain of a missing library. */
    if (!vendors || !*vendors || (is_marked && is_preloaded) || !may(own_path, R_OK))
        return launch_with(call, given);

    size_t count = 0;
    while (given && given[count])
        count++;
    char *environment[count + KEPT_COUNT + 2];
    char preload[sizeof("LD_PRELOAD= ") + (preloads ? strlen(preloads) : 0) + strlen(own_path)];
    char **end = environment;
    for (size_t i = 0; i < count; i++) {
        if (is_preloaded || !find((char *[]){given[i], NULL}, "LD_PRELOAD"))
            *end++ = given[i];
    }
    for (size_t i = 0; !is_marked && i < KEPT_COUNT; i++) {
        char *value = find(kept, kept_names[i]);
        if (value && !find(given, kept_names[i]))
            *end++ = value - strlen(kept_names[i]) - 1;
    }
    if (!is_preloaded) {
        snprintf(preload, sizeof(preload), "LD_PRELOAD=%s%s%s", preloads ? preloads : "",
                 preloads ? " " : "", own_path);
        *end++ = preload;
    }
    *end = NULL;
    return launch_with(call, environment);
}

EXPORTED int execve(const char *path, char *const argv[], char *const envp[])
{
    start();
    return launch_under_crane((struct launch){next_execve, path, argv}, envp);
}

EXPORTED int execvpe(const char *file, char *const argv[], char *const envp[])
{
    start();
    return launch_under_crane((struct launch){next_execvpe, file, argv}, envp);
}

EXPORTED int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                         const posix_spawnattr_t *attrp, char *const argv[], char *const envp[])
{
    start();
    return launch_under_crane((struct launch){NULL, path, argv, next_spawn, pid, actions, attrp},
                              envp);
}

EXPORTED int posix_spawnp(pid_t *pid, const char *file, const posix_spawn_file_actions_t *actions,
                          const posix_spawnattr_t *attrp, char *const argv[], char *const envp[])
{
    start();
    return launch_under_crane((struct launch){NULL, file, argv, next_spawnp, pid, actions, attrp},
                              envp);
}

/* The C library's own forms of these reach the kernel without passing through the above. */

EXPORTED int execv(const char *path, char *const argv[])
{
    return execve(path, argv, environ);
}

EXPORTED int execvp(const char *file, char *const argv[])
{
    return execvpe(file, argv, environ);
}

/* With `has_environment`, that follows the NULL that ends the arguments. */
static int exec_list(__typeof__(execve) *exec, const char *file, const char *first, va_list rest,
                     bool has_environment)
{
    va_list counted;
    size_t count = 1;
    va_copy(counted, rest);
    for (const char *next = first; next; next = va_arg(counted, char *))
        count++;
    va_end(counted);

    char *arguments[count];
    arguments[0] = (char *)first;
    for (size_t i = 1; i < count; i++)
        arguments[i] = va_arg(rest, char *);
    return exec(file, arguments, has_environment ? va_arg(rest, char *const *) : environ);
}

#define EXEC_LIST(name, exec, has_environment)                                                     \
    EXPORTED int name(const char *file, const char *arg, ...)                                      \
    {                                                                                              \
        va_list rest;                                                                              \
        va_start(rest, arg);                                                                       \
        int result = exec_list(exec, file, arg, rest, has_environment);                            \
        va_end(rest);                                                                              \
        return result;                                                                             \
    }

EXEC_LIST(execl, execve, false)
EXEC_LIST(execle, execve, true)
EXEC_LIST(execlp, execvpe, false)

/* A shell that the C library starts gets our own environment, so that is mended in place. */
static int put_missing(const char *file, char *const argv[], char *const envp[])
{
    (void)file, (void)argv;
    if (envp == environ)
        return 0;
    for (; *envp; envp++) {
        if (!strncmp(*envp, "CRANE_", strlen("CRANE_")))
            putenv(*envp);
        else if (find((char *[]){*envp, NULL}, "LD_PRELOAD"))
            setenv("LD_PRELOAD", strchr(*envp, '=') + 1, true);
    }
    return 0;
}

EXPORTED int system(const char *command)
{
    start();
    launch_under_crane((struct launch){put_missing}, environ);
    return next_system(command);
}

EXPORTED FILE *popen(const char *command, const char *modes)
{
    start();
    launch_under_crane((struct launch){put_missing}, environ);
    return next_popen(command, modes);
}
