/* Times single OpenCL calls and transfers, which Python's own cost per call would hide.
 *
 *   crane-calls calls | bandwidth | stream    print {"device": NAME, "seconds": {WHAT: TIME}}
 *   crane-calls simulated                     the same, for the device of simulated.c
 *   crane-calls repeat read | transfer COUNT  do that so often, between two lines of stdin
 *   crane-calls idle | bare                   print the pid and wait for stdin to close, after
 *                                             using OpenCL or without having loaded it
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#ifndef CL_TARGET_OPENCL_VERSION
#define CL_TARGET_OPENCL_VERSION 120
#endif
#ifndef CL_USE_DEPRECATED_OPENCL_1_2_APIS
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#endif

#include <CL/cl.h>
#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

enum {
    LIST_LIMIT = 64,
    NAME_LIMIT = 256,
    LAUNCH_BATCH = 500,
    STREAM_LENGTH = 100000
};

#define ENTRY_POINTS(X)                                                                            \
    X(BuildProgram)                                                                                \
    X(CreateBuffer)                                                                                \
    X(CreateCommandQueue)                                                                          \
    X(CreateContext)                                                                               \
    X(CreateKernel)                                                                                \
    X(CreateProgramWithSource)                                                                     \
    X(EnqueueNDRangeKernel)                                                                        \
    X(EnqueueReadBuffer)                                                                           \
    X(EnqueueSVMMemcpy)                                                                            \
    X(EnqueueWriteBuffer)                                                                          \
    X(Finish)                                                                                      \
    X(GetDeviceIDs)                                                                                \
    X(GetDeviceInfo)                                                                               \
    X(GetPlatformIDs)                                                                              \
    X(GetPlatformInfo)                                                                             \
    X(ReleaseMemObject)                                                                            \
    X(RetainMemObject)                                                                             \
    X(SVMAlloc)                                                                                    \
    X(SetKernelArg)                                                                                \
    X(SetKernelArgSVMPointer)

static struct {
#define DECLARE(name) __typeof__(cl##name) *(name);
    ENTRY_POINTS(DECLARE)
#undef DECLARE
} cl;

static cl_device_id device;
static cl_context context;
static cl_command_queue queue;
static cl_kernel kernel;
static cl_mem total, addend;
/* What `total` will hold if no launch is lost, and what `addend` holds. */
static cl_uint expected_total, current_addend = 1;

/* That device's kernels compute nothing, and take a microsecond for each work-item. */
static bool is_simulated;
static size_t work_items = 1;

static struct {
    cl_mem buffer;
    cl_uint *host;
    size_t size;
} transfer;

static const char *source = "kernel void add(global uint *total, global const uint *addend)"
                            "{ *total += *addend; }";

static _Noreturn void fail(const char *reason)
{
    fprintf(stderr, "crane-calls: %s\n", reason);
    exit(1);
}

static void check(cl_int status, const char *call)
{
    if (status != CL_SUCCESS) {
        fprintf(stderr, "crane-calls: cl%s returned %d\n", call, status);
        exit(1);
    }
}

#define CALL(name, ...) check(cl.name(__VA_ARGS__), #name)

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* Setting up */

static void *find(void *library, const char *name)
{
    void *function = dlsym(library, name);

    if (!function)
        fail(dlerror());
    return function;
}

static void load_opencl(void)
{
    void *library = dlopen("libOpenCL.so.1", RTLD_NOW);

    if (!library)
        fail(dlerror());
#define FIND(name) cl.name = (__typeof__(cl.name))find(library, "cl" #name);
    ENTRY_POINTS(FIND)
#undef FIND
}

static char *trimmed(char *text)
{
    for (size_t length = strlen(text); length > 0 && text[length - 1] == ' '; length--)
        text[length - 1] = '\0';
    return text + strspn(text, " ");
}

