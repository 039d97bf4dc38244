#include "shim/cl/image.h"

#include "shim/cl/memory.h"
#include "shim/remote/connection.h"
#include "shim/remote/validation.h"

static size_t channel_count(cl_channel_order order)
{
    switch (order) {
    case CL_R:
    case CL_A:
    case CL_INTENSITY:
    case CL_LUMINANCE:
    case CL_DEPTH:
        return 1;
    case CL_RG:
    case CL_RA:
    case CL_Rx:
        return 2;
    case CL_RGB:
    case CL_RGx:
    case CL_sRGB:
        return 3;
    case CL_RGBA:
    case CL_BGRA:
    case CL_ARGB:
    case CL_ABGR:
    case CL_RGBx:
    case CL_sRGBx:
    case CL_sRGBA:
    case CL_sBGRA:
        return 4;
    default:
        return 0;
    }
}

/* Zero for a format that is none. */
static size_t pixel_size(const cl_image_format *format)
{
    cl_channel_order order = format->image_channel_order;
    size_t channels = channel_count(order);
    bool packs = order == CL_RGB || order == CL_RGBx;
    switch (format->image_channel_data_type) {
    case CL_SNORM_INT8:
    case CL_UNORM_INT8:
    case CL_SIGNED_INT8:
    case CL_UNSIGNED_INT8:
        return channels;
    case CL_SNORM_INT16:
    case CL_UNORM_INT16:
    case CL_SIGNED_INT16:
    case CL_UNSIGNED_INT16:
    case CL_HALF_FLOAT:
        return channels * 2;
    case CL_SIGNED_INT32:
    case CL_UNSIGNED_INT32:
    case CL_FLOAT:
        return channels * 4;
    case CL_UNORM_SHORT_565:
    case CL_UNORM_SHORT_555:
        return packs ? 2 : 0;
    case CL_UNORM_INT_101010:
        return packs ? 4 : 0;
    case CL_UNORM_INT_101010_2:
        return order == CL_RGBA ? 4 : 0;
    default:
        return 0;
    }
}

/* Pixels move in chunks, which must not split one. */
static bool can_move(const cl_image_format *format)
{
    return pixel_size(format) && CHUNK_SIZE % pixel_size(format) == 0;
}

static bool is_image_type(cl_mem_object_type type)
{
    return type >= CL_MEM_OBJECT_IMAGE2D && type <= CL_MEM_OBJECT_IMAGE1D_BUFFER;
}

/* Fills in the region that covers the image, and checks it against the devices' limits. */
static cl_int find_extent(cl_context context, const cl_image_desc *desc, size_t *extent)
{
    cl_uint limits[3] = {CL_DEVICE_IMAGE2D_MAX_WIDTH, CL_DEVICE_IMAGE2D_MAX_HEIGHT,
                         CL_DEVICE_IMAGE_MAX_ARRAY_SIZE};
    extent[0] = desc->image_width;
    extent[1] = extent[2] = 1;
    switch (desc->image_type) {
    case CL_MEM_OBJECT_IMAGE1D_BUFFER:
        limits[0] = CL_DEVICE_IMAGE_MAX_BUFFER_SIZE;
        break;
    case CL_MEM_OBJECT_IMAGE1D_ARRAY:
        extent[1] = desc->image_array_size;
        limits[1] = CL_DEVICE_IMAGE_MAX_ARRAY_SIZE;
        break;
    case CL_MEM_OBJECT_IMAGE2D_ARRAY:
        extent[2] = desc->image_array_size;
        /* fall through */
    case CL_MEM_OBJECT_IMAGE2D:
        extent[1] = desc->image_height;
        break;
    case CL_MEM_OBJECT_IMAGE3D:
        extent[1] = desc->image_height;
        extent[2] = desc->image_depth;
        for (cl_uint i = 0; i < 3; i++)
            limits[i] = CL_DEVICE_IMAGE3D_MAX_WIDTH + i;
        break;
    default:
        break;
    }
    for (size_t i = 0; i < 3; i++) {
        if (extent[i] > 1 && extent[i] > device_list_most(&context->devices, limits[i]))
            return CL_INVALID_IMAGE_SIZE;
    }
    return CL_SUCCESS;
}

