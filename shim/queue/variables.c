#include "shim/queue/variables.h"

#include "shim/queue/operand.h"

#define BYTES_PER_ITEM 64

/* Those of one source file. */
struct variables {
    struct node node;
    const struct object *build;
    uint64_t accessor; /* a function's id */
    cl_mem buffer;
    cl_command_queue used_by; /* a reference, if there has been a launch since the last save */
    cl_event saving;
    bool needs_load;
    uint64_t loaded; /* the id of that event */
};

bool variables_add(const struct object *build, uint64_t accessor, cl_mem buffer)
{
    struct variables *variables = malloc(sizeof(*variables));
    if (!variables) {
        object_unref(buffer);
        return false;
    }
    *variables = (struct variables){.build = build, .accessor = accessor, .buffer = buffer};
    list_append(&app.variables, &variables->node);
    return true;
}

void variables_forget(const struct object *build)
{
    list_for_each_safe (struct variables, variables, &app.variables) {
        if (variables->build != build)
            continue;
        list_remove(&app.variables, &variables->node);
        object_unref(variables->saving);
        object_unref(variables->used_by);
        object_unref(variables->buffer);
        free(variables);
    }
}

static cl_event launch_accessor(const struct variables *variables, cl_command_queue queue,
                                bool loads)
{
    const struct argument_words arguments[] = {
        {ARGUMENT_MEMORY, sizeof(cl_mem), variables->buffer->object.id},
        {ARGUMENT_VALUE, sizeof(cl_uint), loads},
    };
    struct launch_fields launch = {
        .function = variables->accessor,
        .dimensions = 1,
        .size = {variables->buffer->size / BYTES_PER_ITEM + 1, 1, 1},
        .arguments = BYTES_OF(arguments),
    };
    return command_send_own(&(struct command){{OP_LAUNCH, .launch = launch}, queue});
}

void variables_before_launch(const struct command *launch, struct buffer *waits)
{
    list_for_each (struct variables, variables, &app.variables) {
        if (variables->build != launch->keeps)
            continue;
        if (variables->needs_load) {
            cl_event event = launch_accessor(variables, launch->queue, true);
            waits->failed |= !event;
            if (!event)
                return;
            variables->needs_load = false;
            variables->loaded = event->object.id;
            object_unref(event);
        }
        follow_event(variables->loaded, waits);
        if (!variables->used_by)
            variables->used_by = object_ref(launch->queue);
    }
}

bool variables_save(int64_t deadline)
{
    list_for_each (struct variables, variables, &app.variables) {
        if (variables->used_by)
            variables->saving = launch_accessor(variables, variables->used_by, false);
    }
    /* If the gate has opened, launches may have raced with the accessors. */
    bool is_quiet = !finish_all_queues(deadline) && gate_is_closed(), are_saved = is_quiet;
    list_for_each (struct variables, variables, &app.variables) {
        if (is_quiet && variables->saving && variables->saving->status == CL_COMPLETE) {
            object_unref(variables->used_by);
            variables->used_by = NULL;
            variables->needs_load = true;
        }
        are_saved &= !variables->used_by;
        object_unref(variables->saving);
        variables->saving = NULL;
    }
    return are_saved;
}
