/* Builds: one recipe, made into one program for one device. A build never changes. */
#include "proxy/executor/cl/macros.h"
#include "proxy/executor/cl/vendor.h"
#include "proxy/executor/core/client.h"
#include "proxy/executor/core/device.h"
#include "proxy/executor/core/object.h"

/* Without this, nothing tells a kernel's pointers from its 8-byte values. */
#define ARGUMENT_INFO "-cl-kernel-arg-info"

struct target {
    cl_context context;
    const struct device *device;
    struct bytes compiler;
    struct provenance provenance;
};

static cl_program from_binary(struct target target, struct bytes binary, cl_int *status)
{
    const unsigned char *data = binary.data;
    return CL(clCreateProgramWithBinary, target.context, 1, &target.device->id, &binary.size, &data,
              NULL, status);
}

static cl_program from_il(struct target target, const struct recipe_fields *recipe, cl_int *status)
{
    clCreateProgramWithILKHR_fn create = target.device->version >= 210
                                             ? DRIVER(target.context)->clCreateProgramWithIL
                                             : EXTENSION(target.device, clCreateProgramWithILKHR);
    if (!create) {
        *status = CL_INVALID_OPERATION;
        return NULL;
    }
    cl_program program = create(target.context, recipe->text.data, recipe->text.size, status);
    /* Each constant is three words: its id, its size and its value. */
    for (size_t i = 0; !*status && i + 2 < word_count(recipe->constants); i += 3) {
        uint64_t size = word_at(recipe->constants, i + 1),
                 value = word_at(recipe->constants, i + 2);
        *status = target.device->version < 220 || size > sizeof(value)
                      ? CL_INVALID_OPERATION
                      : CL(clSetProgramSpecializationConstant, program,
                           (cl_uint)word_at(recipe->constants, i), size, &value);
    }
    return program;
}

static cl_int run_stage(struct target target, cl_program program, uint64_t stage,
                        struct bytes app_options)
{
    if (stage == STAGE_LOAD)
        return CL_SUCCESS;
    AUTO_BUFFER(options);
    buffer_add(&options, BYTES_OF(ARGUMENT_INFO));
    options.size = strlen(ARGUMENT_INFO);
    if (app_options.size)
        buffer_printf(&options, " %.*s", (int)app_options.size, (const char *)app_options.data);
    if (options.failed)
        return CL_OUT_OF_HOST_MEMORY;
    if (stage == STAGE_COMPILE)
        return CL(clCompileProgram, program, 1, &target.device->id, options.data, 0, NULL, NULL,
                  NULL, NULL);
    return CL(clBuildProgram, program, 1, &target.device->id, options.data, NULL, NULL);
}

static cl_program from_source(struct target target, const struct recipe_fields *recipe,
                              cl_int *status)
{
    static const char byte_order_mark[] = {'\xef', '\xbb', '\xbf'};
    AUTO_PINS(pins);
    AUTO_BUFFER(options);
    bool pinned = pins_for_source(&pins, target.device, target.compiler, recipe);
    /* A length of zero would mean a NUL-terminated source. */
    struct bytes text = recipe->text.size ? recipe->text : text_bytes("\n");
    if (pins.directives.size) {
        bool marked = text.size >= sizeof(byte_order_mark) &&
                      !memcmp(text.data, byte_order_mark, sizeof(byte_order_mark));
        buffer_add(&pins.directives, bytes_from(text, marked ? sizeof(byte_order_mark) : 0));
        text = buffer_bytes(&pins.directives);
    }
    buffer_add(&options, recipe->options);
    buffer_add(&options, buffer_bytes(&pins.options));
    if (!pinned || pins.directives.failed || options.failed) {
        *status = CL_OUT_OF_HOST_MEMORY;
        return NULL;
    }
    const char *source = text.data;
    cl_program program =
        CL(clCreateProgramWithSource, target.context, 1, &source, &text.size, status);
    if (!*status)
        *status = run_stage(target, program, recipe->stage, buffer_bytes(&options));
    return program;
}

