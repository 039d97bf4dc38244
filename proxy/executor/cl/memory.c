#include "proxy/executor/cl/memory.h"

#include "proxy/executor/cl/svm.h"
#include "proxy/executor/cl/vendor.h"
#include "proxy/executor/core/client.h"
#include "proxy/executor/core/object.h"

/* An extent is the region that covers the image, so an array's layers are its last dimension. */
static cl_image_desc describe_image(const struct memory *image, cl_mem parent)
{
    cl_image_desc desc = {
        .image_type = image->type,
        .image_width = image->extent[0],
        .image_height = image->extent[1],
        .image_depth = 1,
        .image_array_size = 1,
        .image_row_pitch = image->row_pitch,
        .buffer = parent,
    };
    if (image->type == CL_MEM_OBJECT_IMAGE1D_ARRAY) {
        desc.image_array_size = image->extent[1];
        desc.image_height = 1;
    } else if (image->type == CL_MEM_OBJECT_IMAGE2D_ARRAY) {
        desc.image_array_size = image->extent[2];
    } else {
        desc.image_depth = image->extent[2];
    }
    return desc;
}

cl_int memory_create_handle(struct memory *memory, cl_mem_flags host_flags, void *host)
{
    cl_context context = memory->context->handle;
    cl_mem parent =
        memory->root == memory ? NULL : ((struct memory *)memory->object.parent)->handle;
    cl_int status;
    if (memory->size <= CHUNK_SIZE)
        memory->serial = ++memory->context->last_serial;
    if (memory->type != CL_MEM_OBJECT_BUFFER) {
        cl_image_desc desc = describe_image(memory, parent);
        memory->handle =
            CL(clCreateImage, context, memory->flags, &memory->format, &desc, NULL, &status);
    } else if (parent) {
        memory->handle = CL(clCreateSubBuffer, parent, memory->flags, CL_BUFFER_CREATE_TYPE_REGION,
                            &(cl_buffer_region){memory->offset, memory->size}, &status);
    } else if (memory->svm) {
        host = svm_acquire(memory->svm);
        if (!host)
            return memory->context->takes_any_address ? CL_INVALID_HOST_PTR
                                                      : CL_MEM_OBJECT_ALLOCATION_FAILURE;
        memory->handle = CL(clCreateBuffer, context, memory->flags | CL_MEM_USE_HOST_PTR,
                            memory->size, host, &status);
    } else {
        memory->handle =
            CL(clCreateBuffer, context, memory->flags | host_flags, memory->size, host, &status);
    }
    return status;
}

void memory_release_handle(struct memory *memory)
{
    if (memory->handle)
        CL(clReleaseMemObject, memory->handle);
    memory->handle = NULL;
}

static void destroy_memory(struct executor *executor, struct object *object)
{
    struct memory *memory = (struct memory *)object;
    list_remove(&executor->memories, &memory->node);
    if (memory->root == memory)
        executor->device_bytes -= memory->size;
    if (memory->guard)
        CL(clReleaseEvent, memory->guard);
    memory_release_handle(memory);
    if (memory->svm)
        svm_detach(memory);
}

static struct memory *new_memory(struct executor *executor, struct context *context,
                                 struct memory *parent, size_t size)
{
    if (!parent &&
        size > memory_room(executor) - MIN(executor->device_bytes, memory_room(executor)))
        return NULL;
    struct memory *memory =
        object_new(KIND_MEMORY, sizeof(*memory), parent ? (void *)parent : context, destroy_memory);
    if (!memory)
        return NULL;
    list_append(&executor->memories, &memory->node);
    memory->context = context;
    memory->root = parent ? parent->root : memory;
    memory->type = CL_MEM_OBJECT_BUFFER;
    memory->flags = CL_MEM_READ_WRITE;
    memory->size = memory->extent[0] = size;
    memory->pixel_size = memory->extent[1] = memory->extent[2] = 1;
    if (!parent)
        executor->device_bytes += size;
    return memory;
}

/* If the message was streamed, the app has a handle whatever the status, and may go on to use it.
 */
static struct job *reply_made(struct client *client, const struct message *message, uint64_t id,
                              cl_int status)
{
    if (status && !message->tag)
        map_put(&client->executor->failures, id, client->executor);
    return reply(client, message, status);
}

/*
 * A driver may cache CL_MEM_USE_HOST_PTR memory, and write it back whenever it is not mapped. It
 * never sees the app's mappings, so a device with memory of its own gets a copy instead.
 */
static cl_mem_flags host_pointer_flags(const struct context *context, cl_mem_flags flags)
{
    if (flags & CL_MEM_USE_HOST_PTR && !context->shares_host_memory)
        return CL_MEM_COPY_HOST_PTR;
    return flags & HOST_POINTER_FLAGS;
}

