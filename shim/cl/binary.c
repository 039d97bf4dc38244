#include "shim/cl/binary.h"

#include "shim/cl/build.h"
#include "shim/cl/envelope.h"
#include "shim/cl/program.h"
#include "shim/remote/connection.h"

/* An envelope has one inside if its program was linked from one. */
static bool has_foreign_binary(struct bytes recipes, size_t depth)
{
    for (struct message each; packet_take(&recipes, &each) && each.op == OP_RECIPE;) {
        if (each.recipe.form == FORM_BINARY ||
            (depth < MAX_RECIPE_DEPTH && has_foreign_binary(each.recipe.inputs, depth + 1)))
            return true;
    }
    return false;
}

void warn_of_foreign_binary(const struct build *build)
{
    if (app.warned_of_binary || !has_foreign_binary(buffer_bytes(&build->recipe), 0))
        return;
    app.warned_of_binary = true;
    complain("warning: this app has loaded a program binary that was not made under Crane, so it "
             "can move only to the same device and driver. To free it, delete its cache of "
             "compiled kernels and start it again.");
}

static cl_int load_foreign(struct build *build, struct bytes binary)
{
    /* The recipe names the driver that took it, which is where the app can go from now on. */
    __attribute__((cleanup(answers_free))) struct answers current = {0};
    struct request request = {.answers = &current};
    cl_int status = ask_for(&(struct message){.op = OP_DESCRIBE_DEVICES}, &request);
    if (status || !request.value)
        return status ? status : CL_INVALID_DEVICE;
    uint64_t key = answer_key(CRANE_DRIVER_IDENTITY, build->device->index % request.value);
    status = build_set_recipe(build, (struct recipe_fields){FORM_BINARY, STAGE_LOAD, binary,
                                                            .driver = answers_get(&current, key)});
    return status ? status : build_run(build, (struct build_fields){0});
}

static cl_int load(cl_program program, cl_device_id device, struct bytes binary)
{
    struct envelope_fields envelope;
    if (!binary.data || !binary.size)
        return CL_INVALID_VALUE;
    struct build *build = program->loaded[device->index] =
        build_new(program->context, device, NULL);
    if (!build)
        return CL_OUT_OF_HOST_MEMORY;
    program->builds[device->index] = object_ref(build);
    cl_int status = CL_SUCCESS;
    if (!is_envelope(binary)) {
        status = load_foreign(build, binary);
    } else if (envelope_open(binary, &envelope)) {
        build->binary_type = (cl_program_binary_type)envelope.binary_type;
        buffer_add(&build->recipe, envelope.recipe);
    } else {
        status = CL_INVALID_BINARY;
    }
    build->status = CL_BUILD_NONE;
    buffer_add(&build->binary, binary);
    return build->binary.failed || build->recipe.failed ? CL_OUT_OF_HOST_MEMORY : status;
}

cl_program clCreateProgramWithBinary(cl_context context, cl_uint count, const cl_device_id *devices,
                                     const size_t *lengths, const unsigned char **binaries,
                                     cl_int *statuses, cl_int *errcode)
{
    API_CALL();
    struct device_list list = {0};
    if (!object_is(context, KIND_CONTEXT))
        return fail(errcode, CL_INVALID_CONTEXT);
    if (!count || !devices || !lengths || !binaries)
        return fail(errcode, CL_INVALID_VALUE);
    for (cl_uint i = 0; i < count; i++) {
        if (!device_list_has(&context->devices, devices[i]) || device_list_has(&list, devices[i]))
            return fail(errcode, CL_INVALID_DEVICE);
        device_list_add(&list, devices[i]);
    }
    cl_program program = program_new(context, &list, FORM_BINARY);
    if (!program)
        return fail(errcode, CL_OUT_OF_HOST_MEMORY);
    cl_int result = CL_SUCCESS;
    for (cl_uint i = 0; i < count; i++) {
        cl_int status = load(program, devices[i], (struct bytes){binaries[i], lengths[i]});
        result = result ? result : status;
        if (statuses)
            statuses[i] = status;
    }
    return object_hand_over(program, result, errcode);
}

/* Made once, so that the size and the bytes agree even if the app moves between the two queries. */
static cl_int make_binary(struct build *build)
{
    if (!build || build->binary.size || build->status != CL_BUILD_SUCCESS)
        return CL_SUCCESS;
    AUTO_BUFFER(native);
    __attribute__((cleanup(answers_free))) struct answers answers = {0};
    cl_int status = CL_SUCCESS;
    object_ref(build);
    /* Objects and libraries are always linked from their recipes. */
    if (build_is_executable(build)) {
        compiler_enter();
        status = ask_for(&(struct message){OP_GET_BINARY, .get_binary = {build->object.id}},
                         &(struct request){.answers = &answers, .text = &native});
        compiler_leave();
    }
    struct envelope_fields envelope = {build->binary_type, buffer_bytes(&build->recipe),
                                       answers_get(&answers, CRANE_DRIVER_IDENTITY),
                                       buffer_bytes(&native)};
    if (!status && !build->binary.size && !envelope_seal(&build->binary, &envelope))
        status = CL_OUT_OF_HOST_MEMORY;
    object_unref(build);
    return status;
}

static cl_int gather_binaries(cl_program program, struct bytes *binaries)
{
    const struct device_list *list = &program->devices;
    for (cl_uint i = 0; i < list->count; i++) {
        cl_int status = make_binary(program->builds[list->devices[i]->index]);
        if (status)
            return status;
    }
    for (cl_uint i = 0; i < list->count; i++) {
        struct build *build = program->builds[list->devices[i]->index];
        binaries[i] = build ? buffer_bytes(&build->binary) : (struct bytes){0};
    }
    return CL_SUCCESS;
}

cl_int info_binary_sizes(struct info info, cl_program program)
{
    struct bytes binaries[MAX_DEVICES] = {0};
    size_t sizes[MAX_DEVICES];
    cl_int status = info.value ? gather_binaries(program, binaries) : CL_SUCCESS;
    for (size_t i = 0; i < MAX_DEVICES; i++)
        sizes[i] = binaries[i].size;
    return status
               ? status
               : info_bytes(info, (struct bytes){sizes, program->devices.count * sizeof(size_t)});
}

/* The value is an array of the app's own buffers, which are filled. */
cl_int info_binaries(struct info info, cl_program program)
{
    struct bytes binaries[MAX_DEVICES] = {0};
    char **targets = info.value;
    size_t size = program->devices.count * sizeof(*targets);
    if (targets && info.capacity < size)
        return CL_INVALID_VALUE;
    cl_int status = targets ? gather_binaries(program, binaries) : CL_SUCCESS;
    for (cl_uint i = 0; !status && targets && i < program->devices.count; i++) {
        if (targets[i] && binaries[i].size)
            memcpy(targets[i], binaries[i].data, binaries[i].size);
    }
    if (info.size)
        *info.size = size;
    return status;
}
