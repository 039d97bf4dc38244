/*
 * pointers KIND MIB [idle]: prints "ready", and rewrites so much SVM or USM, again and again.
 * For each line on stdin it checks every byte and prints "sound". A line that names a kind first
 * switches to that.
 *
 *   argument   the kernel is given the memory as a pointer
 *   stored     it finds the address in a buffer, where the host has put it
 *   kept       it is given a pointer, and leaves that in the buffer
 *   value      it is given the address in a struct
 *   shared     as `stored`, with shared USM, which the host writes between launches
 *   late       as `argument`, with the address of a new allocation in the buffer
 *   unsent     as `argument`, with its own address in a mapping that stays open
 *   none       it holds none, and tries to allocate some when stdin ends
 *   variable   as `argument`, and its salt is a program-scope variable
 */
#include "check.h"

#include <CL/cl_ext.h>
#include <poll.h>

static const char source[] = STIR_SOURCE
    "#if __OPENCL_C_VERSION__ == 200\n"
    "global uint tally;\n"
    "kernel void tick(uint salt) { tally = stir(tally, salt); }\n"
    "#define salt tally\n"
    "#endif\n"
    "typedef struct { ulong address, keeps; } order;\n"
    "kernel void rewrite(global uint *data, global ulong *slot, order given, uint pepper) {\n"
    "    if (given.keeps) *slot = (ulong)data;\n"
    "    if (!data) data = (global uint *)(given.address ? given.address : *slot);\n"
    "#ifdef salt\n"
    "    pepper = salt;\n"
    "#endif\n"
    "    data[get_global_id(0)] = stir(data[get_global_id(0)], pepper);\n"
    "}\n";

static uint32_t *data, *model, salt, tally;
static size_t words;
static bool is_shared;
static cl_kernel step, tick;
static cl_mem slot;

static void become(const char *kind)
{
    bool is_stored = !strcmp(kind, "stored") || is_shared, is_value = !strcmp(kind, "value");
    const cl_ulong order[] = {is_value ? (uintptr_t)data : 0, !strcmp(kind, "kept")};
    const void *stored = is_stored               ? data
                         : !strcmp(kind, "late") ? clSVMAlloc(context, 0, WORD, 0)
                                                 : NULL;
    CL(clEnqueueWriteBuffer(queue, slot, CL_TRUE, 0, sizeof(stored), &stored, NO_EVENTS));
    CL(clSetKernelArgSVMPointer(step, 0, is_stored || is_value ? NULL : data));
    if (!strcmp(kind, "unsent")) {
        cl_mem note = MAKE(clCreateBuffer, context, 0, sizeof(void *), NULL);
        *(void **)MAKE(clEnqueueMapBuffer, queue, note, CL_TRUE, CL_MAP_WRITE, 0, sizeof(void *),
                       NO_EVENTS) = data;
    }
    SET_ARG(step, 1, slot);
    SET_ARG(step, 2, order);
}

static void compute(void)
{
    uint32_t pepper = ++salt;
    if (is_shared)
        data[salt % words] = model[salt % words] = salt;
    if (tick) {
        SET_ARG(tick, 0, salt);
        launch(tick, 1);
        pepper = tally = stir(tally, salt);
    }
    SET_ARG(step, 3, salt);
    launch(step, words);
    stir_all(model, words, pepper);
    CL(clFinish(queue));
}

static void check_everything(void)
{
    compute();
    if (!is_shared)
        CL(clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_READ, data, words * WORD, NO_EVENTS));
    CHECK(!memcmp(data, model, words * WORD));
    if (!is_shared)
        CL(clEnqueueSVMUnmap(queue, data, NO_EVENTS));
    CL(clFinish(queue));
}

static int allocate_later(void)
{
    puts("ready");
    getchar();
    puts(clSVMAlloc(context, 0, WORD, 0) ? "granted" : "denied");
    CL(clEnqueueWriteBuffer(queue, slot, CL_TRUE, 0, sizeof(words), &words, NO_EVENTS));
    puts("ok");
    return 0;
}

int main(int argc, char **argv)
{
    CHECK(argc >= 3);
    setvbuf(stdin, NULL, _IONBF, 0);
    require_svm();
    open_device();
    bool has_variable = !strcmp(argv[1], "variable");
    is_shared = !strcmp(argv[1], "shared");
    program = build_source(source, has_variable ? "-cl-std=CL2.0" : "-cl-std=CL1.2");
    step = MAKE(clCreateKernel, program, "rewrite");
    tick = has_variable ? MAKE(clCreateKernel, program, "tick") : NULL;
    slot = MAKE(clCreateBuffer, context, 0, sizeof(void *), NULL);
    if (!strcmp(argv[1], "none"))
        return allocate_later();

    words = strtoul(argv[2], NULL, 10) * MIB / WORD;
    model = noise(words * WORD, 1);
    if (is_shared) {
        clSharedMemAllocINTEL_fn allocate_shared =
            clGetExtensionFunctionAddressForPlatform(platform, "clSharedMemAllocINTEL");
        CHECK(allocate_shared);
        data = MAKE(allocate_shared, context, device, NULL, words * WORD, 0);
        memcpy(data, model, words * WORD);
    } else {
        CHECK((data = clSVMAlloc(context, CL_MEM_READ_WRITE, words * WORD, 0)));
        CL(clEnqueueSVMMemcpy(queue, CL_TRUE, data, model, words * WORD, NO_EVENTS));
    }
    become(argv[1]);
    compute();
    puts("ready");

    for (char line[32];;) {
        while (argc == 3 && !poll(&(struct pollfd){0, POLLIN, 0}, 1, 5))
            compute();
        if (!fgets(line, sizeof(line), stdin))
            break;
        if (*line != '\n')
            become(strtok(line, "\n"));
        check_everything();
        puts("sound");
    }
    check_everything();
    puts("ok");
    return 0;
}
