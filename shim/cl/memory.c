#include "shim/cl/memory.h"

#include "shim/cl/allocation.h"
#include "shim/cl/mapping.h"
#include "shim/queue/callback.h"
#include "shim/queue/command.h"
#include "shim/queue/segment.h"
#include "shim/remote/connection.h"
#include "shim/remote/validation.h"

/*
 * An allocation of this size may well fail, so it always waits for the driver's validation. So does
 * its first use, since a driver may put off allocating until then.
 */
#define LARGE_ALLOCATION ((size_t)16 << 20)

static bool several(cl_mem_flags flags)
{
    return flags & (flags - 1);
}

static cl_int inherit_flags(cl_mem_flags *flags, cl_mem_flags parent)
{
    cl_mem_flags kernel = *flags & KERNEL_ACCESS_FLAGS, host = *flags & HOST_ACCESS_FLAGS;
    cl_mem_flags parent_kernel = parent & (CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY);
    cl_mem_flags parent_host = parent & HOST_ACCESS_FLAGS;
    if (*flags & HOST_POINTER_FLAGS || (kernel && parent_kernel && kernel != parent_kernel) ||
        (host && parent_host && host != parent_host && host != CL_MEM_HOST_NO_ACCESS))
        return CL_INVALID_VALUE;
    *flags |= (parent & HOST_POINTER_FLAGS) | (kernel ? 0 : parent & KERNEL_ACCESS_FLAGS) |
              (host ? 0 : parent_host);
    return CL_SUCCESS;
}

cl_int check_memory_flags(cl_mem_flags *flags, const void *host, cl_mem parent)
{
    const cl_mem_flags known = KERNEL_ACCESS_FLAGS | HOST_ACCESS_FLAGS | HOST_POINTER_FLAGS;
    if (*flags & ~known || several(*flags & KERNEL_ACCESS_FLAGS) ||
        several(*flags & HOST_ACCESS_FLAGS) ||
        (*flags & CL_MEM_USE_HOST_PTR && several(*flags & HOST_POINTER_FLAGS)))
        return CL_INVALID_VALUE;
    if (parent)
        return host ? CL_INVALID_HOST_PTR : inherit_flags(flags, parent->flags);
    if (!host != !(*flags & (CL_MEM_USE_HOST_PTR | CL_MEM_COPY_HOST_PTR)))
        return CL_INVALID_HOST_PTR;
    if (!*flags)
        *flags = CL_MEM_READ_WRITE;
    return CL_SUCCESS;
}

static void destroy_memory(struct object *object)
{
    cl_mem memory = (cl_mem)object;
    /*
     * A destructor callback lets the app free its host memory, which commands may still use. Nor
     * does a driver keep SVM for the kernels that use it.
     */
    if ((memory->destructors.first || memory->allocation) && !memory->outlasted) {
        memory->outlasted = true;
        list_for_each (struct _cl_command_queue, queue, &app.queues) {
            bool is_done = memory->allocation ? queue_is_idle(queue) : queue_seems_idle(queue);
            if (queue->context == memory->context && !is_done)
                queue_outlast(queue, object);
        }
        if (object->references)
            return;
    }
    schedule_destructors(&memory->destructors);
    free_mappings(memory);
    if (memory->allocation)
        allocation_destroy(memory->allocation);
    if (!memory->parent)
        app.device_bytes -= memory->size;
}

cl_mem memory_new(cl_context context, cl_mem parent, cl_mem_flags flags, size_t size, void *host)
{
    cl_mem memory =
        object_new(KIND_MEMORY, sizeof(*memory), parent ? (void *)parent : context, destroy_memory);
    if (!memory)
        return NULL;
    memory->context = context;
    memory->parent = parent;
    memory->type = CL_MEM_OBJECT_BUFFER;
    memory->flags = flags;
    memory->size = memory->extent[0] = memory->pitch[0] = memory->pitch[1] = size;
    memory->pixel_size = memory->extent[1] = memory->extent[2] = 1;
    memory->host = flags & CL_MEM_USE_HOST_PTR ? host : NULL;
    memory->root = parent ? parent->root : memory;
    memory->untried = !parent && size >= LARGE_ALLOCATION;
    if (!parent)
        app.device_bytes += size;
    return memory;
}