/* The device that a native run was given, or the first: Crane puts its choice there. */
static cl_device_id choose_device(void)
{
    const char *wanted = getenv("CRANE_BENCH_PLATFORM");
    const char *number = getenv("CRANE_BENCH_DEVICE");
    unsigned long index = number ? strtoul(number, NULL, 10) : 0;
    cl_platform_id platforms[LIST_LIMIT];
    cl_uint platform_count = 0;

    CALL(GetPlatformIDs, LIST_LIMIT, platforms, &platform_count);
    for (cl_uint i = 0; i < platform_count && i < LIST_LIMIT; i++) {
        char name[NAME_LIMIT];
        cl_device_id devices[LIST_LIMIT];
        cl_uint count = 0;

        CALL(GetPlatformInfo, platforms[i], CL_PLATFORM_NAME, sizeof(name), name, NULL);
        if (wanted && strcmp(trimmed(name), wanted) != 0)
            continue;
        cl_int status =
            cl.GetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, LIST_LIMIT, devices, &count);
        if (status == CL_SUCCESS && index < count && index < LIST_LIMIT)
            return devices[index];
    }
    fail("there is no such OpenCL device");
}

static cl_mem create_buffer(size_t size, void *contents)
{
    cl_int status;
    cl_mem_flags flags = CL_MEM_READ_WRITE | (contents ? CL_MEM_COPY_HOST_PTR : 0);
    cl_mem buffer = cl.CreateBuffer(context, flags, size, contents, &status);

    check(status, "CreateBuffer");
    return buffer;
}

static void set_up(void)
{
    cl_int status;

    load_opencl();
    device = choose_device();
    context = cl.CreateContext(NULL, 1, &device, NULL, NULL, &status);
    check(status, "CreateContext");
    queue = cl.CreateCommandQueue(context, device, 0, &status);
    check(status, "CreateCommandQueue");
    cl_program program = cl.CreateProgramWithSource(context, 1, &source, NULL, &status);
    check(status, "CreateProgramWithSource");
    CALL(BuildProgram, program, 1, &device, NULL, NULL, NULL);
    kernel = cl.CreateKernel(program, "add", &status);
    check(status, "CreateKernel");
    total = create_buffer(sizeof(cl_uint), &expected_total);
    addend = create_buffer(sizeof(cl_uint), &current_addend);
    CALL(SetKernelArg, kernel, 0, sizeof(cl_mem), &total);
    CALL(SetKernelArg, kernel, 1, sizeof(cl_mem), &addend);
}

/* What is timed */

static void launch(void)
{
    const size_t one = 1;

    CALL(EnqueueNDRangeKernel, queue, kernel, 1, NULL, &work_items, &one, 0, NULL, NULL);
    expected_total += is_simulated ? 0 : current_addend;
}

static void launch_and_finish(void)
{
    launch();
    CALL(Finish, queue);
}

/* The value alternates, since setting the same one again could be skipped. */
static void set_argument(void)
{
    static bool other;

    other = !other;
    CALL(SetKernelArg, kernel, 1, sizeof(cl_mem), other ? &total : &addend);
}

static void query(void)
{
    size_t limit;

    CALL(GetDeviceInfo, device, CL_DEVICE_MAX_WORK_GROUP_SIZE, sizeof(limit), &limit, NULL);
}

static void read_total(void)
{
    cl_uint value;

    CALL(EnqueueReadBuffer, queue, total, CL_TRUE, 0, sizeof(value), &value, 0, NULL, NULL);
    if (value != expected_total)
        fail("a launch or a write was lost");
}

static void step(void)
{
    for (int i = 0; i < 10; i++)
        launch();
    read_total();
}

static void retain_and_release(void)
{
    CALL(RetainMemObject, total);
    CALL(ReleaseMemObject, total);
}

static void write_block(void)
{
    CALL(EnqueueWriteBuffer, queue, transfer.buffer, CL_TRUE, 0, transfer.size, transfer.host, 0,
         NULL, NULL);
}

static void read_block(void)
{
    CALL(EnqueueReadBuffer, queue, transfer.buffer, CL_TRUE, 0, transfer.size, transfer.host, 0,
         NULL, NULL);
}

