#include "shim/remote/validation.h"

#include "shim/remote/connection.h"

#define MAX_VALIDATED 65536

void note_validated(uint64_t signature)
{
    if (app.validated.count >= MAX_VALIDATED)
        map_free(&app.validated);
    if (app.streams)
        map_put(&app.validated, signature, &app);
}

cl_int stream_or_ask(struct message *message, uint64_t signature)
{
    if (is_validated(signature))
        return stream(message);
    cl_int status = ask(message);
    if (!status)
        note_validated(signature);
    return status;
}

cl_int object_create(struct object *object, struct message *message)
{
    cl_int status = ask(message);
    return status ? status : object_record(object, message);
}

cl_int take_late_error(void)
{
    cl_int status = app.lost ? CL_OUT_OF_RESOURCES : app.late_error;
    app.late_error = CL_SUCCESS;
    if (app.moving)
        this_caller()->has_result = true;
    return status;
}