cl_int memory_initialise(cl_mem memory, const struct host_box *contents)
{
    struct message message = {OP_WRITE, .write = {.memory = memory->object.id, .eager = app.eager}};
    memcpy(message.write.region, memory->extent, sizeof(memory->extent));
    return initialise_in_segments(&message, *contents);
}

cl_int memory_leave_undefined(cl_mem memory)
{
    return app.journal && !memory->parent
               ? stream(&(struct message){OP_CLEAR, .clear = {memory->object.id, 0, memory->size}})
               : CL_SUCCESS;
}

/* The executor enforces this too, but a streamed call would hear of that late. */
bool is_over_memory_limit(void)
{
    struct connection *connection = app.connection;
    if (!connection->memory_limit || app.device_bytes <= connection->memory_limit)
        return false;
    if (!connection->limit_reported)
        complain("this app asks for more than the %zu bytes that its host allows. Raise that with "
                 "`crane serve --max-app-memory`, or move the app.",
                 (size_t)connection->memory_limit);
    connection->limit_reported = true;
    return true;
}

static struct bytes buffer_limits(cl_device_id device)
{
    return answers_get(&app.capabilities, answer_key(CRANE_BUFFER_LIMITS, device->index));
}

/*
 * The driver decides, since some grant more than they report. Where it is not the app's own, or
 * has a pool to stay within, the shim knows what would have been granted.
 */
static cl_int check_buffer_limits(cl_context context, cl_mem_flags flags, size_t size)
{
    uint64_t most = 0;
    for (cl_uint i = 0; i < context->devices.count; i++) {
        struct bytes limits = buffer_limits(context->devices.devices[i]);
        if (word_count(limits) < 2)
            return CL_SUCCESS;
        uint64_t limit = word_at(limits, (flags & UNRESTRICTED_SIZE_FLAG) != 0);
        most = MAX(most, limit);
    }
    return !most ? CL_INVALID_VALUE : size > most ? CL_INVALID_BUFFER_SIZE : CL_SUCCESS;
}

