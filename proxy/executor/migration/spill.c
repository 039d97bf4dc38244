#include "proxy/executor/migration/spill.h"

#include <errno.h>
#include <unistd.h>

#include "proxy/executor/cl/command.h"
#include "proxy/executor/cl/memory.h"
#include "proxy/executor/cl/transfer.h"
#include "proxy/executor/core/wait.h"
#include "proxy/executor/migration/slice.h"

static bool transfer_file(int file, char *data, size_t size, off_t *position, bool writing)
{
    while (size) {
        ssize_t done = TEMP_FAILURE_RETRY(writing ? pwrite(file, data, size, *position)
                                                  : pread(file, data, size, *position));
        if (done <= 0)
            return false;
        data += done;
        size -= (size_t)done;
        *position += done;
    }
    return true;
}

static bool transfer_device(const struct memory *memory, struct bytes run, char *data, bool writing)
{
    struct staging pinned = {0};
    bool ok = !enqueue_runs(memory, &pinned, run, data, writing) && !unload_reads(&pinned);
    ok &= !finish_queue(memory->context, memory->context->own_queue);
    staging_free(&pinned);
    return ok;
}

/* The file holds the root allocations end to end, oldest first. */
static bool transfer_all(struct executor *executor, int file, bool saving)
{
    AUTO_FREE char *data = malloc(MAX_FETCH);
    off_t position = 0;
    bool ok = data;
    list_for_each (struct memory, memory, &executor->memories) {
        for (size_t at = 0; ok && memory->root == memory && at < memory->size; at += MAX_FETCH) {
            size_t size = MIN(MAX_FETCH, memory->size - at), run[] = {at, size};
            ok = saving ? transfer_device(memory, BYTES_OF(run), data, false) &&
                              transfer_file(file, data, size, &position, true)
                        : transfer_file(file, data, size, &position, false) &&
                              transfer_device(memory, BYTES_OF(run), data, true);
        }
    }
    return ok;
}

static void release_handles(struct executor *executor)
{
    for (struct node *node = executor->memories.last; node; node = node->previous)
        memory_release_handle(list_entry(node, struct memory));

    /* Kernels remember their arguments, to save setting them again. */
    struct function *function;
    for (size_t cursor = 0; (function = map_next(&executor->objects, &cursor));) {
        if (function->object.kind == KIND_FUNCTION)
            memset(function->set, 0, function->argument_count * sizeof(*function->set));
    }
}

bool spill(struct executor *executor, int file)
{
    if (executor->jobs || !executor->owner || !stage_incoming(executor->owner))
        return false;
    list_for_each (struct queue, queue, &executor->queues)
        finish_queue(queue->context, queue->handle);
    if (!transfer_all(executor, file, true) || fsync(file)) {
        complain("a silent app keeps its device memory, which cannot be written to a file: %m");
        return false;
    }
    release_handles(executor);
    list_for_each (struct memory, memory, &executor->memories)
        pinned_trim(memory->context);
    executor->spill_file = file;
    return true;
}

static bool try_to_restore(struct executor *executor)
{
    bool ok = true;
    list_for_each (struct memory, memory, &executor->memories)
        ok = ok && !memory_create_handle(memory, 0, NULL);
    if (ok && transfer_all(executor, executor->spill_file, false))
        return true;
    release_handles(executor);
    return false;
}

/* Others may have filled the device meanwhile. Then the app waits until there is room again. */
void unspill(struct executor *executor)
{
    for (unsigned tries = 0; executor->spill_file >= 0; tries++) {
        if (try_to_restore(executor)) {
            close(atomic_exchange(&executor->spill_file, -1));
            return;
        }
        if (!tries)
            complain("an app is back, and waits for the device to have room for its memory");
        pthread_mutex_unlock(&executor->lock);
        sleep(1);
        pthread_mutex_lock(&executor->lock);
    }
}
