/*
 * All that a protected app has had its worker do since its restore point, and what it was told.
 *
 * A mark is a place in the journal at which the queues were quiesced. It becomes the restore point
 * once the supervisor has saved the memory as of that place. An app's first is its own start, when
 * there is nothing to save. Without a restore point, the journal only runs ahead of the next one.
 */
#pragma once

#include "shim/core/app.h"
#include "shim/remote/spool.h"

struct mark {
    uint64_t number; /* zero for none */
    uint64_t position;
    size_t printed, refused; /* sizes of those buffers */
    int64_t time;
};

struct journal {
    struct spool packets;
    struct buffer printed; /* by kernels */
    struct buffer refused; /* the tags of messages that failed, and so changed nothing */
    struct map reads;      /* see read_hashes.h */
    struct mark restore_point, pending;
    struct mark move; /* from which a move's destination replays */
    int64_t deadline; /* from then on, a silent worker counts as lost. Zero for never */
    char *folder;
    struct buffer encoded;
    uint64_t told_at; /* the position at which the supervisor last heard of its growth */
};

static inline bool journal_protects(void)
{
    return app.journal && app.journal->restore_point.number;
}

/* The id of a context, a build or a function, which a replay leaves to the migrator. Or zero. */
static inline uint64_t program_made_by(const struct message *message)
{
    return message->op == OP_CREATE_CONTEXT    ? message->create_context.id
           : message->op == OP_BUILD           ? message->build.id
           : message->op == OP_CREATE_FUNCTION ? message->create_function.id
                                               : 0;
}

/* Whether a message to the executor changes its state. */
bool journal_takes(enum opcode op);

/* For a message to the app's worker, and for one from it. These need a journal, and may drop it. */
void journal_note_sent(const struct message *message);
void journal_note_received(const struct message *message);
/* Has a replay leave out a request, as it does those that were refused. */
void journal_skip(uint64_t tag);

/* Starts a journal if there is none. Returns the mark's number, or zero if that fails. */
uint64_t journal_mark(void);
/* The same for a move. An app that is not protected keeps the journal only until that is over. */
uint64_t journal_mark_move(struct bytes folder, uint64_t limit);
/* Makes that mark such an app's restore point, given when its source will go. Zero undoes it. */
void journal_protect_move(int64_t deadline);
void journal_end_move(void);
/* Reads the next packet, into which the message points. It drops the journal if that fails. */
bool journal_read(struct spool_reader *reader, struct buffer *packet, struct message *message);
/* Makes the pending mark the restore point. True also if it is that already. */
bool journal_trim(uint64_t number);
/* The percentage of its nearest limit that it has reached. */
unsigned journal_load(void);

/* Tells the user why the app is unprotected, unless there is no reason. */
void journal_drop(const char *reason);
/* The same, with errno's reason. */
void journal_fail(void);
