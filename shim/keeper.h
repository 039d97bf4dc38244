/* The conversation with the app's keeper. Unless it says otherwise, all of it is under app.lock. */
#pragma once

#include "shim/app.h"

/*
 * Takes the welcome, and leaves the `connect` that says where the app is to live in `place`, which
 * points into `storage`. The limits of a pool go to `pool`, if that is set.
 */
bool keeper_enrol(struct answers *pool, struct buffer *storage, struct message *place,
                  struct buffer *problem);
/* Has the keeper move the app, and waits for that. Called with no lock held. */
void keeper_ask_to_move(void);
/* `left` is the note of a place that holds a copy of the app, but is not its home. */
void keeper_report_move(struct bytes left);
/* Passes on what the app's host says about a drain. */
void keeper_forward(struct bytes notice);
/* Has the app's host asked whether the worker has ended. A yes comes to the control socket. */
void keeper_report_silence(void);
/* For a checkpoint: closes every socket, waits until the FIFO `wake` ends, and enrols again. */
void keeper_detach(const char *wake);

/* standin.c. Starts Python in place of a keeper, and returns the socket to it, or -1. */
int standin_start(void);
