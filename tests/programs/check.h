/*
 * Helpers for the self-checking programs, each of which builds one kind of OpenCL state.
 *
 * A program exits with 0 and the same output on every driver, with 77 if the device lacks a
 * feature, or with 1 after naming the check that failed.
 *
 * Most are run with a move after every call, so the helpers make as few calls as they can.
 */
#ifndef CHECK_H
#define CHECK_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_0_APIS
#define CL_USE_DEPRECATED_OPENCL_1_1_APIS
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#define CL_USE_DEPRECATED_OPENCL_2_2_APIS
#include <CL/cl.h>

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef USE_DLOPEN
#include "dynamic.h"
#endif

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define WORD sizeof(uint32_t)
#define MIB ((size_t)1 << 20)
#define TEXT_SIZE ((size_t)1 << 16)
#define XYZ(x, y, z) ((const size_t[3]){x, y, z})
#define NO_EVENTS 0, NULL, NULL /* the end of an enqueue: no wait list, and no event wanted */

/* Verdicts */

_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
_Noreturn void skip(const char *reason);
void check_status(cl_int got, cl_int want, const char *call, const char *file, int line);

#define CHECK(condition) ((condition) ? (void)0 : fail("%s:%d: %s", __FILE__, __LINE__, #condition))
#define RETURNS(want, call) check_status(call, want, #call, __FILE__, __LINE__)
#define CL(call) check_status(call, CL_SUCCESS, #call, __FILE__, __LINE__)

