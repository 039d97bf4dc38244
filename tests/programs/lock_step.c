/*
 * lock_step HOW [FILE]: work-items pass words to their neighbours, on both sides of two stops.
 * No played GPU really runs in lock step, so a kernel that omits its barrier goes wrong on any.
 */
#include "check.h"

#include <CL/cl_ext.h>

#define SWAP(parameter, declaration)                                                               \
    STIR_SOURCE "kernel void advance(global uint *data, uint salt" parameter ") {\n" declaration   \
                "    tile[get_local_id(0)] = data[get_global_id(0)];\n"                            \
                "    SYNC;\n"                                                                      \
                "    data[get_global_id(0) ^ 8] = stir(tile[get_local_id(0) ^ 8], salt);\n"        \
                "}\n"
#define STATIC_SWAP SWAP("", "local uint tile[16];\n")
#define BARRIER "#define SYNC barrier(CLK_LOCAL_MEM_FENCE)\n"

static const size_t group = 16;
static const char *file;

static void use_nothing(void)
{
    program = build_source(STIR_SOURCE ADVANCE_SOURCE "// local sub_group_barrier()\n", "");
}

static void use_static(void)
{
    program = build_source(BARRIER STATIC_SWAP, "");
}

static void use_argument(void)
{
    program = build_source(BARRIER SWAP(", local uint *tile", ""), "");
    advance = MAKE(clCreateKernel, program, "advance");
    CL(clSetKernelArg(advance, 2, group * WORD, NULL));
}

static void use_linked(void)
{
    cl_program part = load_source(BARRIER STATIC_SWAP);
    CL(clCompileProgram(part, 0, NULL, "", 0, NULL, NULL, NULL, NULL));
    program = MAKE(clLinkProgram, context, 0, NULL, "", 1, &part, NULL, NULL);
    CL(clReleaseProgram(part));
}

/* No kernel is ever created from the second program. */
static void use_spirv(void)
{
    size_t size;
    const void *module = read_file(file, &size);
    CL(clBuildProgram(MAKE(clCreateProgramWithIL, context, module, size), 0, NULL, "", NULL, NULL));
    use_nothing();
}

static void use_sub_groups(void)
{
    program = build_source(STIR_SOURCE
                           "kernel void advance(global uint *data, uint salt) {\n"
                           "    salt = sub_group_broadcast(salt, 0);\n"
                           "    data[get_global_id(0)] = stir(data[get_global_id(0)], salt);\n"
                           "}\n",
                           "-cl-std=CL2.0");
}

static void use_warp_size(void)
{
    CHECK(DEVICE_INFO(cl_uint, CL_DEVICE_WARP_SIZE_NV) == 32);
    use_nothing();
}

static bool tells_of_a_vendor(const char *text)
{
    static const char *const signs[] = {"nvidia", "cuda",  "advanced", "amd",
                                        "gfx",    "intel", "cl_nv_"};
    for (size_t i = 0; i < COUNT(signs); i++) {
        if (strcasestr(text, signs[i]))
            return true;
    }
    return false;
}

/* Takes every sign by which real apps decide that they can omit a barrier. */
static void use_what_suits(void)
{
    static const cl_uint platform_texts[] = {CL_PLATFORM_NAME, CL_PLATFORM_VENDOR,
                                             CL_PLATFORM_VERSION};
    static const cl_uint device_texts[] = {CL_DEVICE_NAME, CL_DEVICE_VENDOR, CL_DEVICE_VERSION,
                                           CL_DEVICE_EXTENSIONS};
    static const cl_uint widths[] = {CL_DEVICE_WARP_SIZE_NV, CL_DEVICE_WAVEFRONT_WIDTH_AMD,
                                     CL_DEVICE_SUB_GROUP_SIZES_INTEL};
    bool known = DEVICE_INFO(cl_uint, CL_DEVICE_VENDOR_ID);
    for (size_t i = 0; i < COUNT(platform_texts); i++)
        known |= tells_of_a_vendor(TEXT(clGetPlatformInfo, platform, platform_texts[i]));
    for (size_t i = 0; i < COUNT(device_texts); i++)
        known |= tells_of_a_vendor(TEXT(clGetDeviceInfo, device, device_texts[i]));
    for (size_t i = 0; i < COUNT(widths); i++)
        known |= clGetDeviceInfo(device, widths[i], 0, NULL, &(size_t){0}) != CL_INVALID_VALUE;
    CHECK(DEVICE_INFO(cl_device_type, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_GPU);

    program = build_source("#if defined KNOWN\n"
                           "#define SYNC mem_fence(CLK_LOCAL_MEM_FENCE)\n"
                           "#elif defined cl_khr_subgroups || defined cl_intel_subgroups\n"
                           "#define SYNC sub_group_barrier(CLK_LOCAL_MEM_FENCE)\n"
                           "#else\n" BARRIER "#endif\n" STATIC_SWAP,
                           known ? "-DKNOWN" : "");
    advance = MAKE(clCreateKernel, program, "advance");
    printf("%s, in multiples of %zu\n", known ? "known" : "unknown",
           INFO(size_t, clGetKernelWorkGroupInfo, advance, device,
                CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE));
}

static void step(struct buffer data, cl_uint salt)
{
    SET_ARG(advance, 0, data.mem);
    SET_ARG(advance, 1, salt);
    cl_int status = clEnqueueNDRangeKernel(queue, advance, 1, NULL, &data.words, &group, NO_EVENTS);
    if (status)
        printf("launch %u: error %d\n", salt, status);
    else
        stir_all(data.model, data.words, salt);
    CL(clFinish(queue));
}

static const struct {
    const char *name;
    void (*build)(void);
} ways[] = {
    {"nothing", use_nothing},     {"static", use_static},    {"argument", use_argument},
    {"linked", use_linked},       {"spirv", use_spirv},      {"sub_groups", use_sub_groups},
    {"warp_size", use_warp_size}, {"suits", use_what_suits}, {"late", use_static},
};

int main(int argc, char **argv)
{
    CHECK(argc > 1);
    file = argv[2];
    open_device();
    struct buffer data = make_buffer(0, PAGE, 1);
    if (!strcmp(argv[1], "late"))
        stop("nothing built");
    for (size_t i = 0; i < COUNT(ways); i++) {
        if (!strcmp(argv[1], ways[i].name))
            ways[i].build();
    }
    if (!advance)
        advance = MAKE(clCreateKernel, program, "advance");
    step(data, 1);
    stop("first");
    step(data, 2);
    stop("second");
    step(data, 3);
    CHECK(matches_model(data));
    CL(clReleaseMemObject(data.mem));
    return teardown();
}
