/* Program-scope variables: scalars, arrays and structs, from source, a binary and a link. */
#include "check.h"

#define OPTIONS "-cl-std=CL2.0"

static const char counter[] =
    STIR_SOURCE "#define DECLARE(name) static global uint name = 5\n"
                "DECLARE(launches);\n"
                "uchar odd, unused[3];\n"
                "global uint table[1000];\n"
                "struct { uchar tag; uint4 words; } record = {1};\n"
                "uint next(uint salt) {\n"
                "    uint at = ++launches % 1000;\n"
                "    table[at] = stir(table[at - 1], salt + ++odd);\n"
                "    return record.words.z = stir(record.words.z + record.tag, table[at]);\n"
                "}\n";
static const char kernel[] = "uint next(uint salt);\n"
                             "static uint sum;\n"
                             "kernel void count(global uint *out) { *out = sum += next(*out); }\n";

struct instance {
    cl_program program;
    cl_kernel count;
    struct buffer out;
    uint32_t odd, last, record, sum;
};

static struct instance start(cl_program built)
{
    CHECK(!strcmp(TEXT(clGetProgramInfo, built, CL_PROGRAM_KERNEL_NAMES), "count"));
    struct instance made = {
        built, MAKE(clCreateKernel, built, "count"), make_buffer(0, 1, 1), 0, 0, 0, 0};
    SET_ARG(made.count, 0, made.out.mem);
    return made;
}

static void count(struct instance *each)
{
    launch(each->count, 1);
    each->last = stir(each->last, *each->out.model + ++each->odd);
    each->record = stir(each->record + 1, each->last);
    *each->out.model = each->sum += each->record;
}

static cl_program compile(const char *source)
{
    cl_program object = load_source(source);
    CL(clCompileProgram(object, 0, NULL, OPTIONS, 0, NULL, NULL, NULL, NULL));
    return object;
}

int main(void)
{
    open_device();
    size_t most = 0, size;
    clGetDeviceInfo(device, CL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE, sizeof(most), &most, NULL);
    if (!most)
        skip("the device has no program-scope variables");
    char *both = allocate(sizeof(counter) + sizeof(kernel));
    sprintf(both, "%s%s", counter, kernel);

    struct instance instances[3];
    instances[0] = start(build_source(both, OPTIONS));
    count(&instances[0]);
    stop("launched once");
    unsigned char *binary = binary_of(instances[0].program, &size);
    instances[1] = start(build_binary(binary, size));
    cl_program objects[] = {compile(counter), compile(kernel)};
    instances[2] = start(MAKE(clLinkProgram, context, 0, NULL, "", 2, objects, NULL, NULL));
    for (size_t i = 0; i < COUNT(instances); i++)
        count(&instances[i]);
    stop("all launched");
    count(&instances[2]);
    stop("one launched again");
    for (size_t i = 0; i < COUNT(instances); i++) {
        count(&instances[i]);
        verify_and_release("sum", instances[i].out);
        CL(clReleaseKernel(instances[i].count));
        CL(clReleaseProgram(instances[i].program));
    }
    CL(clReleaseProgram(objects[0]));
    CL(clReleaseProgram(objects[1]));
    return teardown();
}
