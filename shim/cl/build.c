#include "shim/cl/build.h"

#include "shim/cl/accessors.h"
#include "shim/cl/binary.h"
#include "shim/cl/envelope.h"
#include "shim/cl/function.h"
#include "shim/cl/includes/includes.h"
#include "shim/cl/kernel.h"
#include "shim/queue/callback.h"
#include "shim/queue/variables.h"
#include "shim/remote/connection.h"
#include "shim/remote/journal.h"

typedef void(CL_CALLBACK *notify_fn)(cl_program, void *);

static void destroy_build(struct object *object)
{
    struct build *build = (struct build *)object;
    variables_forget(object);
    free_functions(build);
    free(build->options);
    buffer_free(&build->recipe);
    buffer_free(&build->binary);
    answers_free(&build->answers);
}

struct build *build_new(cl_context context, cl_device_id device, const char *options)
{
    struct build *build = object_new(KIND_BUILD, sizeof(*build), context, destroy_build);
    if (build) {
        build->device = device;
        build->status = CL_BUILD_ERROR;
        build->options = options ? strdup(options) : NULL;
    }
    return build;
}

cl_int build_set_recipe(struct build *build, struct recipe_fields recipe)
{
    return packet_encode(&build->recipe, &(struct message){OP_RECIPE, .recipe = recipe}, NULL)
               ? CL_SUCCESS
               : CL_OUT_OF_HOST_MEMORY;
}

void compiler_enter(void)
{
    /* A closing gate has been told that nothing is building. */
    while (app.pace.hold_builds || gate_is_closed())
        call_idle(app.pace.hold_builds ? NEVER : 0);
    app.building++;
}

void compiler_leave(void)
{
    app.building--;
}

/* A move may have come in between, which is when the macros are learnt. */
cl_int build_ask(struct build_fields fields, struct request *request)
{
    fields.compiler = answers_get(&app.capabilities, answer_key(CRANE_COMPILER, fields.device));
    fields.origin =
        answers_get(&app.capabilities, answer_key(CRANE_DRIVER_IDENTITY, fields.device));
    return ask_for(&(struct message){OP_BUILD, .build = fields}, request);
}

cl_int build_run(struct build *build, struct build_fields fields)
{
    fields.id = build->object.id;
    fields.context = build->object.parent->id;
    fields.device = build->device->index;
    fields.recipe = buffer_bytes(&build->recipe);
    struct request request = {.answers = &build->answers};
    compiler_enter();
    cl_int status = build_ask(fields, &request);
    if (!status) {
        if (accessors_append(build, &fields))
            journal_skip(request.tag);
        /* A binary may bring accessors to a driver whose kernels each have their own variables. */
        build->saves_variables = build_has_accessors(build) &&
                                 device_number(build->device, CL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE);
        fields.saves_variables = build->saves_variables;
        status = object_record(&build->object, &(struct message){OP_BUILD, .build = fields});
    }
    if (!status && build_has_accessors(build))
        status = accessors_attach(build);
    compiler_leave();
    if (!status) {
        build->status = CL_BUILD_SUCCESS;
        build->binary_type = (cl_uint)answers_number(&build->answers, CL_PROGRAM_BINARY_TYPE);
        warn_of_foreign_binary(build);
    }
    return status;
}

void list_builds(struct buffer *packets)
{
    struct build *build;
    for (size_t cursor = 0; (build = map_next(&app.by_id, &cursor));) {
        if (build->object.kind != KIND_BUILD)
            continue;
        struct build_fields fields = {.id = build->object.id,
                                      .device = build->device->index,
                                      .recipe = buffer_bytes(&build->recipe),
                                      .saves_variables = build->saves_variables};
        packet_encode(packets, &(struct message){OP_BUILD, .build = fields}, NULL);
        list_for_each (struct function, function, &build->functions) {
            struct create_function_fields named = {function->record->id, fields.id,
                                                   text_bytes(function->name)};
            if (function->uses_local_memory)
                packet_encode(
                    packets, &(struct message){OP_CREATE_FUNCTION, .create_function = named}, NULL);
        }
    }
}

static cl_int choose_devices(const struct device_list *all, cl_uint count,
                             const cl_device_id *devices, notify_fn notify, void *user_data,
                             struct device_list *chosen)
{
    if (!count != !devices || (user_data && !notify))
        return CL_INVALID_VALUE;
    *chosen = count ? (struct device_list){0} : *all;
    for (cl_uint i = 0; i < count; i++) {
        if (!device_list_has(all, devices[i]))
            return CL_INVALID_DEVICE;
        device_list_add(chosen, devices[i]);
    }
    return CL_SUCCESS;
}

