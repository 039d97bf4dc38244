#include "shim/remote/handlers.h"

#include "shim/queue/command.h"
#include "shim/queue/operand.h"

static void on_read_data(const struct read_data_fields *fields)
{
    cl_event event = map_get(&app.unreported, fields->event);
    if (event && event->target.start)
        host_box_store(&event->target, fields->offset, fields->bytes);
    if (event && event->keeps && event->keeps->kind == KIND_MEMORY)
        ((cl_mem)event->keeps)->root->mapped_bytes += fields->bytes.size;
}

static void on_completed(const struct completed_fields *fields)
{
    cl_event event = map_get(&app.unreported, fields->event);
    if (event)
        event_reported(event, (cl_int)MIN(fields->status, 0), fields->times);
}

const struct remote_handlers remote_handlers = {
    .read_data = on_read_data,
    .completed = on_completed,
    .fail_commands = fail_unreported_events,
    .send_markers = send_outlasting_markers,
};
