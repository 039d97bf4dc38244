/*
 * habits STEP...: what apps do on real GPUs, beyond what the device reports. Each step prints the
 * driver's verdict, and whatever is accepted is used and checked. The steps are:
 *
 *   stop
 *   buffer MIB FLAGS       makes a buffer, which is kept and checked at the end
 *   build OPTIONS          builds the kernels for the launches that follow
 *   link OPTIONS           the same, by compiling and linking
 *   ptx                    builds a kernel that only one compiler takes
 *   launch KERNEL SIZE LOCAL TIMES
 *   hold KERNEL SIZE LOCAL a launch behind a user event
 *   limit KERNEL           prints CL_KERNEL_WORK_GROUP_SIZE
 *   query CODE             makes a device query
 *   version                prints what llama.cpp looks at, and checks the queries of OpenCL 3.0
 */
#include "check.h"

enum {
    WORDS = 2048,
    MAX_BUFFERS = 8
};

#define BODY "{ data[get_global_id(0)] = stir(data[get_global_id(0)], salt); }\n"
#define PARAMETERS "(global uint *data, uint salt"

/* Local memory would keep a program from a narrower device, so `mixed` must be asked for. */
// clang-format off
static const char source[] =
    STIR_SOURCE
    "kernel void plain" PARAMETERS ")" BODY
    "kernel void heavy" PARAMETERS ")" BODY
    "__attribute__((reqd_work_group_size(512, 1, 1)))\n"
    "kernel void fixed" PARAMETERS ")" BODY
    "#ifdef MIXED\n"
    "kernel void mixed" PARAMETERS ", local uint *room, uint4 wide,\n"
    "                  read_only image2d_t image, sampler_t sampler)" BODY
    "#endif\n";
// clang-format on

static struct buffer data;
static struct {
    cl_mem mem;
    size_t tail;
    uint32_t *model;
} buffers[MAX_BUFFERS];
static size_t buffer_count;
static char **words;

static const char *next_word(void)
{
    CHECK(*words);
    return *words++;
}

static size_t next_number(void)
{
    return strtoul(next_word(), NULL, 0);
}

static void buffer(void)
{
    size_t size = next_number() * MIB, tail = size - PAGE * WORD;
    cl_mem_flags flags = CL_MEM_READ_WRITE | next_number();
    cl_int status;
    cl_mem mem = clCreateBuffer(context, flags, size, NULL, &status);
    printf("buffer %d\n", status);
    if (status)
        return;
    CHECK(buffer_count < MAX_BUFFERS);
    CHECK(INFO(cl_mem_flags, clGetMemObjectInfo, mem, CL_MEM_FLAGS) & CL_MEM_READ_WRITE);
    uint32_t *model = noise(PAGE * WORD, buffer_count + 2);
    CL(clEnqueueWriteBuffer(queue, mem, CL_TRUE, tail, PAGE * WORD, model, NO_EVENTS));
    buffers[buffer_count++] = (typeof(*buffers)){mem, tail, model};
}

static void check_buffers(void)
{
    for (size_t i = 0; i < buffer_count; i++) {
        uint32_t got[PAGE];
        CL(clEnqueueReadBuffer(queue, buffers[i].mem, CL_TRUE, buffers[i].tail, sizeof(got), got,
                               NO_EVENTS));
        CHECK(!memcmp(got, buffers[i].model, sizeof(got)));
        CL(clReleaseMemObject(buffers[i].mem));
    }
}

/* Earlier programs stay alive, so that a move has them to carry. */
static void build(bool links)
{
    cl_program made = load_source(source);
    cl_int status = links ? clCompileProgram(made, 0, NULL, next_word(), 0, NULL, NULL, NULL, NULL)
                          : clBuildProgram(made, 0, NULL, next_word(), NULL, NULL);
    printf("build %d\n", status);
    if (!status)
        program = links ? MAKE(clLinkProgram, context, 0, NULL, "", 1, &made, NULL, NULL) : made;
}

/* Like inline PTX, this builds for one target and is an error for any other. */
static void ptx(void)
{
    build_source("#if __is_target_arch(spir64)\n#error unknown instruction\n#endif\n"
                 "kernel void nothing(global int *out) {}\n",
                 "-cl-nv-verbose");
}

static void set_other_arguments(cl_kernel kernel)
{
    static cl_mem image;
    static cl_sampler sampler;
    const cl_uint4 wide = {{0}};
    if (!image) {
        image = make_image_2d(4, 4, 1).mem;
        sampler = MAKE(clCreateSampler, context, CL_FALSE, CL_ADDRESS_NONE, CL_FILTER_NEAREST);
    }
    CL(clSetKernelArg(kernel, 2, 64, NULL));
    SET_ARG(kernel, 3, wide);
    SET_ARG(kernel, 4, image);
    SET_ARG(kernel, 5, sampler);
}

