/* Coarse-grain SVM: maps, copies, fills, inner pointers, buffers over it, and deferred frees. */
#include "check.h"

#define WORDS (20 * PAGE)

static uint32_t *first, *second, *first_model, *second_model;

static uint32_t *make_svm(uint32_t **model, uint32_t seed)
{
    uint32_t *words = clSVMAlloc(context, CL_MEM_READ_WRITE, WORDS * WORD, 0);
    CHECK(words);
    *model = noise(WORDS * WORD, seed);
    CL(clEnqueueSVMMemcpy(queue, CL_FALSE, words, noise(WORDS * WORD, seed), WORDS * WORD,
                          NO_EVENTS));
    return words;
}

static void step(uint32_t *words, uint32_t *model, size_t count, uint32_t salt)
{
    CL(clSetKernelArgSVMPointer(advance, 0, words));
    SET_ARG(advance, 1, salt);
    launch(advance, count);
    stir_all(model, count, salt);
}

static void verify_svm(const char *label, const uint32_t *words, const uint32_t *model)
{
    uint32_t *got = allocate(WORDS * WORD);
    CL(clEnqueueSVMMemcpy(queue, CL_TRUE, got, words, WORDS * WORD, NO_EVENTS));
    expect_bytes(label, got, model, WORDS * WORD);
}

static void inner_pointers(void)
{
    step(first + 3, first_model + 3, PAGE, 1);
    stop("an inner pointer is an argument");
    launch(advance, PAGE);
    stir_all(first_model + 3, PAGE, 1);

    const uint32_t pattern = 0xfeedface;
    CL(clEnqueueSVMMemFill(queue, first + PAGE, &pattern, WORD, 5 * WORD, NO_EVENTS));
    for (size_t i = 0; i < 5; i++)
        first_model[PAGE + i] = pattern;
    CL(clEnqueueSVMMemcpy(queue, CL_FALSE, second + 7, first + 1, 2 * PAGE * WORD, NO_EVENTS));
    memcpy(second_model + 7, first_model + 1, 2 * PAGE * WORD);
    CL(clEnqueueSVMMigrateMem(queue, 1, (const void *[]){second}, NULL, 0, NO_EVENTS));
}

static void mappings(void)
{
    CL(clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, second, WORDS * WORD,
                       NO_EVENTS));
    expect_bytes("mapped", second, second_model, WORDS * WORD);
    second[1] = second_model[1] = 11;
    stop("mapped");
    second[WORDS - 1] = second_model[WORDS - 1] = 12;
    CL(clEnqueueSVMUnmap(queue, second, NO_EVENTS));
    step(second, second_model, PAGE, 2);
    CL(clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_READ, second, WORDS * WORD, NO_EVENTS));
    expect_bytes("mapped again", second, second_model, WORDS * WORD);
    CL(clEnqueueSVMUnmap(queue, second, NO_EVENTS));
}

static void buffers(void)
{
    struct buffer over = {
        MAKE(clCreateBuffer, context, CL_MEM_USE_HOST_PTR, 4 * PAGE * WORD, first), first_model,
        4 * PAGE};
    CHECK(INFO(cl_bool, clGetMemObjectInfo, over.mem, CL_MEM_USES_SVM_POINTER));
    CHECK(INFO(void *, clGetMemObjectInfo, over.mem, CL_MEM_HOST_PTR) == first);
    struct buffer part = make_sub_buffer(over, 0, PAGE, PAGE);
    STEP(part, 3);
    stop("a buffer over it");
    step(first + PAGE, first_model + PAGE, PAGE, 4);
    verify_and_release("part", part);
    verify_and_release("over", over);
}

static void plain_memory(void)
{
    uint32_t *from = noise(PAGE * WORD, 5), *to = allocate(PAGE * WORD);
    cl_event gate = MAKE(clCreateUserEvent, context);
    CL(clEnqueueSVMMemcpy(queue, CL_FALSE, to, from, PAGE * WORD, 1, &gate, NULL));
    from[0] = 6;
    CL(clSetUserEventStatus(gate, CL_COMPLETE));
    CL(clFinish(queue));
    expect_bytes("plain", to, from, PAGE * WORD);
    CL(clReleaseEvent(gate));
}

/* Under Crane the copy returns before the driver has made it. */
static void free_after_a_copy(void)
{
    for (int i = 0; i < 4; i++) {
        void *words = clSVMAlloc(context, 0, WORDS * WORD, 0);
        CL(clEnqueueSVMMemcpy(queue, CL_TRUE, words, first_model, WORDS * WORD, NO_EVENTS));
        clSVMFree(context, words);
    }
}

static void CL_CALLBACK free_them(cl_command_queue given, cl_uint count, void *pointers[],
                                  void *freed)
{
    CHECK(given == queue && count == 1 && pointers[0] == second);
    ++*(atomic_int *)freed;
}

static void deferred_frees(void)
{
    static atomic_int freed;
    cl_event gate = MAKE(clCreateUserEvent, context), done;
    uint32_t *last = allocate(WORDS * WORD);
    CL(clEnqueueSVMMemcpy(queue, CL_FALSE, last, first, WORDS * WORD, 1, &gate, NULL));
    CL(clEnqueueSVMFree(queue, 1, (void *[]){first}, NULL, NULL, NO_EVENTS));
    CL(clEnqueueSVMFree(queue, 1, (void *[]){second}, free_them, &freed, 0, NULL, &done));
    CHECK(INFO(cl_command_type, clGetEventInfo, done, CL_EVENT_COMMAND_TYPE) ==
          CL_COMMAND_SVM_FREE);
    stop("frees are waiting");
    CHECK(!freed);
    CL(clSetUserEventStatus(gate, CL_COMPLETE));
    CL(clFinish(queue));
    wait_for_count(&freed, 1);
    expect_bytes("before its free", last, first_model, WORDS * WORD);
    verify_svm("left to the callback", second, second_model);
    clSVMFree(context, second);
    release_events(2, (cl_event[]){gate, done});
}

int main(void)
{
    require_svm();
    setup("");
    CHECK(!clSVMAlloc(context, 0, 0, 0) && !clSVMAlloc(context, 0, 8, 3));
    first = make_svm(&first_model, 1);
    second = make_svm(&second_model, 2);
    inner_pointers();
    mappings();
    buffers();
    plain_memory();
    free_after_a_copy();
    verify_svm("first", first, first_model);
    deferred_frees();
    return teardown();
}
