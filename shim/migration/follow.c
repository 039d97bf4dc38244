#include "shim/migration/follow.h"

#include <sched.h>

#include "shim/core/object.h"
#include "shim/remote/journal.h"
#include "shim/remote/read_hashes.h"
#include "shim/remote/receive.h"

#define RUN_TIME (SECOND / 2)
/* The app earns its commands a batch at a time. Each batch costs a round trip. */
#define BATCH_TIME (10 * MILLISECOND)
#define BATCH_ROUND_TRIPS 4
#define MAX_BATCH 16384
#define MESSAGES_PER_TURN 64
/* A longer read would take the link from the replay, and shows no more than the pause does. */
#define MAX_CHECKED_READ ((size_t)1 << 20)

struct follower {
    struct interceptor interceptor;
    struct connection *destination;
    uint64_t mark;
    struct spool_reader reader;
    struct buffer packet, made;
    struct map programs, creations; /* a set of ids, and ids by their requests' tags */
    struct map reads;
    struct replayed so_far;
    int64_t credit;
    bool is_dropped, protects;

    /* The batch that is under way. */
    uint64_t barrier; /* the tag of the request that follows it */
    int64_t began, round_trip;
    unsigned commands, limit;
    enum following end;
};

static void match_read(struct follower *follower, uint64_t event, uint64_t hash)
{
    follower->is_dropped |= hash && read_hashes_match(&follower->so_far.unmatched, event, hash);
}

static void end_batch(struct follower *follower)
{
    int64_t length = MAX(now() - follower->began, 1);
    follower->round_trip = MIN(follower->round_trip, length);
    int64_t wanted = MAX(BATCH_TIME, BATCH_ROUND_TRIPS * follower->round_trip);
    if (follower->commands == follower->limit)
        follower->limit = (unsigned)MAX(
            MIN(MIN(follower->limit * wanted / length, 2 * follower->limit), MAX_BATCH), 1);
    app.pace.credit += follower->commands;
    follower->barrier = 0;
    announce_change();
}

static void take_reply(struct follower *follower, const struct message *message)
{
    uint64_t id = (uintptr_t)map_get(&follower->creations, message->tag);
    map_remove(&follower->creations, message->tag);
    if (message->reply.status)
        follower->is_dropped = true;
    else if (id)
        buffer_add_word(&follower->made, id);
    if (message->tag == follower->barrier)
        end_batch(follower);
}

static bool take(struct interceptor *interceptor, const struct message *message)
{
    struct follower *follower = container_of(interceptor, struct follower, interceptor);
    if (message->op == OP_READ_DATA)
        follower->is_dropped |= !read_hashes_add(&follower->reads, &message->read_data);
    else if (message->op == OP_COMPLETED)
        match_read(follower, message->completed.event,
                   read_hashes_end(&follower->reads, &message->completed));
    else if (message->op == OP_FAILED)
        follower->is_dropped = true;
    else if (message->op == OP_OUTPUT && follower->protects)
        buffer_add(&follower->so_far.output, message->output.text);
    else if (message->op == OP_REPLY)
        take_reply(follower, message);
    return true;
}

/* Its reply follows the end of every command before it. */
static void send_barrier(struct follower *follower, bool stays_serial)
{
    follower->barrier = ++app.last_tag;
    connection_send(follower->destination,
                    &(struct message){OP_SERIALISE, follower->barrier, .serialise = {stays_serial}},
                    SEND_NOW);
}

struct follower *follower_new(struct connection *destination)
{
    struct follower *follower =
        app.journal && app.journal->move.number ? malloc(sizeof(*follower)) : NULL;
    if (!follower)
        return NULL;
    *follower = (struct follower){{take},
                                  destination,
                                  app.journal->move.number,
                                  {app.journal->move.position},
                                  .began = now(),
                                  .round_trip = NEVER / BATCH_ROUND_TRIPS,
                                  .limit = 1};
    destination->interceptor = &follower->interceptor;
    send_barrier(follower, true);
    return follower;
}

void follower_free(struct follower *follower)
{
    if (!follower)
        return;
    follower->destination->interceptor = NULL;
    buffer_free(&follower->reader.block);
    buffer_free(&follower->packet);
    buffer_free(&follower->made);
    map_free(&follower->programs);
    map_free(&follower->creations);
    replayed_free(&follower->so_far);
    read_hashes_free(&follower->reads);
    free(follower);
}

static bool was_refused(uint64_t tag)
{
    struct bytes tags = buffer_bytes(&app.journal->refused);
    for (size_t i = tag ? word_count(tags) : 0; i--;) {
        if (word_at(tags, i) == tag)
            return true;
    }
    return false;
}

/* Each of these messages has the id as its first field. */
static uint64_t object_made_by(const struct message *message)
{
    return is_replayed(message->op) ? message->create_buffer.id : 0;
}

static bool skips(const struct follower *follower, const struct message *message)
{
    const size_t *region = message->read.region;
    return !follower->protects && message->op == OP_READ &&
           region[0] * region[1] * region[2] > MAX_CHECKED_READ;
}