/* The build is over by the time the call returns, which OpenCL allows. */
static void notify_on_return(struct call *call, notify_fn notify, cl_program program,
                             void *user_data)
{
    struct callback *callback = notify ? callback_new(notify, program, user_data) : NULL;
    if (callback)
        list_append(&call->callbacks, &callback->node);
}

static cl_int build_from_binary(struct build *build, const struct build *loaded)
{
    struct envelope_fields envelope;
    struct build_fields fields = {0};
    cl_int status;
    if (!loaded)
        return CL_INVALID_BINARY;
    if (!envelope_open(buffer_bytes(&loaded->binary), &envelope)) {
        struct message recipe;
        packet_take(&(struct bytes){loaded->recipe.data, loaded->recipe.size}, &recipe);
        recipe.recipe.stage = STAGE_BUILD;
        recipe.recipe.options = text_bytes(build->options);
        status = build_set_recipe(build, recipe.recipe);
    } else if (envelope.binary_type != CL_PROGRAM_BINARY_TYPE_EXECUTABLE) {
        status =
            build_set_recipe(build, (struct recipe_fields){FORM_LINK, .inputs = envelope.recipe});
    } else {
        buffer_add(&build->recipe, envelope.recipe);
        fields = (struct build_fields){
            .driver = envelope.driver, .native = envelope.native, .accepted = true};
        status = build->recipe.failed ? CL_OUT_OF_HOST_MEMORY : CL_SUCCESS;
    }
    return status ? status : build_run(build, fields);
}

struct order {
    enum stage stage;
    const char *options;
    const struct embedded_header *headers;
    size_t header_count;
};

static cl_int build_from_text(struct build *build, cl_program program, const struct order *order)
{
    AUTO_FREE char *source = NULL;
    AUTO_FREE char *options = NULL;
    struct recipe_fields recipe = {program->form, order->stage, buffer_bytes(&program->text),
                                   text_bytes(order->options), buffer_bytes(&program->constants)};
    if (program->form == FORM_SOURCE) {
        /* PoCL searches the working directory ahead of the app's own folders. */
        AUTO_BUFFER(given);
        bool searches_here = is_pocl(answers_get(&app.capabilities, CL_PLATFORM_NAME).data);
        buffer_printf(&given, "%s%s", searches_here ? "-I. " : "", order->options ?: "");
        if (given.failed ||
            !inline_includes(program->text.data, program->text.size, given.data, order->headers,
                             order->header_count, &source, &options)) {
            complain("cannot gather a program's headers: they come to more than %zu MiB, or nest "
                     "more than %d deep, or memory ran out",
                     INCLUDES_MAX_SOURCE >> 20, INCLUDES_MAX_DEPTH);
            return CL_OUT_OF_HOST_MEMORY;
        }
        recipe.text = text_bytes(source);
        recipe.options = text_bytes(options);
    }
    cl_int status = build_set_recipe(build, recipe);
    return status ? status : build_run(build, (struct build_fields){0});
}

static cl_int rebuild(cl_program program, const struct device_list *devices,
                      const struct order *order)
{
    cl_int result = CL_SUCCESS;
    object_ref(program);
    program->building = true;
    for (cl_uint i = 0; i < devices->count; i++) {
        cl_device_id device = devices->devices[i];
        struct build *build = build_new(program->context, device, order->options);
        cl_int status = !build ? CL_OUT_OF_HOST_MEMORY
                        : program->form == FORM_BINARY
                            ? build_from_binary(build, program->loaded[device->index])
                            : build_from_text(build, program, order);
        result = result ? result : status;
        object_unref(program->builds[device->index]);
        program->builds[device->index] = build;
    }
    program->building = false;
    object_unref(program);
    return result;
}

cl_int clBuildProgram(cl_program program, cl_uint count, const cl_device_id *devices,
                      const char *options, notify_fn notify, void *user_data)
{
    API_CALL();
    struct device_list chosen;
    if (!object_is(program, KIND_PROGRAM))
        return CL_INVALID_PROGRAM;
    cl_int status = choose_devices(&program->devices, count, devices, notify, user_data, &chosen);
    if (status || program->kernels || program->building || program->form == FORM_LINK)
        return status ? status : CL_INVALID_OPERATION;
    notify_on_return(&call, notify, program, user_data);
    return rebuild(program, &chosen, &(struct order){STAGE_BUILD, options});
}

