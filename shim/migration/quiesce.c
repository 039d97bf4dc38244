#include "shim/migration/quiesce.h"

#include "shim/queue/queue.h"
#include "shim/queue/variables.h"
#include "shim/remote/connection.h"

static bool can_go_on(void)
{
    return gate_is_closed() && !app.recovering;
}

bool quiesce(int64_t deadline)
{
    /* A wait that an earlier try has left behind must end anyway, and each takes a thread. */
    while ((app.busy || (app.connection && app.connection->jobs_aside)) && can_go_on()) {
        if (!await_change(deadline))
            return false;
    }
    if (!can_go_on() || !app.connection)
        return can_go_on();
    /* The last round trip also shows that every streamed creation has been carried out. */
    struct request last = {.deadline = deadline};
    return !finish_all_queues(deadline) && can_go_on() && variables_save(deadline) &&
           !ask_for(&(struct message){.op = OP_WAIT}, &last) && gate_is_closed();
}
