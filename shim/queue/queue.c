#include "shim/queue/queue.h"

#include "shim/queue/callback.h"
#include "shim/queue/coherence.h"
#include "shim/remote/connection.h"
#include "shim/remote/validation.h"

cl_int queue_flush(cl_command_queue queue, enum urgency urgency)
{
    if (queue->flushed == queue->sent || queue_is_idle(queue))
        return CL_SUCCESS;
    queue->flushed = queue->sent;
    return connection_send(app.connection, &(struct message){OP_FLUSH, .flush = {queue->object.id}},
                           urgency);
}

cl_int queue_finish(cl_command_queue queue, int64_t deadline)
{
    uint64_t sent = queue->sent;
    if (queue_is_idle(queue))
        return CL_SUCCESS;
    struct request request = {.deadline = deadline};
    object_ref(queue);
    cl_int status = ask_for(&(struct message){OP_FINISH, .finish = {queue->object.id}}, &request);
    if (request.done)
        queue->finished = MAX(queue->finished, sent);
    object_unref(queue);
    return status;
}

cl_int finish_all_queues(int64_t deadline)
{
    AUTO_BUFFER(busy);
    list_for_each (struct _cl_command_queue, queue, &app.queues) {
        if (!queue_is_idle(queue))
            objects_keep(&busy, queue);
    }
    cl_command_queue *queues = (cl_command_queue *)busy.data;
    size_t count = busy.size / sizeof(cl_command_queue);
    /* One may wait for another that has not been flushed. */
    for (size_t i = 1; i < count; i++)
        queue_flush(queues[i], SEND_HELD);
    bool finished = !busy.failed;
    for (size_t i = 0; i < count; i++) {
        uint64_t sent = queues[i]->sent;
        queue_finish(queues[i], deadline);
        finished &= queues[i]->finished >= sent;
        object_unref(queues[i]);
    }
    return finished ? CL_SUCCESS : CL_OUT_OF_RESOURCES;
}

cl_int queue_publish(cl_command_queue queue)
{
    coherence_pull();
    cl_int late = take_late_error();
    await_callbacks(queue->waits_elsewhere ? NULL : queue);
    return late;
}
