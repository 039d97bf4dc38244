#include "shim/cl/context.h"

#include "shim/queue/callback.h"
#include "shim/remote/validation.h"

typedef void(CL_CALLBACK *notify_fn)(const char *, const void *, size_t, void *);

static cl_int check_properties(const cl_context_properties *properties)
{
    for (size_t i = 0; properties && properties[i]; i += 2) {
        for (size_t earlier = 0; earlier < i; earlier += 2) {
            if (properties[earlier] == properties[i])
                return CL_INVALID_PROPERTY;
        }
        if (properties[i] == CL_CONTEXT_PLATFORM) {
            if (properties[i + 1] != (cl_context_properties)&the_platform)
                return CL_INVALID_PLATFORM;
        } else if (properties[i] != CL_CONTEXT_INTEROP_USER_SYNC) {
            return CL_INVALID_PROPERTY;
        }
    }
    return CL_SUCCESS;
}

static void destroy_context(struct object *object)
{
    cl_context context = (cl_context)object;
    schedule_destructors(&context->destructors);
    buffer_free(&context->properties);
    answers_free(&context->image_formats);
}

static cl_context create_context(const cl_context_properties *properties,
                                 const struct device_list *devices, cl_int *errcode)
{
    cl_context context = object_new(KIND_CONTEXT, sizeof(*context), NULL, destroy_context);
    if (!context)
        return fail(errcode, CL_OUT_OF_HOST_MEMORY);
    context->devices = *devices;
    buffer_add(&context->properties,
               (struct bytes){properties, properties_length(properties) * sizeof(*properties)});
    uint64_t indices[MAX_DEVICES];
    for (cl_uint i = 0; i < devices->count; i++)
        indices[i] = devices->devices[i]->index;
    struct message message = {
        OP_CREATE_CONTEXT,
        .create_context = {context->object.id, {indices, devices->count * sizeof(*indices)}},
    };
    return object_hand_over(context, object_create(&context->object, &message), errcode);
}

cl_context clCreateContext(const cl_context_properties *properties, cl_uint count,
                           const cl_device_id *devices, notify_fn notify, void *user_data,
                           cl_int *errcode)
{
    API_CALL();
    struct device_list list = {0};
    cl_int status = check_properties(properties);
    if (status)
        return fail(errcode, status);
    if (!devices || !count || (user_data && !notify))
        return fail(errcode, CL_INVALID_VALUE);
    for (cl_uint i = 0; i < count; i++) {
        if (!object_is(devices[i], KIND_DEVICE))
            return fail(errcode, CL_INVALID_DEVICE);
        device_list_add(&list, devices[i]);
    }
    return create_context(properties, &list, errcode);
}

cl_context clCreateContextFromType(const cl_context_properties *properties, cl_device_type type,
                                   notify_fn notify, void *user_data, cl_int *errcode)
{
    API_CALL();
    struct device_list list = {0};
    cl_int status = app.device_count ? check_properties(properties) : CL_INVALID_PLATFORM;
    if (!status)
        status = user_data && !notify ? CL_INVALID_VALUE : devices_of_type(type, &list);
    return status ? fail(errcode, status) : create_context(properties, &list, errcode);
}

cl_int clRetainContext(cl_context context)
{
    API_CALL();
    return object_retain(context, KIND_CONTEXT);
}

cl_int clReleaseContext(cl_context context)
{
    API_CALL();
    return object_release(&call, context, KIND_CONTEXT);
}

cl_int clSetContextDestructorCallback(cl_context context,
                                      void(CL_CALLBACK *notify)(cl_context, void *),
                                      void *user_data)
{
    API_CALL();
    if (!object_is(context, KIND_CONTEXT))
        return CL_INVALID_CONTEXT;
    return add_destructor(&context->destructors, notify, context, user_data);
}

cl_int clGetContextInfo(cl_context context, cl_context_info param, size_t capacity, void *value,
                        size_t *size)
{
    API_CALL();
    struct info info = {capacity, value, size};
    if (!object_is(context, KIND_CONTEXT))
        return CL_INVALID_CONTEXT;
    switch (param) {
    case CL_CONTEXT_REFERENCE_COUNT:
        return info_references(info, &context->object);
    case CL_CONTEXT_NUM_DEVICES:
        return info_value(info, cl_uint, context->devices.count);
    case CL_CONTEXT_DEVICES:
        return info_devices(info, &context->devices);
    case CL_CONTEXT_PROPERTIES:
        return info_bytes(info, buffer_bytes(&context->properties));
    default:
        return CL_INVALID_VALUE;
    }
}
