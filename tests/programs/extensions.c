/* Before OpenCL 2.1, IL and sub-groups are extensions, each with a function of its own. */
#include "check.h"

/* clang-format off */
static const uint32_t module[] = {
    0x07230203, 0x00010000, 0, 5, 0, /* SPIR-V 1.0, with ids below 5 */
    2 << 16 | 17, 4,                 /* OpCapability Addresses */
    2 << 16 | 17, 6,                 /* OpCapability Kernel */
    3 << 16 | 14, 2, 2,              /* OpMemoryModel Physical64 OpenCL */
    4 << 16 | 15, 6, 3, 'k',         /* OpEntryPoint Kernel %3 "k" */
    2 << 16 | 19, 1,                 /* %1 = OpTypeVoid */
    3 << 16 | 33, 2, 1,              /* %2 = OpTypeFunction %1 */
    5 << 16 | 54, 1, 3, 0, 2,        /* %3 = OpFunction %1 None %2 */
    2 << 16 | 248, 4,                /* %4 = OpLabel */
    1 << 16 | 253,                   /* OpReturn */
    1 << 16 | 56,                    /* OpFunctionEnd */
};
/* clang-format on */

int main(void)
{
    open_device();
    __typeof__(clCreateProgramWithIL) *create =
        clGetExtensionFunctionAddressForPlatform(platform, "clCreateProgramWithILKHR");
    __typeof__(clGetKernelSubGroupInfo) *query =
        clGetExtensionFunctionAddressForPlatform(platform, "clGetKernelSubGroupInfoKHR");
    if (!create || !query)
        skip("the platform lacks IL or sub-groups");
    program = MAKE(create, context, module, sizeof(module));
    CL(clBuildProgram(program, 0, NULL, "", NULL, NULL));
    cl_kernel kernel = MAKE(clCreateKernel, program, "k");

    const size_t local = 16;
    size_t count = 0;
    CL(query(kernel, device, CL_KERNEL_SUB_GROUP_COUNT_FOR_NDRANGE, sizeof(local), &local,
             sizeof(count), &count, NULL));
    printf("%zu sub-groups\n", count);
    CL(clReleaseKernel(kernel));
    return teardown();
}
