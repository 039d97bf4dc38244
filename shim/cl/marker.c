/* Commands that only order other commands. */
#include "shim/cl/entry.h"
#include "shim/queue/command.h"

static cl_int enqueue_marker(cl_command_queue queue, bool barrier, cl_uint wait_count,
                             const cl_event *waits, cl_event *event)
{
    struct command command;
    cl_int status = command_begin(&command, queue, barrier ? CL_COMMAND_BARRIER : CL_COMMAND_MARKER,
                                  wait_count, waits, event);
    if (status)
        return status;
    command.message = (struct message){OP_MARKER, .marker = {barrier}};
    command.signature = OP_MARKER;
    return command_submit(&command);
}

cl_int clEnqueueMarkerWithWaitList(cl_command_queue queue, cl_uint wait_count,
                                   const cl_event *waits, cl_event *event)
{
    API_CALL();
    return enqueue_marker(queue, false, wait_count, waits, event);
}

cl_int clEnqueueBarrierWithWaitList(cl_command_queue queue, cl_uint wait_count,
                                    const cl_event *waits, cl_event *event)
{
    API_CALL();
    return enqueue_marker(queue, true, wait_count, waits, event);
}

cl_int clEnqueueMarker(cl_command_queue queue, cl_event *event)
{
    API_CALL();
    if (!event && object_is(queue, KIND_QUEUE))
        return CL_INVALID_VALUE;
    return enqueue_marker(queue, false, 0, NULL, event);
}

cl_int clEnqueueBarrier(cl_command_queue queue)
{
    API_CALL();
    return enqueue_marker(queue, true, 0, NULL, NULL);
}

cl_int clEnqueueWaitForEvents(cl_command_queue queue, cl_uint count, const cl_event *events)
{
    API_CALL();
    if ((!count || !events) && object_is(queue, KIND_QUEUE))
        return CL_INVALID_VALUE;
    cl_int status = enqueue_marker(queue, true, count, events, NULL);
    return status == CL_INVALID_EVENT_WAIT_LIST ? CL_INVALID_EVENT : status;
}
