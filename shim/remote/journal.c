#include "shim/remote/journal.h"

#include <errno.h>

#include "shim/core/object.h"
#include "shim/remote/read_hashes.h"
#include "shim/remote/supervisor.h"

/* For what is kept beside the spool. A buffer may take twice its size. */
#define MAX_BESIDE ((size_t)48 << 20)
#define TELL_EVERY ((size_t)8 << 20)

bool journal_takes(enum opcode op)
{
    static const bool taken[OP_LIMIT] = {
        [OP_CREATE_CONTEXT] = true,
        [OP_CREATE_QUEUE] = true,
        [OP_CREATE_BUFFER] = true,
        [OP_CREATE_IMAGE] = true,
        [OP_CREATE_SUB_BUFFER] = true,
        [OP_CREATE_SAMPLER] = true,
        [OP_BUILD] = true,
        [OP_CREATE_FUNCTION] = true,
        [OP_RELEASE] = true,
        [OP_LAUNCH] = true,
        [OP_READ] = true,
        [OP_WRITE] = true,
        [OP_WRITE_MORE] = true,
        [OP_COPY] = true,
        [OP_FILL] = true,
        [OP_MARKER] = true,
        [OP_PLACE_MEMORY] = true,
        [OP_CLEAR] = true,
    };
    return taken[op];
}

void journal_drop(const char *reason)
{
    struct journal *journal = app.journal;
    reason = app.journal_folder ? reason : NULL;
    if (reason && !app.said_unprotected)
        complain("warning: this app is unprotected for now: %s.", reason);
    app.said_unprotected |= reason != NULL;
    if (!journal)
        return;
    app.journal = NULL;
    records_trim(UINT64_MAX);
    app.retention = (struct retention){0};
    spool_close(&journal->packets);
    buffer_free(&journal->printed);
    buffer_free(&journal->refused);
    buffer_free(&journal->encoded);
    read_hashes_free(&journal->reads);
    free(journal->folder);
    free(journal);
    announce_change();
}

void journal_fail(void)
{
    if (!app.journal_folder) {
        journal_drop(NULL);
        return;
    }
    AUTO_BUFFER(reason);
    if (errno == EOVERFLOW)
        buffer_printf(&reason, "its journal has outgrown CRANE_JOURNAL_LIMIT. Raise that");
    else if (errno == EBADMSG)
        buffer_printf(&reason, "its journal in %s is damaged. Check that disk", app.journal_folder);
    else
        buffer_printf(&reason, "its journal cannot be kept in memory and in %s: %s. Make room",
                      app.journal_folder, explain_error(errno));
    journal_drop(reason.failed ? "it is out of memory" : reason.data);
    supervisor_report_growth();
}

static size_t size_beside(const struct journal *journal)
{
    return journal->printed.size + journal->refused.size + app.retention.size;
}

unsigned journal_load(void)
{
    const struct spool *packets = &app.journal->packets;
    return (unsigned)MAX((packets->end - packets->start) * 100 / packets->limit,
                         size_beside(app.journal) * 100 / MAX_BESIDE);
}

static void check_growth(struct journal *journal)
{
    uint64_t reached = journal->packets.end + size_beside(journal);
    if (journal->printed.failed || journal->refused.failed) {
        journal_drop("it is out of memory");
    } else if (size_beside(journal) > MAX_BESIDE) {
        journal_drop("too much has been printed, refused or freed since its restore point");
    } else if (app.journal_folder &&
               reached > journal->told_at + MIN(TELL_EVERY, journal->packets.limit / 8)) {
        journal->told_at = reached;
        if (!supervisor_report_growth())
            journal_drop("its `crane run` has ended");
    }
}

static void append(struct journal *journal, const struct message *message)
{
    struct bytes tail;
    buffer_clear(&journal->encoded);
    if (!packet_encode(&journal->encoded, message, &tail))
        journal_drop("it is out of memory");
    else if (!spool_add(&journal->packets, buffer_bytes(&journal->encoded)) ||
             !spool_add(&journal->packets, tail))
        journal_fail();
    else
        check_growth(journal);
}

