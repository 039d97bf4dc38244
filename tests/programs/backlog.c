/*
 * backlog MODE COUNT: many commands that are outstanding at once. The runner counts what they cost.
 *
 *   reads    behind one user event, each into its own word
 *   oldest   out of order, each behind its own user event, and these are set oldest first
 *   newest   the same, newest first
 */
#include "check.h"

static const char source[] = "kernel void tally(global uint *total) { atomic_inc(total); }\n";

static void read_behind_a_gate(size_t count)
{
    struct buffer data = make_buffer(0, count, 1);
    uint32_t *got = allocate(count * WORD);
    cl_event gate = MAKE(clCreateUserEvent, context);
    for (size_t i = 0; i < count; i++)
        CL(clEnqueueReadBuffer(queue, data.mem, CL_FALSE, i * WORD, WORD, got + i, i ? 0 : 1,
                               i ? NULL : &gate, NULL));
    CL(clSetUserEventStatus(gate, CL_COMPLETE));
    CL(clFinish(queue));
    expect_bytes("reads", got, data.model, count * WORD);
}

static void launch_behind_gates(cl_kernel tally, size_t count, bool oldest_first)
{
    cl_command_queue loose = make_queue(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
    cl_event *gates = allocate(count * sizeof(cl_event));
    for (size_t i = 0; i < count; i++) {
        gates[i] = MAKE(clCreateUserEvent, context);
        CL(clEnqueueTask(loose, tally, 1, &gates[i], NULL));
    }
    for (size_t i = 0; i < count; i++)
        CL(clSetUserEventStatus(gates[oldest_first ? i : count - 1 - i], CL_COMPLETE));
    CL(clFinish(loose));
}

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    size_t count = strtoul(argv[2], NULL, 10);
    setup(source);
    struct buffer total = make_buffer(0, 1, 1);
    cl_kernel tally = MAKE(clCreateKernel, program, "tally");
    SET_ARG(tally, 0, total.mem);
    if (!strcmp(argv[1], "reads")) {
        read_behind_a_gate(count);
        return teardown();
    }
    launch_behind_gates(tally, count, !strcmp(argv[1], "oldest"));
    total.model[0] += count;
    verify("total", total);
    return teardown();
}