cl_int image_host_box(cl_mem image, const void *start, const size_t *region, size_t row_pitch,
                      size_t slice_pitch, struct host_box *box)
{
    size_t row_size = region[0] * image->pixel_size;
    /* The layers of a 1D array are its y, but the slice pitch lies between them. */
    if (image->type == CL_MEM_OBJECT_IMAGE1D_ARRAY && slice_pitch)
        row_pitch = slice_pitch;
    if (image->type != CL_MEM_OBJECT_IMAGE3D && image->type != CL_MEM_OBJECT_IMAGE2D_ARRAY)
        slice_pitch = 0;
    row_pitch = row_pitch ? row_pitch : row_size;
    slice_pitch = slice_pitch ? slice_pitch : row_pitch * region[1];
    *box = (struct host_box){(char *)start, row_size, region[1], region[2], row_pitch, slice_pitch};
    return row_pitch < row_size || slice_pitch < row_pitch * region[1] ? CL_INVALID_VALUE
                                                                       : CL_SUCCESS;
}

static cl_int check_description(cl_context context, const cl_image_format *format,
                                const cl_image_desc *desc, const void *host)
{
    if (!device_list_most(&context->devices, CL_DEVICE_IMAGE_SUPPORT))
        return CL_INVALID_OPERATION;
    if (!format || !pixel_size(format))
        return CL_INVALID_IMAGE_FORMAT_DESCRIPTOR;
    if (!desc || !is_image_type(desc->image_type) || desc->num_mip_levels || desc->num_samples)
        return CL_INVALID_IMAGE_DESCRIPTOR;
    if (desc->buffer ? !object_is(desc->buffer, KIND_MEMORY) || desc->buffer->context != context
                     : !host && (desc->image_row_pitch || desc->image_slice_pitch))
        return CL_INVALID_IMAGE_DESCRIPTOR;
    return can_move(format) ? CL_SUCCESS : CL_IMAGE_FORMAT_NOT_SUPPORTED;
}

static cl_int allocate_image(cl_mem image, const cl_image_desc *desc, void *host)
{
    struct host_box contents;
    if (image_host_box(image, host, image->extent, desc->image_row_pitch, desc->image_slice_pitch,
                       &contents))
        return CL_INVALID_IMAGE_DESCRIPTOR;
    bool keeps_pitch = image->host || image->parent;
    image->pitch[0] = keeps_pitch ? contents.row_pitch : contents.row_size;
    image->pitch[1] = keeps_pitch ? contents.slice_pitch : contents.row_size * contents.rows;

    struct message message = {
        OP_CREATE_IMAGE,
        .create_image = {image->object.id, image->context->object.id, image->flags,
                         image->format.image_channel_order, image->format.image_channel_data_type,
                         image->type, .pixel_size = image->pixel_size},
    };
    memcpy(message.create_image.extent, image->extent, sizeof(image->extent));
    if (image->parent) {
        message.create_image.parent = image->parent->object.id;
        message.create_image.row_pitch = desc->image_row_pitch;
    }
    cl_int status = object_create(&image->object, &message);
    if (status)
        return status;
    return host ? memory_initialise(image, &contents) : memory_leave_undefined(image);
}

