/* An app that asks for a feature which its driver has, and Crane hides, is told why it is absent.
 */
#pragma once

/* `function` is the name of the entry point. Each feature is reported once. */
void hidden_note_call(const char *function);