static void launch_kernel(bool held)
{
    static cl_uint salt;
    const char *name = next_word();
    size_t size = next_number(), local = next_number(), times = held ? 1 : next_number();
    cl_kernel kernel = MAKE(clCreateKernel, program, name);
    cl_event gate = held ? MAKE(clCreateUserEvent, context) : NULL;
    cl_int status = CL_SUCCESS;
    CHECK(size <= WORDS);
    SET_ARG(kernel, 0, data.mem);
    if (!strcmp(name, "mixed"))
        set_other_arguments(kernel);
    for (size_t i = 0; i < times && !status; i++) {
        salt++;
        SET_ARG(kernel, 1, salt);
        status = clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &size, &local, held,
                                        held ? &gate : NULL, NULL);
        if (!status)
            stir_all(data.model, size, salt);
    }
    if (held) {
        CL(clSetUserEventStatus(gate, CL_COMPLETE));
        CL(clReleaseEvent(gate));
    }
    printf("launch %d\n", status);
    CHECK(matches_model(data));
    CL(clReleaseKernel(kernel));
}

static void limit(void)
{
    cl_kernel kernel = MAKE(clCreateKernel, program, next_word());
    printf("limit %zu\n",
           INFO(size_t, clGetKernelWorkGroupInfo, kernel, device, CL_KERNEL_WORK_GROUP_SIZE));
    CL(clReleaseKernel(kernel));
}

static void version(void)
{
    printf("%.10s\n%.10s\n%.12s\n", TEXT(clGetPlatformInfo, platform, CL_PLATFORM_VERSION),
           TEXT(clGetDeviceInfo, device, CL_DEVICE_VERSION),
           TEXT(clGetDeviceInfo, device, CL_DEVICE_OPENCL_C_VERSION));
    for (cl_uint code = CL_DEVICE_IL_VERSION; code <= CL_DEVICE_LATEST_CONFORMANCE_VERSION_PASSED;
         code++) {
        bool is_assigned = code != 0x105F && (code < 0x106A || code > 0x106E);
        if (is_assigned && clGetDeviceInfo(device, code, 0, NULL, &(size_t){0}))
            fail("query %#x has no answer", code);
    }
    for (cl_uint code = CL_PLATFORM_PROFILE; code <= CL_PLATFORM_EXTENSIONS_WITH_VERSION; code++)
        CL(clGetPlatformInfo(platform, code, 0, NULL, &(size_t){0}));

    cl_name_version languages[16];
    size_t size;
    CL(clGetDeviceInfo(device, CL_DEVICE_OPENCL_C_ALL_VERSIONS, sizeof(languages), languages,
                       &size));
    printf("languages");
    for (size_t i = 0; i < size / sizeof(*languages); i++)
        printf(" %u.%u", CL_VERSION_MAJOR(languages[i].version),
               CL_VERSION_MINOR(languages[i].version));
    printf("\nuneven %u, generic %u, sub-groups %u\n",
           DEVICE_INFO(cl_bool, CL_DEVICE_NON_UNIFORM_WORK_GROUP_SUPPORT),
           DEVICE_INFO(cl_bool, CL_DEVICE_GENERIC_ADDRESS_SPACE_SUPPORT),
           DEVICE_INFO(cl_uint, CL_DEVICE_MAX_NUM_SUB_GROUPS));
}

int main(int argc, char **argv)
{
    CHECK(argc > 1);
    open_device();
    data = make_buffer(0, WORDS, 1);
    for (words = argv + 1; *words;) {
        const char *step = next_word();
        if (!strcmp(step, "stop"))
            stop("asked for");
        else if (!strcmp(step, "buffer"))
            buffer();
        else if (!strcmp(step, "build") || !strcmp(step, "link"))
            build(*step == 'l');
        else if (!strcmp(step, "ptx"))
            ptx();
        else if (!strcmp(step, "launch") || !strcmp(step, "hold"))
            launch_kernel(*step == 'h');
        else if (!strcmp(step, "limit"))
            limit();
        else if (!strcmp(step, "query"))
            TEXT(clGetDeviceInfo, device, next_number());
        else if (!strcmp(step, "version"))
            version();
        else
            fail("there is no step \"%s\"", step);
    }
    check_buffers();
    CHECK(matches_model(data));
    CL(clReleaseMemObject(data.mem));
    return teardown();
}
