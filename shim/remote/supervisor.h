/* The conversation with the app's supervisor. Unless it says otherwise, all of it is under
 * app.lock. */
#pragma once

#include "shim/core/app.h"

/*
 * Takes the welcome, and leaves the `connect` that says where the app is to live in `location`,
 * which points into `storage`. The limits of a pool go to `pool`, if that is set.
 */
bool supervisor_enrol(struct answers *pool, struct buffer *storage, struct message *location,
                      struct buffer *problem);
/* Has the supervisor move the app, and waits for that. Called with no lock held. */
void supervisor_ask_to_move(void);
/* `left` is the note of a location that holds a copy of the app, but is not its home. */
void supervisor_report_move(struct bytes left);
/* Passes on what the app's host says about a drain. */
void supervisor_forward(struct bytes notice);
/* Has the app's host asked whether the worker has ended. A yes comes to the control socket. */
void supervisor_report_silence(void);

/* For a protected app. These return false if the supervisor has ended. */
bool supervisor_report_loss(void);
bool supervisor_report_growth(void);
/* For what only Python can work out. It drops the lock, and joins the answers. */
bool supervisor_consult(const struct message *request, struct buffer *text);
