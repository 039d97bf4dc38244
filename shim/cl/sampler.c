#include "shim/cl/context.h"
#include "shim/remote/validation.h"

struct _cl_sampler {
    struct object object;
    cl_bool normalized;
    cl_addressing_mode addressing;
    cl_filter_mode filter;
    size_t property_count;
    cl_sampler_properties properties[7];
};

static cl_sampler create_sampler(cl_context context, struct _cl_sampler settings, cl_int *errcode)
{
    if (!object_is(context, KIND_CONTEXT))
        return fail(errcode, CL_INVALID_CONTEXT);
    cl_sampler sampler = object_new(KIND_SAMPLER, sizeof(*sampler), context, NULL);
    if (!sampler)
        return fail(errcode, CL_OUT_OF_HOST_MEMORY);
    settings.object = sampler->object;
    *sampler = settings;
    struct message message = {
        OP_CREATE_SAMPLER,
        .create_sampler = {sampler->object.id, context->object.id, settings.normalized,
                           settings.addressing, settings.filter},
    };
    return object_hand_over(sampler, object_create(&sampler->object, &message), errcode);
}

cl_sampler clCreateSampler(cl_context context, cl_bool normalized, cl_addressing_mode addressing,
                           cl_filter_mode filter, cl_int *errcode)
{
    API_CALL();
    struct _cl_sampler settings = {.normalized = normalized, addressing, filter};
    return create_sampler(context, settings, errcode);
}

cl_sampler clCreateSamplerWithProperties(cl_context context,
                                         const cl_sampler_properties *properties, cl_int *errcode)
{
    API_CALL();
    struct _cl_sampler settings = {
        .normalized = CL_TRUE, CL_ADDRESS_CLAMP, CL_FILTER_NEAREST, properties_length(properties)};
    cl_uint *values[] = {&settings.normalized, &settings.addressing, &settings.filter};
    for (size_t i = 0; properties && properties[i]; i += 2) {
        size_t index = properties[i] - CL_SAMPLER_NORMALIZED_COORDS;
        if (index >= ARRAY_SIZE(values) || !values[index])
            return fail(errcode,
                        object_is(context, KIND_CONTEXT) ? CL_INVALID_VALUE : CL_INVALID_CONTEXT);
        *values[index] = (cl_uint)properties[i + 1];
        values[index] = NULL;
        memcpy(&settings.properties[i], &properties[i], 2 * sizeof(*properties));
    }
    return create_sampler(context, settings, errcode);
}

cl_int clRetainSampler(cl_sampler sampler)
{
    API_CALL();
    return object_retain(sampler, KIND_SAMPLER);
}

cl_int clReleaseSampler(cl_sampler sampler)
{
    API_CALL();
    return object_release(&call, sampler, KIND_SAMPLER);
}

cl_int clGetSamplerInfo(cl_sampler sampler, cl_sampler_info param, size_t capacity, void *value,
                        size_t *size)
{
    API_CALL();
    struct info info = {capacity, value, size};
    if (!object_is(sampler, KIND_SAMPLER))
        return CL_INVALID_SAMPLER;
    switch (param) {
    case CL_SAMPLER_REFERENCE_COUNT:
        return info_references(info, &sampler->object);
    case CL_SAMPLER_CONTEXT:
        return info_value(info, void *, sampler->object.parent);
    case CL_SAMPLER_NORMALIZED_COORDS:
        return info_value(info, cl_bool, sampler->normalized);
    case CL_SAMPLER_ADDRESSING_MODE:
        return info_value(info, cl_addressing_mode, sampler->addressing);
    case CL_SAMPLER_FILTER_MODE:
        return info_value(info, cl_filter_mode, sampler->filter);
    case CL_SAMPLER_PROPERTIES:
        return info_bytes(
            info, (struct bytes){sampler->properties, sampler->property_count * sizeof(cl_ulong)});
    default:
        return CL_INVALID_VALUE;
    }
}
