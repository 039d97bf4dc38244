/*
 * NVIDIA's driver calls back from a thread that looks at its events only now and then.
 * With DISCRETE_NO_CALLBACKS it never does, so whatever depends on a callback hangs.
 */
#include <pthread.h>
#include <unistd.h>

#include "tests/gpus/gpus.h"

#define DELAY_US 20000

static cl_icd_dispatch below;

struct callback {
    void(CL_CALLBACK *notify)(cl_event, cl_int, void *);
    void *data;
    cl_event event;
    cl_int status;
};

static void *call_late(void *argument)
{
    struct callback *callback = argument;
    usleep(DELAY_US);
    callback->notify(callback->event, callback->status, callback->data);
    below.clReleaseEvent(callback->event);
    free(callback);
    return NULL;
}

static void CL_CALLBACK postpone(cl_event event, cl_int status, void *argument)
{
    struct callback *callback = argument;
    pthread_t thread;
    callback->event = event;
    callback->status = status;
    below.clRetainEvent(event);
    if (pthread_create(&thread, NULL, call_late, callback) || pthread_detach(thread))
        abort();
}

static cl_int set_callback(cl_event event, cl_int status,
                           void(CL_CALLBACK *notify)(cl_event, cl_int, void *), void *data)
{
    if (notify && getenv("DISCRETE_NO_CALLBACKS"))
        return CL_SUCCESS;
    struct callback *callback = notify ? malloc(sizeof(*callback)) : NULL;
    if (!callback)
        return notify ? CL_OUT_OF_HOST_MEMORY : CL_INVALID_VALUE;
    *callback = (struct callback){.notify = notify, .data = data};
    cl_int result = below.clSetEventCallback(event, status, postpone, callback);
    if (result)
        free(callback);
    return result;
}

void play_callbacks(cl_icd_dispatch *table)
{
    below = *table;
    if (vendor != NVIDIA)
        return;
    calls_back_early = false;
    table->clSetEventCallback = set_callback;
}