static cl_mem create_image(cl_context context, const cl_mem_properties *properties,
                           cl_mem_flags flags, const cl_image_format *format,
                           const cl_image_desc *desc, void *host, cl_int *errcode)
{
    size_t extent[3];
    if (!object_is(context, KIND_CONTEXT))
        return fail(errcode, CL_INVALID_CONTEXT);
    cl_int status = properties && *properties ? CL_INVALID_PROPERTY
                                              : check_description(context, format, desc, host);
    if (!status)
        status = check_memory_flags(&flags, host, desc->buffer);
    if (status)
        return fail(errcode, status);
    /* Drivers differ in the code that they give for this, so the driver is heard first. */
    cl_int oversize = find_extent(context, desc, extent);

    cl_mem parent = desc->buffer;
    cl_mem image =
        memory_new(context, parent, flags, extent[0] * extent[1] * extent[2] * pixel_size(format),
                   parent ? parent->host : host);
    if (!image)
        return fail(errcode, CL_OUT_OF_HOST_MEMORY);
    image->type = desc->image_type;
    image->format = *format;
    image->pixel_size = pixel_size(format);
    image->has_properties = properties;
    memcpy(image->extent, extent, sizeof(extent));
    status = allocate_image(image, desc, oversize ? NULL : host);
    return object_hand_over(image, status ? status : oversize, errcode);
}

cl_mem clCreateImage(cl_context context, cl_mem_flags flags, const cl_image_format *format,
                     const cl_image_desc *desc, void *host, cl_int *errcode)
{
    API_CALL();
    return create_image(context, NULL, flags, format, desc, host, errcode);
}

cl_mem clCreateImageWithProperties(cl_context context, const cl_mem_properties *properties,
                                   cl_mem_flags flags, const cl_image_format *format,
                                   const cl_image_desc *desc, void *host, cl_int *errcode)
{
    API_CALL();
    return create_image(context, properties, flags, format, desc, host, errcode);
}

/* OpenCL 1.1 had no descriptor, and so no such error. */
static cl_mem create_old_image(cl_context context, cl_mem_flags flags,
                               const cl_image_format *format, cl_image_desc desc, void *host,
                               cl_int *errcode)
{
    cl_int status;
    cl_mem image = create_image(context, NULL, flags, format, &desc, host, &status);
    fail(errcode, status == CL_INVALID_IMAGE_DESCRIPTOR ? CL_INVALID_IMAGE_SIZE : status);
    return image;
}

cl_mem clCreateImage2D(cl_context context, cl_mem_flags flags, const cl_image_format *format,
                       size_t width, size_t height, size_t row_pitch, void *host, cl_int *errcode)
{
    API_CALL();
    cl_image_desc desc = {CL_MEM_OBJECT_IMAGE2D, width, height, .image_row_pitch = row_pitch};
    return create_old_image(context, flags, format, desc, host, errcode);
}

cl_mem clCreateImage3D(cl_context context, cl_mem_flags flags, const cl_image_format *format,
                       size_t width, size_t height, size_t depth, size_t row_pitch,
                       size_t slice_pitch, void *host, cl_int *errcode)
{
    API_CALL();
    cl_image_desc desc = {
        CL_MEM_OBJECT_IMAGE3D,           width, height, depth, .image_row_pitch = row_pitch,
        .image_slice_pitch = slice_pitch};
    return create_old_image(context, flags, format, desc, host, errcode);
}

/* That is an error, but some drivers answer. */
static cl_int info_of_buffer(struct info info, cl_mem buffer, cl_image_info param)
{
    if (param < CL_IMAGE_FORMAT || param == CL_IMAGE_BUFFER)
        return CL_INVALID_MEM_OBJECT;
    __attribute__((cleanup(answers_free))) struct answers answers = {0};
    cl_int status =
        ask_for(&(struct message){OP_IMAGE_INFO, .image_info = {buffer->object.id, param}},
                &(struct request){.answers = &answers});
    return status ? status : info_answer(info, &answers, param);
}

