/* Addresses in SVM, in a buffer and in a by-value argument, stored by the host and by a kernel. */
#include "check.h"

#define NODES 3

struct node {
    struct node *next;
    uint32_t word;
};

static const char source[] =
    "typedef struct node { global struct node *next; uint word; } node;\n"
    "void visit(global node *each, uint salt) {\n"
    "    for (; each; each = each->next) each->word = salt = stir(each->word, salt);\n"
    "}\n"
    "kernel void walk(global const ulong *head, uint salt) { visit((global node *)*head, salt); }\n"
    "typedef struct { ulong head; uint salt; } order;\n"
    "kernel void obey(order given) { visit((global node *)given.head, given.salt); }\n"
    "kernel void append(global ulong *last, global uint *added) { *last = (ulong)added; }\n";

static struct node *nodes[NODES];
static uint32_t model[NODES];

static void visit(size_t count, uint32_t salt)
{
    for (size_t i = 0; i < count; i++)
        model[i] = salt = stir(model[i], salt);
}

static cl_kernel make_kernel(const char *name)
{
    cl_kernel kernel = MAKE(clCreateKernel, program, name);
    CL(clSetKernelExecInfo(kernel, CL_KERNEL_EXEC_INFO_SVM_PTRS, sizeof(nodes), nodes));
    return kernel;
}

static void verify_list(const char *label)
{
    uint32_t words[NODES];
    size_t count = 0;
    for (struct node *each = nodes[0], *next; each; each = next) {
        CHECK(count < NODES && each == nodes[count]);
        CL(clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_READ, each, sizeof(*each), NO_EVENTS));
        words[count++] = each->word;
        next = each->next;
        CL(clEnqueueSVMUnmap(queue, each, NO_EVENTS));
    }
    CHECK(count == NODES);
    expect_bytes(label, words, model, sizeof(model));
}

int main(void)
{
    require_svm();
    setup(source);
    for (size_t i = NODES; i--;) {
        CHECK((nodes[i] = clSVMAlloc(context, CL_MEM_READ_WRITE, sizeof(struct node), 0)));
        struct node node = {i < NODES - 2 ? nodes[i + 1] : NULL, model[i] = 100 + i};
        CL(clEnqueueSVMMemcpy(queue, CL_TRUE, nodes[i], &node, sizeof(node), NO_EVENTS));
    }
    cl_kernel walk = make_kernel("walk"), obey = make_kernel("obey"),
              append = make_kernel("append");
    cl_mem head = MAKE(clCreateBuffer, context, CL_MEM_COPY_HOST_PTR, sizeof(void *), nodes);
    const uint32_t salt = 1;
    SET_ARG(walk, 0, head);
    SET_ARG(walk, 1, salt);
    launch(walk, 1);
    visit(NODES - 1, salt);
    stop("walked");

    CL(clSetKernelArgSVMPointer(append, 0, nodes[NODES - 2]));
    CL(clSetKernelArgSVMPointer(append, 1, nodes[NODES - 1]));
    launch(append, 1);
    const struct node order = {nodes[0], 2};
    SET_ARG(obey, 0, order);
    stop("appended");

    launch(obey, 1);
    visit(NODES, order.word);
    verify_list("obeyed");
    launch(walk, 1);
    visit(NODES, salt);
    verify_list("walked");

    CL(clFinish(queue));
    for (size_t i = 0; i < NODES; i++)
        clSVMFree(context, nodes[i]);
    CL(clReleaseMemObject(head));
    CL(clReleaseKernel(walk));
    CL(clReleaseKernel(obey));
    CL(clReleaseKernel(append));
    return teardown();
}