static cl_program follow_recipe(struct target target, const struct recipe_fields *recipe,
                                struct bytes ready_inputs, size_t depth, cl_int *status);

static void release_programs(struct buffer *programs)
{
    for (size_t i = 0; i < programs->size / sizeof(cl_program); i++) {
        cl_program program = ((cl_program *)programs->data)[i];
        if (program)
            CL(clReleaseProgram, program);
    }
    buffer_free(programs);
}

/* `ready` has a program or NULL for each input. Those that are missing are made from recipes. */
static cl_program link_inputs(struct target target, const struct recipe_fields *recipe,
                              struct bytes ready, size_t depth, cl_int *status)
{
    struct buffer inputs = {0};
    struct message input;
    target.provenance.accepted = true; /* each input has been compiled before */
    *status = CL_SUCCESS;
    for (struct bytes rest = recipe->inputs; rest.size && !*status;) {
        size_t index = inputs.size / sizeof(cl_program);
        cl_program program = index < word_count(ready) ? ((cl_program *)ready.data)[index] : NULL;
        if (!packet_take(&rest, &input) || input.op != OP_RECIPE || depth >= MAX_RECIPE_DEPTH ||
            !buffer_reserve(&inputs, sizeof(cl_program))) {
            *status = CL_INVALID_BINARY;
            break;
        }
        if (program)
            CL(clRetainProgram, program);
        else
            program = follow_recipe(target, &input.recipe, (struct bytes){0}, depth + 1, status);
        buffer_add_word(&inputs, (uintptr_t)program);
    }
    cl_program *programs = (cl_program *)inputs.data, linked = NULL;
    cl_uint count = (cl_uint)(inputs.size / sizeof(cl_program));
    AUTO_FREE char *options = bytes_dup(recipe->options);
    if (!*status) {
        linked = CL(clLinkProgram, target.context, 1, &target.device->id, options, count, programs,
                    NULL, NULL, status);
    } else if (count) {
        /* The input that failed has the log that says why. */
        linked = programs[count - 1];
        programs[count - 1] = NULL;
    }
    release_programs(&inputs);
    return linked;
}

static cl_program make_program(struct target target, const struct recipe_fields *recipe,
                               struct bytes ready_inputs, size_t depth, cl_int *status)
{
    cl_program program;
    switch (recipe->form) {
    case FORM_SOURCE:
        return from_source(target, recipe, status);
    case FORM_IL:
        program = from_il(target, recipe, status);
        break;
    case FORM_BINARY:
        program = from_binary(target, recipe->text, status);
        break;
    case FORM_LINK:
        return link_inputs(target, recipe, ready_inputs, depth, status);
    default:
        *status = CL_INVALID_BINARY;
        return NULL;
    }
    if (!*status)
        *status = run_stage(target, program, recipe->stage, recipe->options);
    return program;
}

/* A program comes back on most failures too, for the sake of its log. */
static cl_program follow_recipe(struct target target, const struct recipe_fields *recipe,
                                struct bytes ready_inputs, size_t depth, cl_int *status)
{
    AUTO_FREE char *options = bytes_dup(recipe->options);
    if (!options || options_are_foreign(options, target.device, target.provenance)) {
        *status = !options                         ? CL_OUT_OF_HOST_MEMORY
                  : recipe->form == FORM_LINK      ? CL_INVALID_LINKER_OPTIONS
                  : recipe->stage == STAGE_COMPILE ? CL_INVALID_COMPILER_OPTIONS
                                                   : CL_INVALID_BUILD_OPTIONS;
        return NULL;
    }
    cl_program program = make_program(target, recipe, ready_inputs, depth, status);
    if (!*status || !options_drop_hints(options, target.device, target.provenance))
        return program;
    /* Intel's CPU runtime does not build a program that has had a bad option. */
    if (program)
        CL(clReleaseProgram, program);
    struct recipe_fields plain = *recipe;
    plain.options = text_bytes(options);
    return make_program(target, &plain, ready_inputs, depth, status);
}

