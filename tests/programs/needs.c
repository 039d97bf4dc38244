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

static void write_variable_binary(void)
{
    size_t size;
    CHECK(argument);
    build_or_skip(STIR_SOURCE ADVANCE_SOURCE
                  "global uint launches;\n"
                  "kernel void count(global uint *out) { *out = ++launches; }\n",
                  "-cl-std=CL2.0", "the device has no program-scope variables");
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

/*
 * A static local, or with an argument, a "pointer" or a "plain" one. The build decides, because
 * some drivers deny having these variables and yet have them.
 */
static void program_variable(void)
{
    const char *options = !argument                      ? "-cl-std=CL2.0 -DINSIDE"
                          : !strcmp(argument, "pointer") ? "-cl-std=CL2.0 -DPOINTER"
                                                         : "-cl-std=CL2.0";
    build_or_skip(STIR_SOURCE "#if defined(POINTER)\n"
                              "global uint count, *global where = &count;\n"
                              "#define launches *where\n"
                              "#elif !defined(INSIDE)\n"
                              "global uint launches;\n"
                              "#endif\n"
                              "kernel void advance(global uint *data) {\n"
                              "#ifdef INSIDE\n"
                              "    static global uint launches;\n"
                              "#endif\n"
                              "    data[0] = stir(data[0], ++launches);\n"
                              "}\n",
                  options, "the device has no program-scope variables");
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
    build_or_skip("#if __is_target_arch(spir64)\n"
                  "#error this program is only for PoCL\n"
                  "#endif\n" STIR_SOURCE ADVANCE_SOURCE,
                  "", "the device is not PoCL's");
    step_around_stop();
}

/* The app is told the size before the stop, and takes it up only afterwards. */
static void late_local_memory(void)
{
    program = build_source("kernel void advance(local volatile uint *scratch, uint last) {\n"
                           "    scratch[last] = 1;\n"
                           "}\n",
                           "");
    advance = MAKE(clCreateKernel, program, "advance");
    size_t size = DEVICE_INFO(cl_ulong, CL_DEVICE_LOCAL_MEM_SIZE) / 4 * 3, one = 1;
    cl_uint last = size / WORD - 1;
    stop("told");
    CL(clSetKernelArg(advance, 0, size, NULL));
    SET_ARG(advance, 1, last);
    printf("%d\n", clEnqueueNDRangeKernel(queue, advance, 1, NULL, &one, &one, NO_EVENTS));
}

/* The widest launch comes after more kinds of launch than the shim keeps a record of. */
static void late_offset(void)
{
    program =
        build_source(STIR_SOURCE "kernel void advance(global uint *data, local uint *room) {\n"
                                 "    if (get_global_id(0) >> 32)\n"
                                 "        data[0] = stir(data[0], 1);\n"
                                 "}\n",
                     "");
    advance = MAKE(clCreateKernel, program, "advance");
    SET_ARG(advance, 0, data.mem);
    const size_t far = (size_t)1 << 33, one = 1;
    for (size_t room = 40; room; room--) {
        CL(clSetKernelArg(advance, 1, room * WORD, NULL));
        CL(clEnqueueNDRangeKernel(queue, advance, 1, NULL, &one, &one, NO_EVENTS));
    }
    for (int turn = 0; turn < 2; turn++) {
        CL(clEnqueueNDRangeKernel(queue, advance, 1, &far, &one, &one, NO_EVENTS));
        data.model[0] = stir(data.model[0], 1);
        if (!turn)
            stop("in use");
    }
}

static void denormals(void)
{
    setup("");
    if (!(DEVICE_INFO(cl_device_fp_config, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_DENORM))
        skip("the device has no denormals");
    step_around_stop();
}

static void rounding(void)
{
    cl_device_fp_config config = DEVICE_INFO(cl_device_fp_config, CL_DEVICE_SINGLE_FP_CONFIG);
    if (!(config & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT))
        skip("the device has no correctly rounded division");
    program = build_source(STIR_SOURCE ADVANCE_SOURCE, "-cl-fp32-correctly-rounded-divide-sqrt");
    advance = MAKE(clCreateKernel, program, "advance");
    step_around_stop();
}

/* More than Intel's runtime says that it takes. */
static void constant_buffer(void)
{
    program = build_source(
        STIR_SOURCE "kernel void advance(global uint *data, uint salt, constant uint *zeros) {\n"
                    "    size_t i = get_global_id(0);\n"
                    "    data[i] = stir(data[i], salt + zeros[65535]);\n"
                    "}\n",
        "");
    advance = MAKE(clCreateKernel, program, "advance");
    const size_t size = 65536 * WORD;
    cl_mem zeros = MAKE(clCreateBuffer, context, CL_MEM_COPY_HOST_PTR, size, allocate(size));
    SET_ARG(advance, 2, zeros);
    step_around_stop();
    CL(clReleaseMemObject(zeros));
}

static void sub_group_query(void)
{
    size_t local = 64;
    setup("");
    if (!DEVICE_INFO(cl_uint, CL_DEVICE_MAX_NUM_SUB_GROUPS))
        skip("the device has no sub-groups");
    size_t size = INFO(size_t, clGetKernelSubGroupInfo, advance, device,
                       CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE, sizeof(local), &local);
    step_around_stop();
    CHECK(size == INFO(size_t, clGetKernelSubGroupInfo, advance, device,
                       CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE, sizeof(local), &local));
}

/* The app never asks for the size, and its kernel's result depends on it. */
static void sub_group_function(void)
{
    build_or_skip("kernel void advance(global uint *sums) {\n"
                  "    sums[get_global_id(0)] = sub_group_reduce_add(1u);\n"
                  "}\n",
                  "-cl-std=CL3.0", "the device has no sub-groups");
    const size_t local = 64;
    cl_mem sums = MAKE(clCreateBuffer, context, 0, local * WORD, NULL);
    SET_ARG(advance, 0, sums);
    cl_uint first[2];
    for (int turn = 0; turn < 2; turn++) {
        CL(clEnqueueNDRangeKernel(queue, advance, 1, NULL, &local, &local, NO_EVENTS));
        CL(clEnqueueReadBuffer(queue, sums, CL_TRUE, 0, WORD, &first[turn], NO_EVENTS));
        if (!turn)
            stop("in use");
    }
    CHECK(first[0] == first[1]);
    CL(clReleaseMemObject(sums));
}

/* The kernel is made, and its limit asked for, away from the first device. */
static void late_kernel_limit(void)
{
    stop("not built");
    kernel_limit();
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
    {"write_variable_binary", "FILE", write_variable_binary},
    {"foreign_binary", "FILE", foreign_binary},
    {"program_variable", "", program_variable},
    {"constant_table", "[BUILD-OPTIONS]", constant_table},
    {"vendor_source", "", vendor_source},
    {"late_local_memory", "", late_local_memory},
    {"late_offset", "", late_offset},
    {"late_kernel_limit", "", late_kernel_limit},
    {"denormals", "", denormals},
    {"rounding", "", rounding},
    {"constant_buffer", "", constant_buffer},
    {"sub_group_query", "", sub_group_query},
    {"sub_group_function", "", sub_group_function},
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