void journal_note_sent(const struct message *message)
{
    if (journal_takes(message->op))
        append(app.journal, message);
}

void journal_note_received(const struct message *message)
{
    struct journal *journal = app.journal;
    if (message->op == OP_READ_DATA) {
        if (!read_hashes_add(&journal->reads, &message->read_data))
            journal_drop("it is out of memory");
    } else if (message->op == OP_COMPLETED) {
        struct read_result_fields result = {message->completed.event,
                                            read_hashes_end(&journal->reads, &message->completed)};
        if (result.hash)
            append(journal, &(struct message){OP_READ_RESULT, .read_result = result});
    } else if (message->op == OP_FAILED) {
        append(journal, message);
    } else if (message->op == OP_OUTPUT) {
        buffer_add(&journal->printed, message->output.text);
        check_growth(journal);
    } else if (message->op == OP_REPLY && message->reply.status) {
        journal_skip(message->tag);
    }
}

void journal_skip(uint64_t tag)
{
    if (!app.journal)
        return;
    buffer_add_word(&app.journal->refused, tag);
    check_growth(app.journal);
}

static bool start_journal(struct bytes folder, uint64_t limit)
{
    if (app.journal)
        return true;
    struct journal *journal = calloc(1, sizeof(*journal));
    char *path = bytes_dup(folder);
    if (journal && path && spool_open(&journal->packets, path, limit)) {
        journal->folder = path;
        app.journal = journal;
        return true;
    }
    free(journal);
    free(path);
    journal_fail();
    return false;
}

static uint64_t set_mark(struct mark *mark)
{
    const struct journal *journal = app.journal;
    *mark = (struct mark){++app.marks, journal->packets.end, journal->printed.size,
                          journal->refused.size, now()};
    app.retention.mark = mark->number;
    app.retention.last_id = app.last_id;
    return mark->number;
}

uint64_t journal_mark(void)
{
    bool has_journal = start_journal(text_bytes(app.journal_folder), app.journal_limit);
    return has_journal ? set_mark(&app.journal->pending) : 0;
}

uint64_t journal_mark_move(struct bytes folder, uint64_t limit)
{
    bool has_journal = start_journal(folder, app.journal_folder ? app.journal_limit : limit);
    return has_journal ? set_mark(&app.journal->move) : 0;
}

void journal_protect_move(int64_t deadline)
{
    app.journal->restore_point = deadline ? app.journal->move : (struct mark){0};
    app.journal->deadline = deadline;
    announce_change();
}

void journal_end_move(void)
{
    if (!app.journal_folder)
        journal_drop(NULL);
    else if (app.journal)
        app.journal->move = (struct mark){0};
}

bool journal_read(struct spool_reader *reader, struct buffer *packet, struct message *message)
{
    const struct spool *packets = &app.journal->packets;
    uint32_t length = 0;
    buffer_clear(packet);
    if (spool_read(packets, reader, sizeof(length), packet)) {
        memcpy(&length, packet->data, sizeof(length));
        if (spool_read(packets, reader, length, packet) &&
            message_decode(bytes_from(buffer_bytes(packet), sizeof(length)), message))
            return true;
    }
    journal_fail();
    return false;
}

static void drop_front(struct buffer *buffer, size_t size)
{
    buffer->size -= size;
    if (buffer->size)
        memmove(buffer->data, buffer->data + size, buffer->size);
    else
        buffer_free(buffer);
}

bool journal_trim(uint64_t number)
{
    struct journal *journal = app.journal;
    if (!journal || !number)
        return false;
    if (number != journal->pending.number)
        return number == journal->restore_point.number;
    journal->restore_point = journal->pending;
    journal->pending = (struct mark){0};
    spool_trim(&journal->packets, journal->restore_point.position);
    drop_front(&journal->printed, journal->restore_point.printed);
    drop_front(&journal->refused, journal->restore_point.refused);
    records_trim(number);
    journal->told_at = journal->packets.end + size_beside(journal);
    return true;
}