/* Timing and reporting */

/* Ends with a finish, so that work which a call only queued is paid for. */
static void run_batch(void (*operation)(void), int batch)
{
    for (int i = 0; i < batch; i++)
        operation();
    CALL(Finish, queue);
}

/* The mean time of an operation, after a batch to warm up. */
static double time_of(void (*operation)(void), int batch, double least_seconds)
{
    int batches = 0;

    run_batch(operation, batch);
    double start = now();
    for (; batches < 2 || now() - start < least_seconds; batches++)
        run_batch(operation, batch);
    return (now() - start) / batches / batch;
}

static void report(const char *what, double seconds)
{
    static const char *separator = "";

    printf("%s\"%s\": %.6g", separator, what, seconds);
    separator = ", ";
}

static void print_device_name(void)
{
    char name[NAME_LIMIT];

    CALL(GetDeviceInfo, device, CL_DEVICE_NAME, sizeof(name), name, NULL);
    for (const char *c = trimmed(name); *c; c++)
        putchar(*c == '"' || *c == '\\' || *c < ' ' ? '?' : *c);
}

/* The modes */

/* It comes last, since any launch may write SVM once there is some. */
static void measure_svm(double seconds)
{
    cl_device_svm_capabilities capabilities = 0;
    cl.GetDeviceInfo(device, CL_DEVICE_SVM_CAPABILITIES, sizeof(capabilities), &capabilities, NULL);
    cl_uint *words = capabilities ? cl.SVMAlloc(context, 0, 2 * sizeof(cl_uint), 0) : NULL;
    if (!words)
        return;
    cl_uint in_buffer = expected_total, values[] = {expected_total, current_addend};
    CALL(EnqueueSVMMemcpy, queue, CL_TRUE, words, values, sizeof(values), 0, NULL, NULL);
    CALL(SetKernelArgSVMPointer, kernel, 0, &words[0]);
    CALL(SetKernelArgSVMPointer, kernel, 1, &words[1]);
    report("streamed launch with SVM", time_of(launch, LAUNCH_BATCH, seconds));
    CALL(EnqueueSVMMemcpy, queue, CL_TRUE, values, words, sizeof(values), 0, NULL, NULL);
    if (values[0] != expected_total)
        fail("a launch on SVM was lost");
    expected_total = in_buffer;
}

static void measure_calls(void)
{
    const double seconds = 0.1;

    report("streamed launch", time_of(launch, LAUNCH_BATCH, 2 * seconds));
    report("launch and finish", time_of(launch_and_finish, 100, seconds));
    report("4-byte blocking read", time_of(read_total, 100, seconds));
    /* An even batch leaves the argument as it was. */
    report("set an argument", time_of(set_argument, 50000, seconds));
    report("device query", time_of(query, 50000, seconds));
    report("retain and release", time_of(retain_and_release, 50000, seconds));
    measure_svm(2 * seconds);
}

static void measure_simulated(void)
{
    const double seconds = 0.15;

    report("streamed launch", time_of(launch, LAUNCH_BATCH, seconds));
    report("4-byte blocking read", time_of(read_total, 100, seconds));
    work_items = 20;
    report("launch and finish", time_of(launch_and_finish, 100, seconds));
    report("10 kernels of 20 µs, and a read", time_of(step, 20, seconds));
    work_items = 500;
    report("10 kernels of 500 µs, and a read", time_of(step, 10, seconds));
}

static cl_uint pattern(size_t word, size_t size)
{
    return (cl_uint)((word + size) * 2654435761U);
}

