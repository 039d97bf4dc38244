/*
 * needs WHAT [ARGUMENT]: uses one thing that a smaller device cannot take, stops, and uses it
 * again. Sizes follow what the device reports, so under a pool the app fits every member.
 */
#include "check.h"

enum {
    WORDS = 16384
};

static struct buffer data;
static const char *argument;

/* Launches `advance`, which each mode builds in its own way, on both sides of the stop. */
static void step_around_stop(void)
{
    STEP(data, 1);
    CL(clFinish(queue));
    stop("in use");
    STEP(data, 2);
}

static void build_or_skip(const char *source, const char *options, const char *reason)
{
    program = load_source(source);
    if (clBuildProgram(program, 0, NULL, options, NULL, NULL) != CL_SUCCESS)
        skip(reason);
    advance = MAKE(clCreateKernel, program, "advance");
}

static size_t kernel_work_group_size(void)
{
    return INFO(size_t, clGetKernelWorkGroupInfo, advance, device, CL_KERNEL_WORK_GROUP_SIZE);
}

static cl_int step_in_groups(size_t limit, cl_uint salt)
{
    size_t group = WORDS;
    while (group > limit)
        group /= 2;
    SET_ARG(advance, 0, data.mem);
    SET_ARG(advance, 1, salt);
    cl_int status = clEnqueueNDRangeKernel(queue, advance, 1, NULL, &data.words, &group, NO_EVENTS);
    if (status == CL_SUCCESS)
        stir_all(data.model, data.words, salt);
    return status;
}

static void work_group(void)
{
    setup("");
    /* The kernel's own limit is asked for only as a last resort, since asking is a need too. */
    size_t limit = DEVICE_INFO(size_t, CL_DEVICE_MAX_WORK_GROUP_SIZE);
    if (step_in_groups(limit, 1) != CL_SUCCESS) {
        limit = kernel_work_group_size();
        CL(step_in_groups(limit, 1));
    }
    stop("in use");
    CL(step_in_groups(limit, 2));
}

/* Before the stop the app has only been told the limit. It relies on it afterwards. */
static void kernel_limit(void)
{
    setup("");
    size_t limit = kernel_work_group_size();
    CL(step_in_groups(1, 1));
    stop("in use");
    CL(step_in_groups(limit, 2));
}

static void local_memory(void)
{
    program = build_source(
        STIR_SOURCE
        "kernel void advance(global uint *data, uint salt, local volatile uint *scratch,\n"
        "                    uint last) {\n"
        "    scratch[last - get_local_id(0)] = data[get_global_id(0)];\n"
        "    data[get_global_id(0)] = stir(scratch[last - get_local_id(0)], salt);\n"
        "}\n",
        "");
    advance = MAKE(clCreateKernel, program, "advance");
    size_t size = DEVICE_INFO(cl_ulong, CL_DEVICE_LOCAL_MEM_SIZE) / 4 * 3;
    cl_uint last = size / WORD - 1;
    CL(clSetKernelArg(advance, 2, size, NULL));
    SET_ARG(advance, 3, last);
    CL(step_in_groups(16, 1));
    stop("in use");
    CL(step_in_groups(16, 2));
}

/* By default a little over 2 GiB, where several drivers draw the line. */
static size_t wanted_bytes(void)
{
    return (argument ? strtoul(argument, NULL, 10) : 2304) * MIB;
}

/* Only the end of each buffer is touched, which keeps the cost low where allocation is lazy. */
static void hold_memory(size_t count, size_t size)
{
    setup("");
    const size_t tail = size - WORDS * WORD;
    cl_mem *held = allocate(count * sizeof(cl_mem));
    STEP(data, 1);
    for (size_t i = 0; i < count; i++) {
        held[i] = MAKE(clCreateBuffer, context, CL_MEM_READ_WRITE, size, NULL);
        CL(clEnqueueCopyBuffer(queue, data.mem, held[i], 0, tail, WORDS * WORD, NO_EVENTS));
    }
    CL(clFinish(queue));
    stop("in use");

    for (size_t i = 0; i < count; i++) {
        CL(clEnqueueCopyBuffer(queue, held[i], data.mem, tail, 0, WORDS * WORD, NO_EVENTS));
        CHECK(matches_model(data));
        CL(clReleaseMemObject(held[i]));
    }
    STEP(data, 2);
}

