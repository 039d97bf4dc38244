/*
 * A worker that does not answer over the network.
 *
 * From here, a dead worker looks like a cut link or a tunnel that is down, behind which the app's
 * state is whole. So the app waits, until the host says that the worker has ended, or until the
 * user's limit has passed.
 */
#include "shim/keeper.h"
#include "shim/link.h"

#define INQUIRY_INTERVAL SECOND
/* Longer than a busy host or a lost packet delays an answer. */
#define UNREACHABLE_AFTER (5 * SECOND)

/* The worker may live, and would hold the device for nobody once the link is back. */
static void time_out(struct link *link)
{
    link->timed_out = true;
    channel_break(link->channel);
    keeper_report_move(buffer_bytes(&app.place_note));
}

void link_check_silence(struct link *link)
{
    int64_t silence = link->channel->silence;
    if (link != app.link || link->channel->broken)
        return;
    if (app.host_timeout && silence >= app.host_timeout) {
        time_out(link);
        return;
    }
    if (silence >= UNREACHABLE_AFTER && !link->unreachable)
        complain("this app's worker at %s is unreachable. Its OpenCL calls wait until that is "
                 "back%s.",
                 link->path, app.host_timeout ? ", or until its --host-timeout" : "");
    link->unreachable = silence >= UNREACHABLE_AFTER;
    if (silence >= INQUIRY_INTERVAL && now() >= link->next_inquiry) {
        link->next_inquiry = now() + INQUIRY_INTERVAL;
        keeper_report_silence();
    }
}

void link_worker_ended(struct bytes place_note)
{
    if (app.link && app.link->channel && bytes_equal(place_note, buffer_bytes(&app.place_note)))
        channel_break(app.link->channel);
}
