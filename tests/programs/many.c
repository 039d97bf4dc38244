/*
 * Holds thousands of small buffers and some small images, of odd sizes, and two programs. It prints
 * "ready", and for each line on stdin it checks them all, changes them, and prints "sound".
 */
#include "check.h"

static struct buffer buffers[2500];
static struct image images[40];

static void check_and_change(uint32_t salt)
{
    for (size_t i = 0; i < COUNT(buffers); i++) {
        CHECK(matches_model(buffers[i]));
        CL(clEnqueueFillBuffer(queue, buffers[i].mem, &salt, WORD, 0, WORD, NO_EVENTS));
        buffers[i].model[0] = salt;
    }
    CL(clFinish(queue));
}

int main(void)
{
    require_images();
    setup("");
    cl_program second = build_source(STIR_SOURCE ADVANCE_SOURCE, "-DSECOND");
    for (size_t i = 0; i < COUNT(buffers); i++) {
        buffers[i] = make_buffer(0, 1 + i * 37 % 1500, i);
        if (i < COUNT(images))
            images[i] = make_image_2d(1 + i * 3, 2 + i % 7, i);
    }
    puts("ready");
    for (uint32_t salt = 1; getchar() != EOF; salt++) {
        check_and_change(salt);
        puts("sound");
    }
    for (size_t i = 0; i < COUNT(buffers); i++)
        CL(clReleaseMemObject(buffers[i].mem));
    for (size_t i = 0; i < COUNT(images); i++)
        verify_and_release_image("image", images[i]);
    CL(clReleaseProgram(second));
    return teardown();
}