static void allocation(void)
{
    size_t limit = DEVICE_INFO(cl_ulong, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
    hold_memory(1, MIN(wanted_bytes(), limit / 4 * 3));
}

static void total_memory(void)
{
    size_t limit = DEVICE_INFO(cl_ulong, CL_DEVICE_GLOBAL_MEM_SIZE);
    hold_memory(MIN(wanted_bytes(), limit / 4 * 3) / (64 * MIB), 64 * MIB);
}

static void fp64(void)
{
    if (!DEVICE_INFO(cl_device_fp_config, CL_DEVICE_DOUBLE_FP_CONFIG))
        skip("the device has no fp64");
    /* Exact in double precision, and not in single. */
    program = build_source(
        "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n" STIR_SOURCE
        "#define stir(word, salt) stir((double)word + salt - salt, salt)\n" ADVANCE_SOURCE,
        "");
    advance = MAKE(clCreateKernel, program, "advance");
    step_around_stop();
}

static void image_format(void)
{
    const cl_image_format rare = {CL_A, CL_FLOAT};
    require_images();
    if (!has_format(rare))
        skip("the device has no images of alpha alone");
    setup("");
    cl_image_desc description = {CL_MEM_OBJECT_IMAGE2D, 32, .image_height = 32};
    struct image image = {NULL, noise(PAGE * WORD, 2), {32, 32, 1}, PAGE};
    image.mem = MAKE(clCreateImage, context, CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, &rare,
                     &description, image.model);
    step_around_stop();
    verify_and_release_image("image", image);
}

static void alignment(void)
{
    setup("");
    size_t first = DEVICE_INFO(cl_uint, CL_DEVICE_MEM_BASE_ADDR_ALIGN) / 8 / WORD;
    struct buffer view = make_sub_buffer(data, 0, first, PAGE);
    STEP(view, 1);
    stop("in use");
    STEP(view, 2);
    CL(clReleaseMemObject(view.mem));
}

/* To be run natively, so that foreign_binary has a binary that Crane did not hand out. */
static void write_binary(void)
{
    size_t size;
    CHECK(argument);
    setup("");
    unsigned char *binary = binary_of(program, &size);
    write_file(argument, binary, size);
}

static void foreign_binary(void)
{
    size_t size;
    CHECK(argument);
    unsigned char *binary = read_file(argument, &size);
    program = build_binary(binary, size);
    advance = MAKE(clCreateKernel, program, "advance");
    step_around_stop();
}

/* The build decides, because some drivers deny having these variables and yet have them. */
static void program_variable(void)
{
    build_or_skip(STIR_SOURCE "global uint launches;\n"
                              "kernel void advance(global uint *data) {\n"
                              "    data[0] = stir(data[0], ++launches);\n"
                              "}\n",
                  "-cl-std=CL2.0", "the device has no program-scope variables");
    SET_ARG(advance, 0, data.mem);
    launch(advance, 1);
    CL(clFinish(queue));
    stop("in use");
    launch(advance, 1);
    data.model[0] = stir(stir(data.model[0], 1), 2);
}

/* This only looks like a program-scope variable, and must not stand in the way of a move. */
static void constant_table(void)
{
    build_or_skip(STIR_SOURCE "constant uint salts[] = {0, 1, 2, 7};\n"
                              "#define stir(word, salt) stir(word, salts[salt])\n" ADVANCE_SOURCE,
                  argument ?: "", "the device does not take these options");
    step_around_stop();
}

static void vendor_source(void)
{
    build_or_skip("#ifndef POCL_DEVICE_ADDRESS_BITS\n"
                  "#error this program is only for PoCL\n"
                  "#endif\n" STIR_SOURCE ADVANCE_SOURCE,
                  "", "the device is not PoCL's");
    step_around_stop();
}

static const struct mode {
    const char *name, *argument;
    void (*run)(void);
} modes[] = {
    {"work_group", "", work_group},
    {"kernel_limit", "", kernel_limit},
    {"local_memory", "", local_memory},
    {"allocation", "[MIB]", allocation},
    {"total_memory", "[MIB]", total_memory},
    {"fp64", "", fp64},
    {"image_format", "", image_format},
    {"alignment", "", alignment},
    {"write_binary", "FILE", write_binary},
    {"foreign_binary", "FILE", foreign_binary},
    {"program_variable", "", program_variable},
    {"constant_table", "[BUILD-OPTIONS]", constant_table},
    {"vendor_source", "", vendor_source},
};

static const struct mode *find_mode(const char *name)
{
    for (size_t i = 0; i < COUNT(modes); i++)
        if (strcmp(modes[i].name, name) == 0)
            return &modes[i];
    for (size_t i = 0; i < COUNT(modes); i++)
        fprintf(stderr, "usage: needs %s %s\n", modes[i].name, modes[i].argument);
    fail("there is no mode \"%s\"", name);
}

int main(int argc, char **argv)
{
    const struct mode *mode = find_mode(argc > 1 ? argv[1] : "");
    argument = argc > 2 ? argv[2] : NULL;
    open_device();
    data = make_buffer(0, WORDS, 1);
    mode->run();
    CHECK(matches_model(data));
    CL(clReleaseMemObject(data.mem));
    return teardown();
}