static void measure_transfers_of(size_t size)
{
    const double seconds = 0.04;
    int batch = size <= MIB ? 50 : 1;
    size_t words = size / sizeof(cl_uint);
    cl_uint *host = aligned_alloc(4 * KIB, size);

    if (!host)
        fail("out of memory");
    for (size_t i = 0; i < words; i++)
        host[i] = pattern(i, size);
    transfer.buffer = create_buffer(size, NULL);
    transfer.host = host;
    transfer.size = size;

    double writing = time_of(write_block, batch, seconds);
    memset(host, 0, size);
    double reading = time_of(read_block, batch, seconds);
    for (size_t i = 0; i < words; i++)
        if (host[i] != pattern(i, size))
            fail("a buffer was read back changed");
    CALL(ReleaseMemObject, transfer.buffer);
    free(host);

    size_t amount = size < MIB ? size / KIB : size / MIB;
    const char *unit = size < MIB ? "KiB" : "MiB";
    char what[NAME_LIMIT];
    snprintf(what, sizeof(what), "write %zu %s", amount, unit);
    report(what, writing);
    snprintf(what, sizeof(what), "read %zu %s", amount, unit);
    report(what, reading);
}

static void measure_bandwidth(void)
{
    const size_t sizes[] = {4 * KIB, 64 * KIB, MIB, 16 * MIB, 64 * MIB, 256 * MIB};
    cl_ulong largest;

    CALL(GetDeviceInfo, device, CL_DEVICE_MAX_MEM_ALLOC_SIZE, sizeof(largest), &largest, NULL);
    for (size_t i = 0; i < COUNT(sizes) && sizes[i] <= largest; i++)
        measure_transfers_of(sizes[i]);
}

static void measure_stream(void)
{
    /* The source of a non-blocking write must stay as it is until the write is done. */
    static cl_uint values[STREAM_LENGTH];
    double start = now();

    for (cl_uint i = 0; i < STREAM_LENGTH; i++) {
        current_addend = values[i] = i + 1;
        CALL(EnqueueWriteBuffer, queue, addend, CL_FALSE, 0, sizeof(cl_uint), &values[i], 0, NULL,
             NULL);
        launch();
    }
    CALL(Finish, queue);
    report("stream", now() - start);
}

static void warm_up(void)
{
    set_up();
    run_batch(launch, LAUNCH_BATCH);
    read_total();
}

static int wait_for_stdin(void)
{
    printf("%d\n", (int)getpid());
    fflush(stdout);
    while (getchar() != EOF)
        continue;
    return 0;
}

static void write_and_read(void)
{
    write_block();
    read_block();
}

static void await_line(void)
{
    puts("ready");
    fflush(stdout);
    getchar();
}

static int repeat(const char *what, int count)
{
    bool transfers = strcmp(what, "transfer") == 0;

    is_simulated = true;
    warm_up();
    if (transfers) {
        transfer.size = 16 * MIB;
        transfer.host = calloc(1, transfer.size);
        transfer.buffer = create_buffer(transfer.size, NULL);
        run_batch(write_and_read, 2);
    }
    await_line();
    run_batch(transfers ? write_and_read : read_total, count);
    await_line();
    return 0;
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*measure)(void);
    } modes[] = {
        {"calls", measure_calls},
        {"bandwidth", measure_bandwidth},
        {"stream", measure_stream},
        {"simulated", measure_simulated},
    };
    const char *mode = argc == 2 ? argv[1] : "";

    if (argc == 4 && strcmp(argv[1], "repeat") == 0)
        return repeat(argv[2], (int)strtol(argv[3], NULL, 10));
    is_simulated = strcmp(mode, "simulated") == 0;
    if (strcmp(mode, "bare") == 0)
        return wait_for_stdin();
    if (strcmp(mode, "idle") == 0) {
        warm_up();
        return wait_for_stdin();
    }
    for (size_t i = 0; i < COUNT(modes); i++) {
        if (strcmp(mode, modes[i].name) == 0) {
            warm_up();
            printf("{\"device\": \"");
            print_device_name();
            printf("\", \"seconds\": {");
            modes[i].measure();
            read_total();
            printf("}}\n");
            return 0;
        }
    }
    fprintf(stderr,
            "usage: crane-calls calls | bandwidth | stream | simulated | repeat | idle | bare\n");
    return 2;
}