static cl_int allocate_buffer(cl_mem buffer, void *host)
{
    const struct device_list *devices = &buffer->context->devices;
    bool oversize = buffer->size > device_list_most(devices, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
    if (is_over_memory_limit())
        return oversize ? CL_INVALID_BUFFER_SIZE : CL_MEM_OBJECT_ALLOCATION_FAILURE;
    struct message record = {
        OP_CREATE_BUFFER,
        .create_buffer = {buffer->object.id, buffer->context->object.id, buffer->flags,
                          buffer->size, .accepted = true},
    };
    if (buffer->flags & UNRESTRICTED_SIZE_FLAG)
        record.create_buffer.origin = answers_get(&app.capabilities, CRANE_DRIVER_IDENTITY);
    struct message message = record;
    message.create_buffer.accepted = buffer_limits(devices->devices[0]).size != 0;
    if (connection_passes_pointers(app.connection) && (app.shares_host_memory || !buffer->host))
        message.create_buffer.host = host;
    else if (host && buffer->size <= PIECE_SIZE)
        message.create_buffer.initial = (struct bytes){host, buffer->size};

    uint64_t signature = hash_mix(OP_CREATE_BUFFER, buffer->flags);
    cl_int status =
        stream_or_ask(&message, buffer->size < LARGE_ALLOCATION && !oversize ? signature : 0);
    if (!status)
        status = object_record(&buffer->object, &record);
    if (status || message.create_buffer.host || message.create_buffer.initial.size)
        return status;
    if (!host)
        return memory_leave_undefined(buffer);
    struct host_box contents = host_range(host, buffer->size);
    return memory_initialise(buffer, &contents);
}

cl_mem own_buffer_new(cl_context context, size_t size, cl_int *status)
{
    cl_mem buffer = memory_new(context, NULL, CL_MEM_READ_WRITE, size, NULL);
    *status = buffer ? allocate_buffer(buffer, NULL) : CL_OUT_OF_HOST_MEMORY;
    if (*status)
        object_unref(buffer);
    return *status ? NULL : buffer;
}

/* To the executor it is a sub-buffer of the root, even if the app has made it of another view. */
static cl_mem create_view(cl_mem parent, cl_mem_flags flags, size_t origin, size_t size,
                          cl_int *errcode)
{
    cl_mem buffer = memory_new(parent->context, parent, flags, size,
                               parent->host ? parent->host + origin : NULL);
    if (!buffer)
        return fail(errcode, CL_OUT_OF_HOST_MEMORY);
    size_t offset = buffer->offset = parent->offset + origin;
    struct message message = {
        OP_CREATE_SUB_BUFFER,
        .create_sub_buffer = {buffer->object.id, parent->root->object.id, offset, size},
    };
    /* The driver judges the alignment. After a move it may not be the one that the app knows. */
    cl_int status = stream_or_ask(&message, hash_mix(OP_CREATE_SUB_BUFFER, offset & -offset));
    return object_hand_over(buffer, status ? status : object_record(&buffer->object, &message),
                            errcode);
}

/* The app never sees an allocation as a memory object. */
static cl_mem visible_parent(cl_mem memory)
{
    return memory->parent && !memory->parent->allocation ? memory->parent : NULL;
}

static cl_mem create_buffer(cl_context context, const cl_mem_properties *properties,
                            cl_mem_flags flags, size_t size, void *host, cl_int *errcode)
{
    if (!object_is(context, KIND_CONTEXT))
        return fail(errcode, CL_INVALID_CONTEXT);
    if (properties && *properties)
        return fail(errcode, CL_INVALID_PROPERTY);
    cl_mem_flags vendor_flags = flags & UNRESTRICTED_SIZE_FLAG;
    flags ^= vendor_flags;
    cl_int status = check_memory_flags(&flags, host, NULL);
    flags |= vendor_flags;
    if (!status)
        status = size ? check_buffer_limits(context, flags, size) : CL_INVALID_BUFFER_SIZE;
    if (status)
        return fail(errcode, status);
    size_t origin;
    cl_mem svm = flags & CL_MEM_USE_HOST_PTR ? allocation_find(context, host, &origin) : NULL;
    if (svm)
        return size <= svm->size - origin ? create_view(svm, flags, origin, size, errcode)
                                          : fail(errcode, CL_INVALID_BUFFER_SIZE);
    cl_mem buffer = memory_new(context, NULL, flags, size, host);
    if (!buffer)
        return fail(errcode, CL_OUT_OF_HOST_MEMORY);
    buffer->has_properties = properties;
    return object_hand_over(buffer, allocate_buffer(buffer, host), errcode);
}

cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void *host,
                      cl_int *errcode)
{
    API_CALL();
    return create_buffer(context, NULL, flags, size, host, errcode);
}

cl_mem clCreateBufferWithProperties(cl_context context, const cl_mem_properties *properties,
                                    cl_mem_flags flags, size_t size, void *host, cl_int *errcode)
{
    API_CALL();
    return create_buffer(context, properties, flags, size, host, errcode);
}

static bool is_aligned(cl_context context, size_t offset)
{
    for (cl_uint i = 0; i < context->devices.count; i++) {
        size_t bits = device_number(context->devices.devices[i], CL_DEVICE_MEM_BASE_ADDR_ALIGN);
        if (bits < 8 || offset % (bits / 8) == 0)
            return true;
    }
    return false;
}

static cl_int check_sub_buffer(cl_mem parent, const cl_buffer_region *region)
{
    if (!region->size)
        return CL_INVALID_BUFFER_SIZE;
    if (region->origin > parent->size || region->size > parent->size - region->origin)
        return CL_INVALID_VALUE;
    return app.pooled && !is_aligned(parent->context, region->origin)
               ? CL_MISALIGNED_SUB_BUFFER_OFFSET
               : CL_SUCCESS;
}

cl_mem clCreateSubBuffer(cl_mem parent, cl_mem_flags flags, cl_buffer_create_type type,
                         const void *info, cl_int *errcode)
{
    API_CALL();
    const cl_buffer_region *region = info;
    if (!object_is(parent, KIND_MEMORY) || is_image(parent) || visible_parent(parent))
        return fail(errcode, CL_INVALID_MEM_OBJECT);
    if (type != CL_BUFFER_CREATE_TYPE_REGION || !region)
        return fail(errcode, CL_INVALID_VALUE);
    cl_int status = check_memory_flags(&flags, NULL, parent);
    if (!status)
        status = check_sub_buffer(parent, region);
    return status ? fail(errcode, status)
                  : create_view(parent, flags, region->origin, region->size, errcode);
}

