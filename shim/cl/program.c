#include "shim/cl/program.h"

#include "shim/cl/binary.h"

static void destroy_program(struct object *object)
{
    cl_program program = (cl_program)object;
    for (size_t i = 0; i < MAX_DEVICES; i++) {
        object_unref(program->builds[i]);
        object_unref(program->loaded[i]);
    }
    buffer_free(&program->text);
    buffer_free(&program->constants);
}

cl_program program_new(cl_context context, const struct device_list *devices, enum form form)
{
    cl_program program = object_new(KIND_PROGRAM, sizeof(*program), context, destroy_program);
    if (program) {
        program->context = context;
        program->devices = *devices;
        program->form = form;
    }
    return program;
}

cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char **strings,
                                     const size_t *lengths, cl_int *errcode)
{
    API_CALL();
    if (!object_is(context, KIND_CONTEXT))
        return fail(errcode, CL_INVALID_CONTEXT);
    if (!count || !strings)
        return fail(errcode, CL_INVALID_VALUE);
    cl_program program = program_new(context, &context->devices, FORM_SOURCE);
    if (!program)
        return fail(errcode, CL_OUT_OF_HOST_MEMORY);
    for (cl_uint i = 0; i < count; i++) {
        if (!strings[i])
            return object_hand_over(program, CL_INVALID_VALUE, errcode);
        size_t length =
            lengths && lengths[i] ? strnlen(strings[i], lengths[i]) : strlen(strings[i]);
        buffer_add(&program->text, (struct bytes){strings[i], length});
    }
    buffer_printf(&program->text, "%s", "");
    return object_hand_over(program, program->text.failed ? CL_OUT_OF_HOST_MEMORY : 0, errcode);
}

static bool takes_il(cl_context context)
{
    for (cl_uint i = 0; i < context->devices.count; i++) {
        uint64_t key = answer_key(CL_DEVICE_IL_VERSION, context->devices.devices[i]->index);
        if (answers_get(&app.capabilities, key).size > 1)
            return true;
    }
    return false;
}

#define SPIRV_MAGIC 0x07230203
#define SPIRV_HEADER_WORDS 5
#define SPIRV_OP_DECORATE 71
#define SPIRV_SPEC_ID 1

static uint32_t spirv_word(struct bytes il, size_t index)
{
    uint32_t word = 0;
    if (index < il.size / sizeof(word))
        memcpy(&word, (const char *)il.data + index * sizeof(word), sizeof(word));
    return word;
}

static bool has_specialization_constant(struct bytes il, cl_uint id)
{
    for (size_t at = SPIRV_HEADER_WORDS; spirv_word(il, at) >> 16; at += spirv_word(il, at) >> 16) {
        if ((spirv_word(il, at) & 0xffff) == SPIRV_OP_DECORATE &&
            spirv_word(il, at + 2) == SPIRV_SPEC_ID && spirv_word(il, at + 3) == id)
            return true;
    }
    return false;
}

cl_program clCreateProgramWithIL(cl_context context, const void *il, size_t length, cl_int *errcode)
{
    API_CALL();
    if (!object_is(context, KIND_CONTEXT))
        return fail(errcode, CL_INVALID_CONTEXT);
    if (!takes_il(context))
        return fail(errcode, CL_INVALID_OPERATION);
    if (!il || spirv_word((struct bytes){il, length}, 0) != SPIRV_MAGIC)
        return fail(errcode, CL_INVALID_VALUE);
    cl_program program = program_new(context, &context->devices, FORM_IL);
    if (!program)
        return fail(errcode, CL_OUT_OF_HOST_MEMORY);
    buffer_add(&program->text, (struct bytes){il, length});
    return object_hand_over(program, program->text.failed ? CL_OUT_OF_HOST_MEMORY : 0, errcode);
}

cl_int clSetProgramSpecializationConstant(cl_program program, cl_uint id, size_t size,
                                          const void *value)
{
    API_CALL();
    uint64_t constant[3] = {id, size};
    if (!object_is(program, KIND_PROGRAM))
        return CL_INVALID_PROGRAM;
    if (!takes_il(program->context))
        return CL_INVALID_OPERATION;
    if (program->form != FORM_IL)
        return CL_INVALID_PROGRAM;
    if (!has_specialization_constant(buffer_bytes(&program->text), id))
        return CL_INVALID_SPEC_ID;
    if (!value || !size || size > sizeof(uint64_t))
        return CL_INVALID_VALUE;
    memcpy(&constant[2], value, size);
    for (size_t i = 0; i < word_count(buffer_bytes(&program->constants)); i += 3) {
        if (word_at(buffer_bytes(&program->constants), i) == id) {
            memcpy(program->constants.data + i * sizeof(uint64_t), constant, sizeof(constant));
            return CL_SUCCESS;
        }
    }
    buffer_add(&program->constants, BYTES_OF(constant));
    return program->constants.failed ? CL_OUT_OF_HOST_MEMORY : CL_SUCCESS;
}

