/* An app under `crane env` has no supervisor, and any other may lose its own. */
#pragma once

/* Starts Python in place of a supervisor, and returns the socket to it, or -1. */
int fallback_start(void);
