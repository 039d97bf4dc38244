#include "check.h"

#include <dlfcn.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>

cl_platform_id platform;
cl_device_id device;
cl_context context;
cl_command_queue queue;
cl_program program;
cl_kernel advance;

const cl_image_format rgba8 = {CL_RGBA, CL_UNSIGNED_INT8};

void fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("FAIL ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    fflush(stdout);
    /* Exit handlers could wait for ever on commands that the failure has left blocked. */
    _exit(1);
}

void skip(const char *reason)
{
    fprintf(stderr, "SKIP %s\n", reason);
    exit(77);
}

void check_status(cl_int got, cl_int want, const char *call, const char *file, int line)
{
    if (got != want)
        fail("%s:%d: %s gave %d, not %d", file, line, call, got, want);
}

#ifdef USE_DLOPEN
void *opencl_symbol(const char *name)
{
    static void *library;
    if (!library)
        library = dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_LOCAL);
    void *symbol = library ? dlsym(library, name) : NULL;
    if (!symbol)
        fail("%s", dlerror());
    return symbol;
}
#endif

bool variant(int argc, char **argv, const char *name)
{
    if (argc > 1 && strcmp(argv[1], name) != 0)
        fail("usage: %s [%s]", argv[0], name);
    return argc > 1;
}

void wait_for_line(void)
{
    int character;
    do
        character = getchar();
    while (character != '\n' && character != EOF);
}

void stop(const char *label)
{
    const char *stops = getenv("CRANE_TEST_STOPS");
    if (!stops || strcmp(stops, "1") != 0)
        return;
    printf("stop %s\n", label);
    fflush(stdout);
    wait_for_line();
}

void wait_for_count(atomic_int *counter, int count)
{
    /* Generous, since the other thread may be moved after each of its calls. */
    for (int milliseconds = 0; *counter < count; milliseconds++) {
        if (milliseconds == 120 * 1000)
            fail("a counter stayed at %d and never reached %d", *counter, count);
        usleep(1000);
    }
}

void *allocate(size_t size)
{
    /* The chain keeps every block reachable, so a leak checker reports only Crane's leaks. */
    static struct block {
        struct block *previous;
        max_align_t bytes[];
    } *_Atomic newest;

    struct block *block = calloc(1, sizeof(*block) + size);
    CHECK(block);
    block->previous = atomic_exchange(&newest, block);
    return block->bytes;
}

uint32_t stir(uint32_t word, uint32_t salt)
{
    return (word ^ word >> 15) * 0x2c1b3c6du + salt;
}

void stir_all(uint32_t *words, size_t count, uint32_t salt)
{
    for (size_t i = 0; i < count; i++)
        words[i] = stir(words[i], salt);
}

void scribble(void *bytes, size_t size, uint32_t seed)
{
    for (size_t at = 0; at < size; at += WORD) {
        uint32_t word = stir(stir(stir(at, seed), 1), seed);
        memcpy((char *)bytes + at, &word, MIN(WORD, size - at));
    }
}

void *noise(size_t size, uint32_t seed)
{
    void *bytes = allocate(size);
    scribble(bytes, size, seed);
    return bytes;
}

void expect_bytes(const char *label, const void *got, const void *want, size_t size)
{
    const unsigned char *actual = got, *expected = want;
    uint32_t digest = 0x811c9dc5; /* FNV-1a */
    for (size_t at = 0; at < size; at++) {
        if (actual[at] != expected[at])
            fail("%s: byte %zu of %zu is %#x, not %#x", label, at, size, actual[at], expected[at]);
        digest = (digest ^ actual[at]) * 0x01000193;
    }
    printf("%s %08" PRIx32 "\n", label, digest);
}

static size_t row_start(struct layout layout, size_t y, size_t z)
{
    return layout.origin[0] + (layout.origin[1] + y) * layout.row +
           (layout.origin[2] + z) * layout.slice;
}

void copy_box(void *to, struct layout to_layout, const void *from, struct layout from_layout,
              const size_t region[3])
{
    for (size_t z = 0; z < region[2]; z++)
        for (size_t y = 0; y < region[1]; y++)
            memcpy((char *)to + row_start(to_layout, y, z),
                   (const char *)from + row_start(from_layout, y, z), region[0]);
}

void write_file(const char *path, const void *bytes, size_t size)
{
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(bytes, 1, size, file) != size || fclose(file) != 0)
        fail("cannot write %s: %s", path, strerror(errno));
}