/* A native binary is good only for the same driver, and only under the same macros. */
static void add_pins(struct buffer *identity, struct target target, struct bytes recipes,
                     size_t depth)
{
    for (struct message each; packet_take(&recipes, &each) && each.op == OP_RECIPE;) {
        AUTO_PINS(pins);
        if (each.recipe.form == FORM_LINK && depth < MAX_RECIPE_DEPTH)
            add_pins(identity, target, each.recipe.inputs, depth + 1);
        else if (each.recipe.form == FORM_SOURCE)
            identity->failed |=
                !pins_for_source(&pins, target.device, target.compiler, &each.recipe);
        buffer_add(identity, buffer_bytes(&pins.directives));
        buffer_add(identity, buffer_bytes(&pins.options));
    }
}

struct build_job {
    struct job job;
    uint64_t id;
    struct target target;
    struct buffer recipe, compiler, origin, inputs;
    struct buffer native, native_identity, identity;
    bool only_loads;
    cl_program program;
};

static void wait_build(struct job *base)
{
    struct build_job *job = (struct build_job *)base;
    struct bytes packet = buffer_bytes(&job->recipe);
    struct message message;
    if (!packet_take(&packet, &message) || message.op != OP_RECIPE) {
        base->status = CL_INVALID_BINARY;
        return;
    }
    const struct recipe_fields *recipe = &message.recipe;
    job->only_loads = recipe->form == FORM_BINARY && recipe->stage == STAGE_LOAD;
    buffer_add(&job->identity, text_bytes(job->target.device->identity));
    add_pins(&job->identity, job->target, buffer_bytes(&job->recipe), 0);
    if (job->identity.failed || job->compiler.failed || job->origin.failed) {
        base->status = CL_OUT_OF_HOST_MEMORY;
        return;
    }
    /* Some drivers end the process on another's binary. */
    if (job->native.size &&
        bytes_equal(buffer_bytes(&job->native_identity), buffer_bytes(&job->identity))) {
        job->program = from_binary(job->target, buffer_bytes(&job->native), &base->status);
        if (!base->status)
            base->status =
                run_stage(job->target, job->program, STAGE_BUILD,
                          recipe->form == FORM_LINK ? (struct bytes){0} : recipe->options);
        if (!base->status)
            return;
        if (job->program)
            CL(clReleaseProgram, job->program);
    }
    job->program = follow_recipe(job->target, recipe, buffer_bytes(&job->inputs), 0, &base->status);
}

static void destroy_build(struct executor *executor, struct object *object)
{
    (void)executor;
    struct build *build = (struct build *)object;
    CL(clReleaseProgram, build->handle);
    buffer_free(&build->identity);
}

static void describe_build(const struct build_job *job, const struct build *build)
{
    struct client *client = job->job.client;
    uint64_t tag = job->job.tag;
    cl_program program = build->handle;
    cl_device_id device = build->device->id;
    cl_program_binary_type type = CL_PROGRAM_BINARY_TYPE_NONE;
    ANSWER_INFO(client, tag, CL_PROGRAM_BUILD_LOG, clGetProgramBuildInfo, program, device,
                CL_PROGRAM_BUILD_LOG);
    if (job->job.status)
        return;
    CL(clGetProgramBuildInfo, program, device, CL_PROGRAM_BINARY_TYPE, sizeof(type), &type, NULL);
    send_answer(client, tag, CL_PROGRAM_BINARY_TYPE, BYTES_OF(type));
    /* Intel's CPU runtime crashes when asked for the kernels of a binary that is not yet built. */
    if (type != CL_PROGRAM_BINARY_TYPE_EXECUTABLE || job->only_loads)
        return;
    ANSWER_INFO(client, tag, CL_PROGRAM_KERNEL_NAMES, clGetProgramInfo, program,
                CL_PROGRAM_KERNEL_NAMES);
    ANSWER_INFO(client, tag, CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE, clGetProgramBuildInfo,
                program, device, CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE);
}

