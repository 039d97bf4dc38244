/* What the app writes to a mapping of its own memory is still there after a move. */
#include "check.h"

int main(void)
{
    setup("");
    uint32_t *host = noise(PAGE * WORD, 1);
    struct buffer data = {MAKE(clCreateBuffer, context, CL_MEM_USE_HOST_PTR, PAGE * WORD, host),
                          noise(PAGE * WORD, 1), PAGE};
    STEP(data, 2);
    uint32_t *mapped = MAKE(clEnqueueMapBuffer, queue, data.mem, CL_TRUE,
                            CL_MAP_READ | CL_MAP_WRITE, 0, PAGE * WORD, NO_EVENTS);
    stir_all(mapped, PAGE, 3);
    stir_all(data.model, PAGE, 3);
    stop("mapped");

    CL(clEnqueueUnmapMemObject(queue, data.mem, mapped, NO_EVENTS));
    verify_and_release("data", data);
    return teardown();
}
