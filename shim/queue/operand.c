#include "shim/queue/operand.h"

void visit_operands(const struct message *message, void (*visit)(void *context, void *object),
                    void *context)
{
    switch (message->op) {
    case OP_LAUNCH:
        for (size_t i = 0; i < argument_count(message->launch.arguments); i++) {
            struct argument_words argument = argument_at(message->launch.arguments, i);
            if (argument.kind == ARGUMENT_POINTER) {
                struct allocation *allocation = allocation_at((void *)argument.value);
                visit(context, allocation ? allocation->memory : NULL);
            } else if (argument.kind != ARGUMENT_VALUE && argument.kind != ARGUMENT_LOCAL) {
                visit(context, map_get(&app.by_id, argument.value));
            }
        }
        break;
    case OP_READ:
    case OP_WRITE:
        visit(context, map_get(&app.by_id, message->read.memory));
        break;
    case OP_COPY:
        visit(context, map_get(&app.by_id, message->copy.source));
        visit(context, map_get(&app.by_id, message->copy.target));
        break;
    case OP_FILL:
        visit(context, map_get(&app.by_id, message->fill.memory));
        break;
    case OP_PLACE_MEMORY:
        for (size_t i = 0; i < word_count(message->place_memory.memories); i++)
            visit(context, map_get(&app.by_id, word_at(message->place_memory.memories, i)));
        break;
    default:
        break;
    }
}

static void note_write(void *unused, void *object)
{
    (void)unused;
    if (object && ((struct object *)object)->kind == KIND_MEMORY)
        ((cl_mem)object)->root->writes++;
}

void note_writes(const struct message *message)
{
    app.launches += message->op == OP_LAUNCH;
    if (message->op == OP_COPY)
        note_write(NULL, map_get(&app.by_id, message->copy.target));
    else if (message->op != OP_READ)
        visit_operands(message, note_write, NULL);
}