cl_int clRetainMemObject(cl_mem memory)
{
    API_CALL();
    return object_retain(memory, KIND_MEMORY);
}

cl_int clReleaseMemObject(cl_mem memory)
{
    API_CALL();
    return object_release(&call, memory, KIND_MEMORY);
}

cl_int clSetMemObjectDestructorCallback(cl_mem memory, void(CL_CALLBACK *notify)(cl_mem, void *),
                                        void *user_data)
{
    API_CALL();
    if (!object_is(memory, KIND_MEMORY))
        return CL_INVALID_MEM_OBJECT;
    return add_destructor(&memory->destructors, notify, memory, user_data);
}

cl_int clGetMemObjectInfo(cl_mem memory, cl_mem_info param, size_t capacity, void *value,
                          size_t *size)
{
    API_CALL();
    struct info info = {capacity, value, size};
    if (!object_is(memory, KIND_MEMORY))
        return CL_INVALID_MEM_OBJECT;
    switch (param) {
    case CL_MEM_TYPE:
        return info_value(info, cl_mem_object_type, memory->type);
    case CL_MEM_FLAGS:
        return info_value(info, cl_mem_flags, memory->flags);
    case CL_MEM_SIZE:
        return info_value(info, size_t, memory->size);
    case CL_MEM_HOST_PTR:
        return info_value(info, void *, memory->host);
    case CL_MEM_MAP_COUNT:
        return info_value(info, cl_uint, mapping_count(memory));
    case CL_MEM_REFERENCE_COUNT:
        return info_references(info, &memory->object);
    case CL_MEM_CONTEXT:
        return info_value(info, cl_context, memory->context);
    case CL_MEM_ASSOCIATED_MEMOBJECT:
        return info_value(info, cl_mem, visible_parent(memory));
    case CL_MEM_OFFSET:
        return info_value(info, size_t,
                          visible_parent(memory) && !is_image(memory)
                              ? memory->offset - memory->parent->offset
                              : 0);
    case CL_MEM_USES_SVM_POINTER:
        return info_value(info, cl_bool, memory->root->allocation != NULL);
    case CL_MEM_PROPERTIES:
        return memory->has_properties ? info_value(info, cl_mem_properties, 0)
                                      : info_bytes(info, (struct bytes){0});
    default:
        return CL_INVALID_VALUE;
    }
}

cl_int check_operand(struct command *command, cl_mem memory, bool image)
{
    if (!object_is(memory, KIND_MEMORY) || is_image(memory) != image)
        return CL_INVALID_MEM_OBJECT;
    command->tries_memory |= memory->root->untried;
    return memory->context == command->queue->context ? CL_SUCCESS : CL_INVALID_CONTEXT;
}

bool box_fits(cl_mem memory, const size_t *origin, const size_t *region)
{
    for (size_t i = 0; i < 3; i++) {
        if (!origin || !region || origin[i] > memory->extent[i] ||
            region[i] > memory->extent[i] - origin[i])
            return false;
    }
    return true;
}

cl_int check_rect(struct rect *rect)
{
    const size_t *origin = rect->origin, *region = rect->region;
    if (!origin || !region || !region[0] || !region[1] || !region[2])
        return CL_INVALID_VALUE;
    unsigned __int128 row = rect->pitch[0] ? rect->pitch[0] : region[0];
    unsigned __int128 slice = rect->pitch[1] ? rect->pitch[1] : row * region[1];
    if (row < region[0] || slice < row * region[1] || slice > INT64_MAX)
        return CL_INVALID_VALUE;
    unsigned __int128 start = origin[2] * slice + origin[1] * row + origin[0];
    unsigned __int128 span = (region[2] - 1) * slice + (region[1] - 1) * row + region[0];
    if (start > INT64_MAX || span > INT64_MAX)
        return CL_INVALID_VALUE;
    *rect = (struct rect){origin, region, {row, slice}, start, start + span};
    return CL_SUCCESS;
}