cl_int clGetImageInfo(cl_mem image, cl_image_info param, size_t capacity, void *value, size_t *size)
{
    API_CALL();
    struct info info = {capacity, value, size};
    if (!object_is(image, KIND_MEMORY))
        return CL_INVALID_MEM_OBJECT;
    if (!is_image(image))
        return info_of_buffer(info, image, param);
    bool is_3d = image->type == CL_MEM_OBJECT_IMAGE3D;
    bool is_1d_array = image->type == CL_MEM_OBJECT_IMAGE1D_ARRAY;
    bool is_2d_array = image->type == CL_MEM_OBJECT_IMAGE2D_ARRAY;
    bool has_height = is_3d || is_2d_array || image->type == CL_MEM_OBJECT_IMAGE2D;
    switch (param) {
    case CL_IMAGE_FORMAT:
        return info_bytes(info, BYTES_OF(image->format));
    case CL_IMAGE_ELEMENT_SIZE:
        return info_value(info, size_t, image->pixel_size);
    case CL_IMAGE_ROW_PITCH:
        return info_value(info, size_t, image->pitch[0]);
    case CL_IMAGE_SLICE_PITCH:
        return info_value(info, size_t, image_slice_pitch(image));
    case CL_IMAGE_WIDTH:
        return info_value(info, size_t, image->extent[0]);
    case CL_IMAGE_HEIGHT:
        return info_value(info, size_t, has_height ? image->extent[1] : 0);
    case CL_IMAGE_DEPTH:
        return info_value(info, size_t, is_3d ? image->extent[2] : 0);
    case CL_IMAGE_ARRAY_SIZE:
        return info_value(info, size_t,
                          is_1d_array || is_2d_array ? image->extent[is_1d_array ? 1 : 2] : 0);
    case CL_IMAGE_BUFFER:
        return info_value(info, cl_mem, image->parent);
    case CL_IMAGE_NUM_MIP_LEVELS:
    case CL_IMAGE_NUM_SAMPLES:
        return info_value(info, cl_uint, 0);
    default:
        return CL_INVALID_VALUE;
    }
}

size_t image_slice_pitch(cl_mem image)
{
    if (image->type == CL_MEM_OBJECT_IMAGE1D_ARRAY)
        return image->pitch[0];
    bool has_slices =
        image->type == CL_MEM_OBJECT_IMAGE3D || image->type == CL_MEM_OBJECT_IMAGE2D_ARRAY;
    return has_slices ? image->pitch[1] : 0;
}

/* A pool's formats come with its limits. Otherwise the first answer is kept for good. */
static cl_int find_formats(cl_context context, cl_mem_flags flags, cl_mem_object_type type,
                           struct bytes *formats)
{
    static const cl_mem_flags accesses[] = {CL_MEM_READ_WRITE, CL_MEM_WRITE_ONLY, CL_MEM_READ_ONLY,
                                            CL_MEM_KERNEL_READ_AND_WRITE};
    size_t access = ARRAY_SIZE(accesses) - 1;
    while (access && !(flags & accesses[access]))
        access--;
    uint64_t key = CRANE_IMAGE_FORMATS + 8 * access + type % 8;
    *formats = answers_get(&app.capabilities, key);
    if (!formats->data)
        *formats = answers_get(&context->image_formats, key);
    if (formats->data)
        return CL_SUCCESS;

    AUTO_BUFFER(text);
    cl_int status =
        ask_for(&(struct message){OP_IMAGE_FORMATS,
                                  .image_formats = {context->object.id, accesses[access], type}},
                &(struct request){.text = &text});
    if (!status && !answers_put(&context->image_formats, key, buffer_bytes(&text)))
        status = CL_OUT_OF_HOST_MEMORY;
    *formats = answers_get(&context->image_formats, key);
    return status;
}

cl_int clGetSupportedImageFormats(cl_context context, cl_mem_flags flags, cl_mem_object_type type,
                                  cl_uint capacity, cl_image_format *result, cl_uint *count)
{
    API_CALL();
    struct bytes formats;
    if (!object_is(context, KIND_CONTEXT))
        return CL_INVALID_CONTEXT;
    if (!is_image_type(type) || (result && !capacity))
        return CL_INVALID_VALUE;
    cl_int status = find_formats(context, flags, type, &formats);
    if (status)
        return status;
    cl_uint found = 0;
    for (size_t i = 0; i < formats.size / sizeof(cl_image_format); i++) {
        const cl_image_format *format = (const cl_image_format *)formats.data + i;
        if (can_move(format) && found++ < capacity && result)
            result[found - 1] = *format;
    }
    if (count)
        *count = found;
    return CL_SUCCESS;
}
