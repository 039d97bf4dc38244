#pragma once

/* For a checkpoint: closes every socket, waits until the FIFO `wake` ends, and enrols again. */
void detach(const char *wake);