/* Returns why the message has to wait, if it has. */
static enum following play(struct follower *follower, struct message *message)
{
    const struct request *request = message->tag ? find_request(message->tag) : NULL;
    /* The source may yet refuse it. */
    if (request && !request->done)
        return FOLLOWING_CAUGHT_UP;
    /* The app would never hear of this command's end, if the source were lost now. */
    if (follower->protects && message->queue && map_get(&app.unreported, message->event))
        return FOLLOWING_CAUGHT_UP;
    follower->is_dropped |= message->op == OP_FAILED;
    uint64_t program = program_made_by(message), object = object_made_by(message);
    if (message->op == OP_READ_RESULT)
        match_read(follower, message->read_result.event, message->read_result.hash);
    if (!journal_takes(message->op) || was_refused(message->tag))
        return FOLLOWING_BEHIND;
    if (program)
        return map_get(&follower->programs, program) ? FOLLOWING_BEHIND : FOLLOWING_NEEDS_PROGRAM;
    /* Or a replay that is dropped halfway through the write would leave the memory mapped. */
    if (message->op == OP_WRITE)
        message->write.eager = false;
    follower->commands += message->queue != 0;
    message->tag = object ? ++app.last_tag : 0;
    if (!skips(follower, message))
        follower->is_dropped |=
            (object && !map_put(&follower->creations, message->tag, (void *)(uintptr_t)object)) ||
            connection_send(follower->destination, message, SEND_BATCHED);
    return FOLLOWING_BEHIND;
}

static bool can_go_on(struct follower *follower)
{
    follower->is_dropped |= !app.journal || app.journal->move.number != follower->mark ||
                            (app.recovering && !follower->protects) ||
                            follower->destination->channel->broken;
    if (follower->is_dropped && follower->protects && app.journal)
        journal_protect_move(0);
    return !follower->is_dropped;
}

/* The app's calls need the lock too. */
static void take_turns(struct follower *follower, unsigned messages)
{
    connection_await_room(follower->destination, RING_STEP);
    if (messages % MESSAGES_PER_TURN)
        return;
    pthread_mutex_unlock(&app.lock);
    sched_yield();
    pthread_mutex_lock(&app.lock);
}

/* A batch never ends between a write and the rest of its bytes. */
static enum following play_batch(struct follower *follower)
{
    for (unsigned messages = 1; can_go_on(follower); messages++) {
        uint64_t position = follower->reader.position;
        struct message message;
        if (position == app.journal->packets.end)
            return FOLLOWING_CAUGHT_UP;
        if (!journal_read(&follower->reader, &follower->packet, &message))
            break;
        bool is_full = follower->commands == follower->limit && message.queue;
        enum following reason = is_full ? FOLLOWING_BEHIND : play(follower, &message);
        if (is_full || reason) {
            follower->reader.position = position;
            return reason;
        }
        take_turns(follower, messages);
    }
    follower->is_dropped = true;
    return FOLLOWING_DROPPED;
}

static bool await_batch(struct follower *follower, int64_t deadline)
{
    while (follower->barrier && !follower->destination->lost && await_change(deadline))
        continue;
    return !follower->barrier || follower->destination->lost;
}

enum following follower_run(struct follower *follower, const struct follow_fields *fields,
                            struct buffer *made)
{
    int64_t deadline = now() + RUN_TIME;
    for (size_t i = 0; i < word_count(fields->programs); i++)
        follower->is_dropped |= !map_put(&follower->programs, word_at(fields->programs, i), made);
    follower->is_dropped |= fields->drop;
    /* It is the same in every run, so no read has been skipped. */
    if (fields->deadline_ms && !app.journal_folder && can_go_on(follower)) {
        follower->protects = true;
        journal_protect_move(now() + (int64_t)MIN(fields->deadline_ms, INT32_MAX) * MILLISECOND);
    }
    app.pace.credit = follower->credit;
    app.pace.follows = true;
    while (await_batch(follower, deadline) && !follower->end && now() < deadline) {
        follower->began = now();
        follower->commands = 0;
        follower->end = play_batch(follower);
        send_barrier(follower, !fields->last || !follower->end);
    }
    enum following end = FOLLOWING_BEHIND;
    if (await_batch(follower, 0) && follower->end) {
        end = can_go_on(follower) ? follower->end : FOLLOWING_DROPPED;
        follower->end = FOLLOWING_BEHIND;
    }
    /* The app must not wait for a migrator that has stopped. It keeps its debt for the next run. */
    app.pace.follows = false;
    follower->credit = MAX(MIN(app.pace.credit, 0), -CATCH_UP_RATIO * (int64_t)follower->limit);
    announce_change();
    buffer_add(made, buffer_bytes(&follower->made));
    made->failed |= follower->made.failed;
    buffer_clear(&follower->made);
    return end;
}

bool follower_hand_over(struct follower *follower, struct replayed *so_far)
{
    await_batch(follower, NEVER);
    if (!follower->protects || !can_go_on(follower))
        return false;
    *so_far = follower->so_far;
    so_far->position = follower->reader.position;
    follower->so_far = (struct replayed){0};
    follower->destination->interceptor = NULL;
    return true;
}