cl_int clCompileProgram(cl_program program, cl_uint count, const cl_device_id *devices,
                        const char *options, cl_uint header_count,
                        const cl_program *header_programs, const char **header_names,
                        notify_fn notify, void *user_data)
{
    API_CALL();
    struct device_list chosen;
    if (!object_is(program, KIND_PROGRAM))
        return CL_INVALID_PROGRAM;
    cl_int status = choose_devices(&program->devices, count, devices, notify, user_data, &chosen);
    if (status || !header_count != !header_programs || !header_count != !header_names)
        return status ? status : CL_INVALID_VALUE;
    if (program->kernels || program->building || program->form > FORM_IL)
        return CL_INVALID_OPERATION;

    AUTO_FREE struct embedded_header *headers = calloc(header_count + 1, sizeof(*headers));
    if (!headers)
        return CL_OUT_OF_HOST_MEMORY;
    for (cl_uint i = 0; i < header_count; i++) {
        if (!object_is(header_programs[i], KIND_PROGRAM) || header_programs[i]->form != FORM_SOURCE)
            return CL_INVALID_PROGRAM;
        if (!header_names[i])
            return CL_INVALID_VALUE;
        headers[i] = (struct embedded_header){header_names[i], header_programs[i]->text.data};
    }
    notify_on_return(&call, notify, program, user_data);
    return rebuild(program, &chosen,
                   &(struct order){STAGE_COMPILE, options, headers, header_count});
}

static struct build *linkable_build(cl_program program, cl_device_id device)
{
    struct build *build = program->builds[device->index];
    bool linkable = build && build->status != CL_BUILD_ERROR && !program->building &&
                    (build->binary_type == CL_PROGRAM_BINARY_TYPE_COMPILED_OBJECT ||
                     build->binary_type == CL_PROGRAM_BINARY_TYPE_LIBRARY);
    return linkable ? build : NULL;
}

/* A device is linked for if all the inputs are compiled for it, and passed over if none is. */
static cl_int choose_link_devices(struct device_list *devices, cl_uint count,
                                  const cl_program *inputs)
{
    struct device_list ready = {0};
    for (cl_uint i = 0; i < count; i++) {
        if (!object_is(inputs[i], KIND_PROGRAM))
            return CL_INVALID_PROGRAM;
    }
    for (cl_uint i = 0; i < devices->count; i++) {
        cl_uint linkable = 0;
        for (cl_uint j = 0; j < count; j++)
            linkable += linkable_build(inputs[j], devices->devices[i]) != NULL;
        if (linkable && linkable < count)
            return CL_INVALID_OPERATION;
        if (linkable)
            device_list_add(&ready, devices->devices[i]);
    }
    *devices = ready;
    return ready.count ? CL_SUCCESS : CL_INVALID_OPERATION;
}

/* The recipe holds copies of its inputs', since they can be released or rebuilt. */
static cl_int link_build(struct build *build, cl_uint count, const cl_program *inputs)
{
    AUTO_BUFFER(ids);
    AUTO_BUFFER(recipes);
    for (cl_uint i = 0; i < count; i++) {
        const struct build *input = linkable_build(inputs[i], build->device);
        if (!input)
            return CL_INVALID_OPERATION;
        buffer_add_word(&ids, input->object.id);
        buffer_add(&recipes, buffer_bytes(&input->recipe));
    }
    struct recipe_fields recipe = {FORM_LINK, .options = text_bytes(build->options),
                                   .inputs = buffer_bytes(&recipes)};
    if (ids.failed || recipes.failed || build_set_recipe(build, recipe))
        return CL_OUT_OF_HOST_MEMORY;
    return build_run(build, (struct build_fields){.inputs = buffer_bytes(&ids)});
}

cl_program clLinkProgram(cl_context context, cl_uint count, const cl_device_id *devices,
                         const char *options, cl_uint input_count, const cl_program *inputs,
                         notify_fn notify, void *user_data, cl_int *errcode)
{
    API_CALL();
    struct device_list all, ready;
    if (!object_is(context, KIND_CONTEXT))
        return fail(errcode, CL_INVALID_CONTEXT);
    cl_int status = choose_devices(&context->devices, count, devices, notify, user_data, &all);
    if (status || !input_count || !inputs)
        return fail(errcode, status ? status : CL_INVALID_VALUE);
    ready = all;
    status = choose_link_devices(&ready, input_count, inputs);
    cl_program program = status ? NULL : program_new(context, &all, FORM_LINK);
    if (!program)
        return fail(errcode, status ? status : CL_OUT_OF_HOST_MEMORY);

    for (cl_uint i = 0; i < ready.count && !status; i++) {
        struct build *build = build_new(context, ready.devices[i], options);
        program->builds[ready.devices[i]->index] = build;
        status = build ? link_build(build, input_count, inputs) : CL_OUT_OF_HOST_MEMORY;
    }
    /* A failed link still gives a program, for the sake of its log. */
    if (!object_hand_over(program, status == CL_LINK_PROGRAM_FAILURE ? CL_SUCCESS : status,
                          errcode))
        return NULL;
    notify_on_return(&call, notify, program, user_data);
    fail(errcode, status);
    return program;
}
