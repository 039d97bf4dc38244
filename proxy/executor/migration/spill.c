#include "proxy/executor/migration/spill.h"

#include "proxy/executor/cl/memory.h"
#include "proxy/executor/cl/svm.h"
#include "proxy/executor/cl/transfer.h"
#include "proxy/executor/core/wait.h"
#include "proxy/executor/migration/freeze.h"

bool spill_begin(struct executor *executor, struct buffer *sizes)
{
    if (executor->jobs || !executor->owner || !stage_incoming(executor->owner))
        return false;
    freeze_drop(executor, NULL);
    list_for_each (struct queue, queue, &executor->queues)
        finish_queue(queue->context, queue->handle);
    list_for_each (struct memory, memory, &executor->memories) {
        if (memory->root == memory) {
            buffer_add_word(sizes, memory->object.id);
            buffer_add_word(sizes, memory->size);
        }
    }
    executor->spiller = pthread_self();
    executor->spilling = !sizes->failed;
    return executor->spilling;
}

void spill_release_memory(struct executor *executor)
{
    for (struct node *node = executor->memories.last; node; node = node->previous)
        memory_release_handle(list_entry(node, struct memory));
    list_for_each (struct memory, memory, &executor->memories) {
        if (memory->svm)
            svm_release(memory->svm);
        pinned_trim(memory->context);
    }

    /* Kernels remember their arguments, to save setting them again. */
    struct function *function;
    for (size_t cursor = 0; (function = map_next(&executor->objects, &cursor));) {
        if (function->object.kind == KIND_FUNCTION)
            memset(function->set, 0, function->argument_count * sizeof(*function->set));
    }
    executor->spilled = true;
}

bool spill_allocate_memory(struct executor *executor)
{
    list_for_each (struct memory, memory, &executor->memories) {
        if (memory_create_handle(memory, 0, NULL))
            return false;
    }
    return true;
}

void spill_end(struct executor *executor)
{
    executor->spilling = executor->spilled = executor->memory_wanted = false;
    pthread_cond_broadcast(&executor->spill_ended);
    futex_wake_all(&executor->admissions);
}

bool spill_holds_up(const struct message *message)
{
    return message->op != OP_PONG && message->op != OP_ASK && message->op != OP_HELLO &&
           message->op != OP_DESCRIBE_DEVICES && message->op != OP_GET_BUSY;
}

void spill_await_end(struct executor *executor)
{
    while (executor->spilling && !pthread_equal(executor->spiller, pthread_self())) {
        if (atomic_exchange(&executor->memory_wanted, true)) {
            pthread_cond_wait(&executor->spill_ended, &executor->lock);
            continue;
        }
        pthread_mutex_unlock(&executor->lock);
        executor->changed();
        pthread_mutex_lock(&executor->lock);
    }
}
