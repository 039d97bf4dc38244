/*
 * macros OPTIONS NAME...: prints what a kernel sees of each macro, in programs that are made in
 * every way, on both sides of a stop. With MACROS_CACHE, the binary comes from that file if it is
 * there. With MACROS_LATE, nothing is built before the stop.
 */
#include "check.h"

static const char *options;
static char **names;
static int count;
static cl_mem seen;

static char *write_tests(void)
{
    char *text = allocate(TEXT_SIZE), *end = text;
    end += sprintf(end, "#if 0\n#ifdef cl_khr_fp16\n#endif\n#endif\n");
    end += sprintf(end, "kernel void look(global int *seen) {\n    seen[0] = __LINE__;\n");
    for (int i = 0; i < count; i++)
        end +=
            sprintf(end, "#ifdef %s\n    seen[%d] = %s + 0;\n#else\n    seen[%d] = -1;\n#endif\n",
                    names[i], i + 1, names[i], i + 1);
    sprintf(end, "}\n");
    return text;
}

static void show(const char *label, cl_program built)
{
    cl_int values[64];
    cl_kernel look = MAKE(clCreateKernel, built, "look");
    SET_ARG(look, 0, seen);
    launch(look, 1);
    CL(clEnqueueReadBuffer(queue, seen, CL_TRUE, 0, (count + 1) * WORD, values, NO_EVENTS));
    CL(clReleaseKernel(look));
    printf("%s: line=%d", label, values[0]);
    for (int i = 0; i < count; i++)
        printf(" %s=%d", names[i], values[i + 1]);
    printf("\n");
}

static cl_program link_with_header(const char *tests)
{
    const char *name = "tests.h";
    cl_program header = load_source(tests), object = load_source("#include \"tests.h\"\n");
    CL(clCompileProgram(object, 0, NULL, options, 1, &header, &name, NULL, NULL));
    return MAKE(clLinkProgram, context, 0, NULL, "", 1, &object, NULL, NULL);
}

static cl_program through_binary(cl_program built)
{
    const char *cache = getenv("MACROS_CACHE");
    bool cached = cache && access(cache, F_OK) == 0;
    size_t size;
    unsigned char *binary = cached ? read_file(cache, &size) : binary_of(built, &size);
    if (cache && !cached)
        write_file(cache, binary, size);
    return build_binary(binary, size);
}

static bool make_programs(const char *tests, cl_program *programs)
{
    programs[0] = load_source(tests);
    if (clBuildProgram(programs[0], 0, NULL, options, NULL, NULL)) {
        puts(TEXT(clGetProgramBuildInfo, programs[0], device, CL_PROGRAM_BUILD_LOG));
        return false;
    }
    CHECK(!strcmp(TEXT(clGetProgramInfo, programs[0], CL_PROGRAM_SOURCE), tests));
    CHECK(!strcmp(TEXT(clGetProgramBuildInfo, programs[0], device, CL_PROGRAM_BUILD_OPTIONS),
                  options));
    programs[1] = link_with_header(tests);
    programs[2] = through_binary(programs[0]);
    return true;
}

static void show_all(const cl_program *programs)
{
    show("built", programs[0]);
    show("linked", programs[1]);
    show("loaded", programs[2]);
}

int main(int argc, char **argv)
{
    CHECK(argc > 2 && argc < 64);
    options = argv[1];
    names = argv + 2;
    count = argc - 2;
    open_device();
    seen = MAKE(clCreateBuffer, context, 0, (count + 1) * WORD, NULL);
    const char *tests = write_tests();
    cl_program programs[3];
    bool early = !getenv("MACROS_LATE") && make_programs(tests, programs);
    if (early)
        show_all(programs);
    stop("between");
    if (early)
        show_all(programs);
    if (make_programs(tests, programs))
        show_all(programs);
    return teardown();
}