cl_int clRetainProgram(cl_program program)
{
    API_CALL();
    return object_retain(program, KIND_PROGRAM);
}

cl_int clReleaseProgram(cl_program program)
{
    API_CALL();
    return object_release(&call, program, KIND_PROGRAM);
}

struct build *program_executable(cl_program program)
{
    for (size_t i = 0; i < MAX_DEVICES; i++) {
        if (build_is_executable(program->builds[i]))
            return program->builds[i];
    }
    return NULL;
}

const char *build_kernel_names(const struct build *build)
{
    const char *names = answers_get(&build->answers, CL_PROGRAM_KERNEL_NAMES).data;
    return names ? names : "";
}

cl_uint count_kernel_names(const char *names)
{
    cl_uint count = 0;
    for (; *names; names++)
        count += *names != ';' && (names[1] == ';' || !names[1]);
    return count;
}

cl_int clGetProgramInfo(cl_program program, cl_program_info param, size_t capacity, void *value,
                        size_t *size)
{
    API_CALL();
    struct info info = {capacity, value, size};
    if (!object_is(program, KIND_PROGRAM))
        return CL_INVALID_PROGRAM;
    const struct build *executable = program_executable(program);
    switch (param) {
    case CL_PROGRAM_REFERENCE_COUNT:
        return info_references(info, &program->object);
    case CL_PROGRAM_CONTEXT:
        return info_value(info, cl_context, program->context);
    case CL_PROGRAM_NUM_DEVICES:
        return info_value(info, cl_uint, program->devices.count);
    case CL_PROGRAM_DEVICES:
        return info_devices(info, &program->devices);
    case CL_PROGRAM_SOURCE:
        return info_text(info, program->form == FORM_SOURCE ? program->text.data : NULL);
    case CL_PROGRAM_IL:
        return info_bytes(info, program->form == FORM_IL ? buffer_bytes(&program->text)
                                                         : (struct bytes){0});
    case CL_PROGRAM_BINARY_SIZES:
        return info_binary_sizes(info, program);
    case CL_PROGRAM_BINARIES:
        return info_binaries(info, program);
    case CL_PROGRAM_NUM_KERNELS:
        return executable
                   ? info_value(info, size_t, count_kernel_names(build_kernel_names(executable)))
                   : CL_INVALID_PROGRAM_EXECUTABLE;
    case CL_PROGRAM_KERNEL_NAMES:
        return executable ? info_text(info, build_kernel_names(executable))
                          : CL_INVALID_PROGRAM_EXECUTABLE;
    case CL_PROGRAM_SCOPE_GLOBAL_CTORS_PRESENT:
    case CL_PROGRAM_SCOPE_GLOBAL_DTORS_PRESENT:
        return executable ? info_value(info, cl_bool, CL_FALSE) : CL_INVALID_PROGRAM_EXECUTABLE;
    default:
        return CL_INVALID_VALUE;
    }
}

cl_int clGetProgramBuildInfo(cl_program program, cl_device_id device, cl_program_build_info param,
                             size_t capacity, void *value, size_t *size)
{
    API_CALL();
    static const struct build none = {.status = CL_BUILD_NONE};
    struct info info = {capacity, value, size};
    if (!object_is(program, KIND_PROGRAM))
        return CL_INVALID_PROGRAM;
    if (!device_list_has(&program->devices, device))
        return CL_INVALID_DEVICE;
    const struct build *build = program->builds[device->index];
    build = build ? build : &none;
    switch (param) {
    case CL_PROGRAM_BUILD_STATUS:
        return info_value(info, cl_build_status,
                          program->building ? CL_BUILD_IN_PROGRESS : build->status);
    case CL_PROGRAM_BUILD_OPTIONS:
        return info_text(info, build->options);
    case CL_PROGRAM_BUILD_LOG:
        return info_text(info, answers_get(&build->answers, param).data);
    case CL_PROGRAM_BINARY_TYPE:
        return info_value(info, cl_program_binary_type, build->binary_type);
    case CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE:
        return info_value(info, size_t, answers_number(&build->answers, param));
    default:
        return CL_INVALID_VALUE;
    }
}