void *read_file(const char *path, size_t *size)
{
    FILE *file = fopen(path, "rb");
    if (!file || fseek(file, 0, SEEK_END) != 0)
        fail("cannot read %s: %s", path, strerror(errno));
    *size = ftell(file);
    CHECK(fseek(file, 0, SEEK_SET) == 0);
    void *bytes = allocate(*size);
    CHECK(fread(bytes, 1, *size, file) == *size);
    fclose(file);
    return bytes;
}

char *temporary_directory(void)
{
    const char *parent = getenv("TMPDIR") ?: "/tmp";
    char *path = allocate(strlen(parent) + 32);
    sprintf(path, "%s/crane-test-XXXXXX", parent);
    CHECK(mkdtemp(path));
    return path;
}

void find_device(void)
{
    if (device)
        return;
    /* Kernels print too, and our lines must keep their place among theirs. */
    setlinebuf(stdout);

    /* For a native run on a given device. Crane puts its own choice first. */
    const char *wanted = getenv("CRANE_BENCH_PLATFORM");
    size_t index = strtoul(getenv("CRANE_BENCH_DEVICE") ?: "0", NULL, 10);
    CHECK(index < 64);

    cl_platform_id platforms[16];
    cl_uint count = 0;
    CL(clGetPlatformIDs(COUNT(platforms), platforms, &count));
    for (size_t i = 0; i < MIN(count, COUNT(platforms)); i++) {
        platform = platforms[i];
        if (wanted && !strstr(TEXT(clGetPlatformInfo, platform, CL_PLATFORM_NAME), wanted))
            continue;
        cl_device_id devices[64] = {NULL};
        clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, index + 1, devices, NULL);
        device = devices[index];
        if (device)
            return;
    }
    fail("no platform has a device");
}

void open_device(void)
{
    if (context)
        return;
    find_device();
    context = MAKE(clCreateContext, NULL, 1, &device, NULL, NULL);
    queue = make_queue(0);
}

void setup(const char *more_source)
{
    char *source;
    CHECK(asprintf(&source, "%s%s", STIR_SOURCE ADVANCE_SOURCE, more_source) > 0);
    open_device();
    program = build_source(source, "");
    free(source);
    advance = MAKE(clCreateKernel, program, "advance");
}

int teardown(void)
{
    if (advance)
        CL(clReleaseKernel(advance));
    if (program)
        CL(clReleaseProgram(program));
    if (queue)
        CL(clReleaseCommandQueue(queue));
    if (context)
        CL(clReleaseContext(context));
    puts("ok");
    return 0;
}

void require_images(void)
{
    find_device();
    if (!DEVICE_INFO(cl_bool, CL_DEVICE_IMAGE_SUPPORT))
        skip("the device has no images");
}

void require_svm(void)
{
    cl_device_svm_capabilities capabilities = 0;
    find_device();
    clGetDeviceInfo(device, CL_DEVICE_SVM_CAPABILITIES, sizeof(capabilities), &capabilities, NULL);
    if (!capabilities)
        skip("the device has no shared virtual memory");
}

cl_command_queue make_queue(cl_command_queue_properties properties)
{
    const cl_queue_properties list[] = {CL_QUEUE_PROPERTIES, properties, 0};
    return MAKE(clCreateCommandQueueWithProperties, context, device, properties ? list : NULL);
}

cl_program load_source(const char *source)
{
    return MAKE(clCreateProgramWithSource, context, 1, &source, NULL);
}

static cl_program build(cl_program loaded, const char *options)
{
    cl_int status = clBuildProgram(loaded, 0, NULL, options, NULL, NULL);
    if (status != CL_SUCCESS)
        fail("clBuildProgram gave %d:\n%s", status,
             TEXT(clGetProgramBuildInfo, loaded, device, CL_PROGRAM_BUILD_LOG));
    return loaded;
}

cl_program build_source(const char *source, const char *options)
{
    return build(load_source(source), options);
}

cl_program build_binary(const unsigned char *binary, size_t size)
{
    cl_int verdict = 1;
    cl_program loaded =
        MAKE(clCreateProgramWithBinary, context, 1, &device, &size, &binary, &verdict);
    CHECK(verdict == CL_SUCCESS);
    return build(loaded, "");
}

unsigned char *binary_of(cl_program built, size_t *size)
{
    *size = INFO(size_t, clGetProgramInfo, built, CL_PROGRAM_BINARY_SIZES);
    CHECK(*size > 0);
    /* The spare byte shows a binary that grew between the two queries. */
    unsigned char *binary = allocate(*size + 1);
    binary[*size] = 0xa5;
    CL(clGetProgramInfo(built, CL_PROGRAM_BINARIES, sizeof(binary), &binary, NULL));
    CHECK(binary[*size] == 0xa5);
    return binary;
}

void launch(cl_kernel kernel, size_t items)
{
    CL(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &items, NULL, NO_EVENTS));
}