static void end_build(struct job *base)
{
    struct build_job *job = (struct build_job *)base;
    struct build *build =
        job->program ? object_new(KIND_BUILD, sizeof(*build), base->subject, destroy_build) : NULL;
    if (build) {
        build->context = (struct context *)base->subject;
        build->device = job->target.device;
        build->handle = job->program;
        build->identity = job->identity;
        job->identity = (struct buffer){0};
        describe_build(job, build);
        base->status = object_add(base->client->executor, build, job->id, base->status);
    } else if (!base->status) {
        base->status = CL_OUT_OF_HOST_MEMORY;
    }
    send_reply(base->client, base->tag, (struct reply_fields){.status = base->status});
    release_programs(&job->inputs);
    buffer_free(&job->recipe);
    buffer_free(&job->compiler);
    buffer_free(&job->origin);
    buffer_free(&job->native);
    buffer_free(&job->native_identity);
    buffer_free(&job->identity);
}

struct job *run_build(struct client *client, const struct message *message)
{
    struct executor *executor = client->executor;
    const struct build_fields *fields = &message->build;
    struct context *context = object_find(executor, fields->context, KIND_CONTEXT);
    if (!context)
        return reply(client, message, CL_INVALID_CONTEXT);
    struct build_job *job = job_new(client, message, sizeof(*job), context, wait_build, end_build);
    if (!job)
        return NULL;
    job->id = fields->id;
    buffer_add(&job->recipe, fields->recipe);
    buffer_add(&job->compiler, fields->compiler);
    buffer_add(&job->origin, fields->origin);
    buffer_add(&job->native, fields->native);
    buffer_add(&job->native_identity, fields->driver);
    job->target = (struct target){context->handle,
                                  device_for(executor, fields->device),
                                  buffer_bytes(&job->compiler),
                                  {fields->accepted, buffer_bytes(&job->origin)}};
    for (size_t i = 0; i < word_count(fields->inputs); i++) {
        struct build *input = object_find(executor, word_at(fields->inputs, i), KIND_BUILD);
        if (!buffer_reserve(&job->inputs, sizeof(cl_program)))
            break;
        if (input)
            CL(clRetainProgram, input->handle);
        buffer_add_word(&job->inputs, input ? (uintptr_t)input->handle : 0);
    }
    return &job->job;
}

struct binary_job {
    struct job job;
    unsigned char *binaries[MAX_DEVICES];
    size_t sizes[MAX_DEVICES];
};

/* This is where some drivers first generate code, so it may take as long as a build. */
static void wait_binary(struct job *base)
{
    struct binary_job *job = (struct binary_job *)base;
    cl_program program = ((struct build *)base->subject)->handle;
    size_t size = 0;
    base->status = CL(clGetProgramInfo, program, CL_PROGRAM_BINARY_SIZES, sizeof(job->sizes),
                      job->sizes, &size);
    for (size_t i = 0; !base->status && i < size / sizeof(size_t); i++) {
        if (job->sizes[i] && !(job->binaries[i] = malloc(job->sizes[i])))
            base->status = CL_OUT_OF_HOST_MEMORY;
    }
    if (!base->status)
        base->status =
            CL(clGetProgramInfo, program, CL_PROGRAM_BINARIES, size, job->binaries, NULL);
}

static void end_binary(struct job *base)
{
    struct binary_job *job = (struct binary_job *)base;
    struct bytes binary = {0};
    /* The program has a slot for each device of its context, and was built for just one. */
    for (size_t i = 0; !base->status && !binary.size && i < MAX_DEVICES; i++)
        binary = (struct bytes){job->binaries[i], job->sizes[i]};
    send_answer(base->client, base->tag, CRANE_DRIVER_IDENTITY,
                buffer_bytes(&((struct build *)base->subject)->identity));
    send_reply(base->client, base->tag, (struct reply_fields){base->status, .text = binary});
    for (size_t i = 0; i < MAX_DEVICES; i++)
        free(job->binaries[i]);
}

struct job *run_get_binary(struct client *client, const struct message *message)
{
    struct build *build = object_find(client->executor, message->get_binary.build, KIND_BUILD);
    if (!build)
        return reply(client, message, CL_INVALID_PROGRAM);
    return job_new(client, message, sizeof(struct binary_job), build, wait_binary, end_binary);
}
