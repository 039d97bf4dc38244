#include "shim/migration/replay.h"

#include "shim/migration/reprint.h"
#include "shim/remote/handlers.h"
#include "shim/remote/journal.h"
#include "shim/remote/read_hashes.h"
#include "shim/remote/receive.h"

struct replay {
    struct interceptor interceptor;
    struct connection *destination;
    const struct replay_fields *fields;
    struct map made, refused; /* sets, of ids and of tags */
    struct map reads;
    struct replayed *so_far;
    struct buffer *held;
    int64_t extra_failures;
    int64_t unreported_failures; /* of events whose end the app has yet to hear of */
    cl_int last_failure;
    uint64_t own_tag;
    const char *difference;
    cl_int failure; /* of a call that had succeeded */
};

/* Breaking the channel ends every wait for it. */
static void fail_replay(struct replay *replay, cl_int status)
{
    replay->failure = replay->failure ? replay->failure : status;
    channel_break(replay->destination->channel);
}

static void note_difference(struct replay *replay, const char *difference)
{
    replay->difference = replay->difference ? replay->difference : difference;
    if (!replay->fields->allows_divergence)
        channel_break(replay->destination->channel);
}

static void match_read(struct replay *replay, uint64_t event, uint64_t hash)
{
    enum match match = read_hashes_match(&replay->so_far->unmatched, event, hash);
    if (match == MATCH_UNKNOWN)
        fail_replay(replay, CL_OUT_OF_HOST_MEMORY);
    else if (match == MATCH_DIFFERS)
        note_difference(replay, "a read gives other bytes than the app has had");
}

/* The app may not look at a read's memory before its end, so the bytes can land there now. */
static void take_read_data(struct replay *replay, const struct message *message)
{
    if (map_get(&app.unreported, message->read_data.event)) {
        journal_note_received(message);
        remote_handlers.read_data(&message->read_data);
    } else if (!read_hashes_add(&replay->reads, &message->read_data)) {
        fail_replay(replay, CL_OUT_OF_HOST_MEMORY);
    }
}

static void take_completed(struct replay *replay, const struct message *message)
{
    uint64_t hash = read_hashes_end(&replay->reads, &message->completed);
    if (hash) {
        match_read(replay, message->completed.event, hash);
    } else if (map_get(&app.unreported, message->completed.event)) {
        packet_encode(replay->held, message, NULL);
        replay->unreported_failures += message->completed.status < 0;
    }
}

static void take_failed(struct replay *replay, const struct message *message)
{
    replay->extra_failures++;
    replay->last_failure = (cl_int)message->failed.status;
}

static void take_response(struct replay *replay, const struct message *message)
{
    struct request *request = find_request(message->tag);
    if (request && !request->done)
        packet_encode(replay->held, message, NULL);
    else if (message->op == OP_REPLY && message->reply.status)
        fail_replay(replay, (cl_int)message->reply.status);
}

static bool take(struct interceptor *interceptor, const struct message *message)
{
    struct replay *replay = container_of(interceptor, struct replay, interceptor);
    if (message->tag && message->tag == replay->own_tag)
        return false;
    if (!app.journal)
        channel_break(replay->destination->channel);
    else if (message->op == OP_READ_DATA)
        take_read_data(replay, message);
    else if (message->op == OP_COMPLETED)
        take_completed(replay, message);
    else if (message->op == OP_OUTPUT)
        buffer_add(&replay->so_far->output, message->output.text);
    else if (message->op == OP_FAILED)
        take_failed(replay, message);
    else if (message->op == OP_STRAY_ADDRESS)
        note_difference(replay,
                        "its data holds SVM or USM addresses that this device does not have");
    else if (message->tag)
        take_response(replay, message);
    return true;
}

static void play(struct replay *replay, struct message *message)
{
    if (message->op == OP_READ_RESULT) {
        match_read(replay, message->read_result.event, message->read_result.hash);
        return;
    }
    if (message->op == OP_FAILED) {
        replay->extra_failures--;
        return;
    }
    if (map_get(&replay->refused, message->tag) || map_get(&replay->made, program_made_by(message)))
        return;
    /* It was under way, so it has no record. The macros may have been learnt since. */
    if (message->op == OP_BUILD)
        message->build.compiler =
            answers_get(&app.capabilities, answer_key(CRANE_COMPILER, message->build.device));
    if (connection_send(replay->destination, message, SEND_BATCHED) == CL_OUT_OF_HOST_MEMORY)
        fail_replay(replay, CL_OUT_OF_HOST_MEMORY);
}