/* For functions whose last parameter is errcode_ret: MAKE gives the result, STATUS_OF the code. */
#define MAKE(function, ...)                                                                        \
    ({                                                                                             \
        cl_int status_ = 1;                                                                        \
        __auto_type made_ = function(__VA_ARGS__, &status_);                                       \
        check_status(status_, CL_SUCCESS, #function, __FILE__, __LINE__);                          \
        made_;                                                                                     \
    })
#define STATUS_OF(function, ...)                                                                   \
    ({                                                                                             \
        cl_int status_ = 1;                                                                        \
        function(__VA_ARGS__, &status_);                                                           \
        status_;                                                                                   \
    })

/* The answer to a query of fixed size, and to one whose answer is a string. */
#define INFO(type, function, ...)                                                                  \
    ({                                                                                             \
        type answer_;                                                                              \
        size_t size_ = 0;                                                                          \
        CL(function(__VA_ARGS__, sizeof(answer_), &answer_, &size_));                              \
        CHECK(size_ == sizeof(answer_));                                                           \
        answer_;                                                                                   \
    })
#define TEXT(function, ...)                                                                        \
    ({                                                                                             \
        char *text_ = allocate(TEXT_SIZE);                                                         \
        CL(function(__VA_ARGS__, TEXT_SIZE, text_, NULL));                                         \
        text_;                                                                                     \
    })
#define DEVICE_INFO(type, name) INFO(type, clGetDeviceInfo, device, name)
#define SET_ARG(kernel, index, value) CL(clSetKernelArg(kernel, index, sizeof(value), &(value)))

/* Whether the command line asks for a variant: a check that some driver is known to fail. */
bool variant(int argc, char **argv, const char *name);

/* With CRANE_TEST_STOPS=1, prints "stop LABEL" and waits for a line while the runner moves us. */
void stop(const char *label);
void wait_for_line(void);

/* Waits, without any OpenCL call, for other threads to bring a counter up to `count`. */
void wait_for_count(atomic_int *counter, int count);

/* Host data */

/* Zeroed memory that lasts as long as the process. */
void *allocate(size_t size);
void scribble(void *bytes, size_t size, uint32_t seed);
void *noise(size_t size, uint32_t seed);

/* Fails at the first byte that differs, and otherwise prints a digest. */
void expect_bytes(const char *label, const void *got, const void *want, size_t size);

/* Where a box of bytes lies in linear memory, in the terms of the rectangular transfers. */
struct layout {
    size_t origin[3];
    size_t row, slice;
};
void copy_box(void *to, struct layout to_layout, const void *from, struct layout from_layout,
              const size_t region[3]);

void write_file(const char *path, const void *bytes, size_t size);
void *read_file(const char *path, size_t *size);
char *temporary_directory(void);

/*
 * The arithmetic. stir() is one-to-one and does not commute, so a launch that is lost, repeated or
 * out of order, like a damaged byte, shows in the result however many launches follow it.
 */
uint32_t stir(uint32_t word, uint32_t salt);
void stir_all(uint32_t *words, size_t count, uint32_t salt);

#define STIR_SOURCE                                                                                \
    "uint stir(uint word, uint salt) { return (word ^ word >> 15) * 0x2c1b3c6du + salt; }\n"
#define ADVANCE_SOURCE                                                                             \
    "kernel void advance(global uint *data, uint salt) {\n"                                        \
    "    data[get_global_id(0)] = stir(data[get_global_id(0)], salt);\n"                           \
    "}\n"
#define PIXEL_SOURCE                                                                               \
    "uint pack(uint4 pixel) { return as_uint(convert_uchar4(pixel)); }\n"                          \
    "uint4 unpack(uint word) { return convert_uint4(as_uchar4(word)); }\n"

/* The objects that nearly every program needs */

extern cl_platform_id platform;
extern cl_device_id device;
extern cl_context context;
extern cl_command_queue queue;
extern cl_program program;
extern cl_kernel advance;

/* Each of these three includes the one before, unless that has been called already. */
void find_device(void);
void open_device(void);
/* Builds `program` from stir(), advance() and `more_source`. */
void setup(const char *more_source);
/* Releases those of the objects above that are not NULL, and gives the exit status. */
int teardown(void);

void require_images(void);
void require_svm(void);
cl_command_queue make_queue(cl_command_queue_properties properties);
cl_program load_source(const char *source);
cl_program build_source(const char *source, const char *options);
cl_program build_binary(const unsigned char *binary, size_t size);
unsigned char *binary_of(cl_program built, size_t *size);
void launch(cl_kernel kernel, size_t items);
cl_int status_of(cl_event event);
void release_events(size_t count, const cl_event *events);

/* Buffers, each with a model of what it will hold once everything enqueued has run */

struct buffer {
    cl_mem mem;
    uint32_t *model;
    size_t words;
};

/* A multiple of every device's sub-buffer alignment, in words. */
#define PAGE ((size_t)1024)

struct buffer make_buffer(cl_mem_flags flags, size_t words, uint32_t seed);
struct buffer make_sub_buffer(struct buffer parent, cl_mem_flags flags, size_t first, size_t words);

/* Launches advance(), or a kernel that does the same, and updates the model. */
struct step {
    cl_command_queue queue; /* the default queue if NULL */
    cl_kernel kernel;       /* advance if NULL */
    cl_event after;
    cl_event *event;
};
void enqueue_step(struct buffer buffer, uint32_t salt, struct step how);
#define STEP(buffer, salt, ...) enqueue_step(buffer, salt, (struct step){__VA_ARGS__})

/* Copies as much as fits in the smaller buffer. */
void copy_buffer(struct buffer to, struct buffer from);
/* Compares in silence, for contents that depend on the device or on timing. */
bool matches_model(struct buffer buffer);
void verify(const char *label, struct buffer buffer);
void verify_and_release(const char *label, struct buffer buffer);

/* Images with one word in each pixel, modelled as packed rows */

struct image {
    cl_mem mem;
    uint32_t *model;
    size_t region[3];
    size_t pixels;
};

extern const cl_image_format rgba8;

/* Whether kernels can read 2D images of this format. */
bool has_format(cl_image_format format);
struct image make_image(cl_image_desc description, uint32_t seed);
struct image make_image_2d(size_t width, size_t height, uint32_t seed);
struct layout image_layout(struct image image, const size_t origin[3]);
void verify_and_release_image(const char *label, struct image image);

#endif
