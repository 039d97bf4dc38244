#include "proxy/executor/core/wait.h"

#include "proxy/executor/core/state.h"

cl_int await_event(cl_event event)
{
    return DRIVER(event)->clWaitForEvents(1, &event);
}

cl_int event_status(cl_event event)
{
    cl_int status;
    return CL_GET(clGetEventInfo, event, CL_EVENT_COMMAND_EXECUTION_STATUS, status)
               ? CL_OUT_OF_RESOURCES
               : status;
}

cl_int await_result(cl_event event)
{
    cl_int waited = await_event(event), status = event_status(event);
    return status < 0 ? status : waited;
}

cl_event *add_event(struct buffer *events)
{
    buffer_add_word(events, 0);
    return events->failed ? NULL : (cl_event *)(events->data + events->size) - 1;
}

cl_int await_results(struct buffer *events)
{
    cl_int status = events->failed ? CL_OUT_OF_HOST_MEMORY : CL_SUCCESS;
    for (size_t i = 0; i < events->size / sizeof(cl_event); i++) {
        cl_event event = ((cl_event *)events->data)[i];
        if (!event)
            continue;
        cl_int result = await_result(event);
        status = status ? status : result;
        CL(clReleaseEvent, event);
    }
    buffer_free(events);
    return status;
}

/* rusticl 22's clFinish waits only for commands that have not been flushed. */
cl_int finish_queue(const struct context *context, cl_command_queue queue)
{
    if (strcmp(context->device->platform_name, "rusticl") != 0)
        return CL(clFinish, queue);
    cl_event marker;
    cl_int status = CL(clEnqueueMarkerWithWaitList, queue, 0, NULL, &marker);
    if (status)
        return status;
    status = await_event(marker);
    CL(clReleaseEvent, marker);
    return status;
}
