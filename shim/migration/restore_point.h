/* The shim's part in taking a restore point. The supervisor saves the memory. */
#pragma once

#include "shim/core/app.h"

/* Closes the gate only until the queues are quiesced. `reply` gets a `marked` packet. */
enum refusal restore_point_mark(const struct mark_fields *fields, bool is_movers,
                                struct buffer *reply);
/* A move comes first. Drops the lock. */
void restore_point_give_way(void);
/* After the app has got a new worker. */
void restore_point_check_worker(void);
void restore_point_describe(struct state_fields *state);