cl_int status_of(cl_event event)
{
    return INFO(cl_int, clGetEventInfo, event, CL_EVENT_COMMAND_EXECUTION_STATUS);
}

void release_events(size_t count, const cl_event *events)
{
    for (size_t i = 0; i < count; i++)
        CL(clReleaseEvent(events[i]));
}

struct buffer make_buffer(cl_mem_flags flags, size_t words, uint32_t seed)
{
    uint32_t *model = noise(words * WORD, seed);
    cl_mem mem = MAKE(clCreateBuffer, context, flags | CL_MEM_COPY_HOST_PTR, words * WORD, model);
    return (struct buffer){mem, model, words};
}

struct buffer make_sub_buffer(struct buffer parent, cl_mem_flags flags, size_t first, size_t words)
{
    cl_buffer_region region = {first * WORD, words * WORD};
    cl_mem mem = MAKE(clCreateSubBuffer, parent.mem, flags, CL_BUFFER_CREATE_TYPE_REGION, &region);
    return (struct buffer){mem, parent.model + first, words};
}

void enqueue_step(struct buffer buffer, uint32_t salt, struct step how)
{
    cl_kernel kernel = how.kernel ?: advance;
    SET_ARG(kernel, 0, buffer.mem);
    SET_ARG(kernel, 1, salt);
    CL(clEnqueueNDRangeKernel(how.queue ?: queue, kernel, 1, NULL, &buffer.words, NULL,
                              how.after ? 1 : 0, how.after ? &how.after : NULL, how.event));
    stir_all(buffer.model, buffer.words, salt);
}

void copy_buffer(struct buffer to, struct buffer from)
{
    size_t size = MIN(to.words, from.words) * WORD;
    CL(clEnqueueCopyBuffer(queue, from.mem, to.mem, 0, 0, size, NO_EVENTS));
    memcpy(to.model, from.model, size);
}

static void *read_buffer(struct buffer buffer)
{
    void *bytes = calloc(buffer.words, WORD);
    CHECK(bytes);
    CL(clEnqueueReadBuffer(queue, buffer.mem, CL_TRUE, 0, buffer.words * WORD, bytes, NO_EVENTS));
    return bytes;
}

bool matches_model(struct buffer buffer)
{
    void *bytes = read_buffer(buffer);
    bool same = memcmp(bytes, buffer.model, buffer.words * WORD) == 0;
    free(bytes);
    return same;
}

void verify(const char *label, struct buffer buffer)
{
    void *bytes = read_buffer(buffer);
    expect_bytes(label, bytes, buffer.model, buffer.words * WORD);
    free(bytes);
}

void verify_and_release(const char *label, struct buffer buffer)
{
    verify(label, buffer);
    CL(clReleaseMemObject(buffer.mem));
}

bool has_format(cl_image_format format)
{
    cl_image_format formats[512];
    cl_uint count = 0;
    CL(clGetSupportedImageFormats(context, CL_MEM_READ_ONLY, CL_MEM_OBJECT_IMAGE2D, COUNT(formats),
                                  formats, &count));
    for (size_t i = 0; i < MIN(count, COUNT(formats)); i++)
        if (memcmp(&formats[i], &format, sizeof(format)) == 0)
            return true;
    return false;
}

struct image make_image(cl_image_desc description, uint32_t seed)
{
    struct image image = {.region = {description.image_width, description.image_height ?: 1,
                                     description.image_depth ?: 1}};
    if (description.image_array_size)
        image.region[description.image_height ? 2 : 1] = description.image_array_size;
    image.pixels = image.region[0] * image.region[1] * image.region[2];
    image.model = noise(image.pixels * WORD, seed);
    image.mem = MAKE(clCreateImage, context, CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR, &rgba8,
                     &description, image.model);
    return image;
}

struct image make_image_2d(size_t width, size_t height, uint32_t seed)
{
    cl_image_desc description = {CL_MEM_OBJECT_IMAGE2D, .image_width = width,
                                 .image_height = height};
    return make_image(description, seed);
}

struct layout image_layout(struct image image, const size_t origin[3])
{
    size_t row = image.region[0] * WORD;
    return (struct layout){{origin[0] * WORD, origin[1], origin[2]}, row, row * image.region[1]};
}

void verify_and_release_image(const char *label, struct image image)
{
    void *pixels = allocate(image.pixels * WORD);
    CL(clEnqueueReadImage(queue, image.mem, CL_TRUE, XYZ(0, 0, 0), image.region, 0, 0, pixels,
                          NO_EVENTS));
    expect_bytes(label, pixels, image.model, image.pixels * WORD);
    CL(clReleaseMemObject(image.mem));
}