static bool can_go_on(const struct replay *replay)
{
    return app.recovering && journal_protects() && !replay->destination->channel->broken;
}

static bool has_more(const struct replay *replay, const struct spool_reader *reader)
{
    return can_go_on(replay) && reader->position < app.journal->packets.end;
}

/* Its reply follows the end of every command before it. */
static void end_serial_order(struct replay *replay)
{
    struct message message = {.op = OP_SERIALISE};
    struct request request = {0};
    replay->own_tag = app.last_tag + 1;
    cl_int status = connection_call(replay->destination, &message, &request);
    if (status && request.done && !replay->destination->channel->broken)
        fail_replay(replay, status);
}

/* Calls that were under way at the loss may add to the journal whenever the lock is dropped. */
static void play_all(struct replay *replay)
{
    struct connection *destination = replay->destination;
    struct spool_reader reader = {MAX(app.journal->packets.start, replay->so_far->position)};
    AUTO_BUFFER(packet);
    while (has_more(replay, &reader)) {
        connection_send(destination, &(struct message){OP_SERIALISE, .serialise = {true}},
                        SEND_HELD);
        while (has_more(replay, &reader)) {
            struct message message;
            if (journal_read(&reader, &packet, &message))
                play(replay, &message);
            connection_await_room(destination, RING_STEP);
        }
        end_serial_order(replay);
    }
    buffer_free(&reader.block);
}

/* The output goes first, as it does from an executor. */
static void compare_the_rest(struct replay *replay)
{
    AUTO_BUFFER(text);
    struct buffer packets = {0};
    if (!subtract_printed(buffer_bytes(&replay->so_far->output),
                          buffer_bytes(&app.journal->printed), &text))
        note_difference(replay, "its kernels print other text than they did");
    if (replay->extra_failures < 0 || replay->extra_failures > replay->unreported_failures ||
        replay->so_far->unmatched.count)
        note_difference(replay, "other commands fail than did before");
    for (size_t at = 0; at < text.size; at += PIECE_SIZE) {
        struct bytes piece = {text.data + at, MIN(text.size - at, PIECE_SIZE)};
        packet_encode(&packets, &(struct message){OP_OUTPUT, .output = {piece}}, NULL);
    }
    if (replay->extra_failures > 0)
        packet_encode(&packets, &(struct message){OP_FAILED, .failed = {replay->last_failure}},
                      NULL);
    buffer_add(&packets, buffer_bytes(replay->held));
    if (packets.failed || text.failed || replay->so_far->output.failed || replay->held->failed)
        fail_replay(replay, CL_OUT_OF_HOST_MEMORY);
    buffer_free(replay->held);
    *replay->held = packets;
}

static void fill_set(struct replay *replay, struct map *set, struct bytes words)
{
    for (size_t i = 0; i < word_count(words); i++) {
        if (word_at(words, i) && !map_put(set, word_at(words, i), replay))
            fail_replay(replay, CL_OUT_OF_HOST_MEMORY);
    }
}

static enum refusal outcome(const struct replay *replay, struct buffer *problem)
{
    if (!app.recovering || !journal_protects())
        return REFUSAL_LOST;
    if (replay->failure) {
        buffer_printf(problem, "a call that had succeeded fails there with error %d",
                      replay->failure);
        return REFUSAL_FAILED;
    }
    if (replay->difference)
        buffer_printf(problem, "%s", replay->difference);
    if (replay->difference && !replay->fields->allows_divergence)
        return REFUSAL_DIVERGED;
    return replay->destination->channel->broken ? REFUSAL_DIED : REFUSAL_NONE;
}

void replayed_free(struct replayed *replayed)
{
    map_free(&replayed->unmatched);
    buffer_free(&replayed->output);
}

enum refusal replay_journal(struct connection *destination, const struct replay_fields *fields,
                            struct replayed *so_far, struct buffer *held, struct buffer *problem)
{
    struct replay replay = {{take}, destination, fields, .so_far = so_far, .held = held};
    fill_set(&replay, &replay.made, fields->made);
    fill_set(&replay, &replay.refused, buffer_bytes(&app.journal->refused));
    /* A read that was halfway starts again. */
    read_hashes_free(&app.journal->reads);
    destination->interceptor = &replay.interceptor;
    play_all(&replay);
    destination->interceptor = NULL;
    if (can_go_on(&replay))
        compare_the_rest(&replay);
    map_free(&replay.made);
    map_free(&replay.refused);
    read_hashes_free(&replay.reads);
    return outcome(&replay, problem);
}
