/* Building, compiling and linking. Each writes a recipe, and has the executor follow it. */
#pragma once

#include "shim/cl/program.h"

struct build *build_new(cl_context context, cl_device_id device, const char *options);
cl_int build_set_recipe(struct build *build, struct recipe_fields recipe);
/* Has the executor follow the build's recipe. `fields` may add inputs or a native binary. */
cl_int build_run(struct build *build, struct build_fields fields);
/* Adds a packet with the device and the recipe of each build that the executor has. */
void list_builds(struct buffer *packets);
/* Brackets anything that waits for a compiler, which a pause must not. */
void compiler_enter(void);
void compiler_leave(void);
struct request;
/* Only the request, with the compiler that the app knows. */
cl_int build_ask(struct build_fields fields, struct request *request);
