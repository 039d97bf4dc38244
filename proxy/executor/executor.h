#pragma once

#include "proxy/executor/core/api.h"

extern const struct executor_api executor_api;
void client_leave(struct client *client);