struct job *run_create_buffer(struct client *client, const struct message *message)
{
    struct executor *executor = client->executor;
    const struct create_buffer_fields *fields = &message->create_buffer;
    struct context *context = object_find(executor, fields->context, KIND_CONTEXT);
    if (!context)
        return reply_made(client, message, fields->id, CL_INVALID_CONTEXT);
    if (fields->initial.size && fields->initial.size != fields->size)
        return reply_made(client, message, fields->id, CL_INVALID_VALUE);
    struct memory *memory = new_memory(executor, context, NULL, fields->size);
    if (!memory)
        return reply_made(client, message, fields->id, CL_MEM_OBJECT_ALLOCATION_FAILURE);

    struct provenance from = {fields->accepted, fields->origin};
    memory->flags |= (fields->flags & CL_MEM_ALLOC_HOST_PTR) |
                     vendor_flags(fields->flags, context->device, from);
    void *host = fields->initial.size ? (void *)fields->initial.data : fields->host;
    cl_mem_flags host_flags = fields->initial.size ? CL_MEM_COPY_HOST_PTR
                              : host               ? host_pointer_flags(context, fields->flags)
                                                   : 0;
    cl_int status = fields->address ? svm_attach(executor, memory, fields) : CL_SUCCESS;
    if (!status)
        status = memory_create_handle(memory, host_flags, host);
    /* The flag only lifts a limit, so a driver that grants the size without it has no need of it.
     */
    if (status == CL_INVALID_VALUE && from.accepted && memory->flags & UNRESTRICTED_SIZE_FLAG) {
        memory->flags &= ~UNRESTRICTED_SIZE_FLAG;
        status = memory_create_handle(memory, host_flags, host);
    }
    if (!status)
        svm_inspect_for_app(client, WHOSE_APP, fields->initial);
    return reply_made(client, message, fields->id,
                      object_add(executor, memory, fields->id, status));
}

struct job *run_create_sub_buffer(struct client *client, const struct message *message)
{
    struct executor *executor = client->executor;
    const struct create_sub_buffer_fields *fields = &message->create_sub_buffer;
    struct memory *parent = object_find(executor, fields->parent, KIND_MEMORY);
    if (!parent)
        return reply_made(client, message, fields->id, CL_INVALID_MEM_OBJECT);
    struct memory *memory = new_memory(executor, parent->context, parent, fields->size);
    if (!memory)
        return reply_made(client, message, fields->id, CL_OUT_OF_HOST_MEMORY);
    memory->offset = fields->offset;
    cl_int status = memory_create_handle(memory, 0, NULL);
    return reply_made(client, message, fields->id,
                      object_add(executor, memory, fields->id, status));
}

struct job *run_create_image(struct client *client, const struct message *message)
{
    struct executor *executor = client->executor;
    const struct create_image_fields *fields = &message->create_image;
    struct context *context = object_find(executor, fields->context, KIND_CONTEXT);
    struct memory *parent = object_find(executor, fields->parent, KIND_MEMORY);
    if (!context || (fields->parent && !parent) || fields->type == CL_MEM_OBJECT_BUFFER)
        return reply_made(client, message, fields->id,
                          context ? CL_INVALID_IMAGE_DESCRIPTOR : CL_INVALID_CONTEXT);
    size_t size = fields->extent[0] * fields->extent[1] * fields->extent[2] * fields->pixel_size;
    struct memory *memory = new_memory(executor, context, parent, size);
    if (!memory)
        return reply_made(client, message, fields->id, CL_MEM_OBJECT_ALLOCATION_FAILURE);
    memory->type = (cl_mem_object_type)fields->type;
    memory->flags = fields->flags & KERNEL_ACCESS_FLAGS;
    memory->format =
        (cl_image_format){(cl_channel_order)fields->order, (cl_channel_type)fields->data_type};
    memory->row_pitch = fields->row_pitch;
    memcpy(memory->extent, fields->extent, sizeof(memory->extent));

    cl_int status = memory_create_handle(memory, 0, NULL);
    /* Transfers size their staging by this, so the driver must agree with it. */
    if (!status)
        status = CL_GET(clGetImageInfo, memory->handle, CL_IMAGE_ELEMENT_SIZE, memory->pixel_size);
    if (!status && memory->pixel_size != fields->pixel_size)
        status = CL_IMAGE_FORMAT_NOT_SUPPORTED;
    return reply_made(client, message, fields->id,
                      object_add(executor, memory, fields->id, status));
}

struct job *run_image_formats(struct client *client, const struct message *message)
{
    const struct image_formats_fields *fields = &message->image_formats;
    struct context *context = object_find(client->executor, fields->context, KIND_CONTEXT);
    if (!context)
        return reply(client, message, CL_INVALID_CONTEXT);
    cl_image_format formats[512];
    cl_uint count = 0;
    cl_int status = CL(clGetSupportedImageFormats, context->handle, fields->flags,
                       (cl_mem_object_type)fields->type, ARRAY_SIZE(formats), formats, &count);
    struct bytes list = {formats, status ? 0 : MIN(count, ARRAY_SIZE(formats)) * sizeof(*formats)};
    send_reply(client, message->tag, (struct reply_fields){status, .text = list});
    return NULL;
}
