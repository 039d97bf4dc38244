/*
 * With -DUSE_DLOPEN, calls go through dlopen() and dlsym(), as in hashcat and OpenCV, where a
 * preloaded library never sees them. The list covers check.c and chain.c.
 */
#ifndef DYNAMIC_H
#define DYNAMIC_H

void *opencl_symbol(const char *name);

#define DYNAMIC(name) ((__typeof__(&name))opencl_symbol(#name))

#define clBuildProgram DYNAMIC(clBuildProgram)
#define clCreateBuffer DYNAMIC(clCreateBuffer)
#define clCreateCommandQueueWithProperties DYNAMIC(clCreateCommandQueueWithProperties)
#define clCreateContext DYNAMIC(clCreateContext)
#define clCreateImage DYNAMIC(clCreateImage)
#define clCreateKernel DYNAMIC(clCreateKernel)
#define clCreateProgramWithBinary DYNAMIC(clCreateProgramWithBinary)
#define clCreateProgramWithSource DYNAMIC(clCreateProgramWithSource)
#define clCreateSubBuffer DYNAMIC(clCreateSubBuffer)
#define clEnqueueCopyBuffer DYNAMIC(clEnqueueCopyBuffer)
#define clEnqueueNDRangeKernel DYNAMIC(clEnqueueNDRangeKernel)
#define clEnqueueReadBuffer DYNAMIC(clEnqueueReadBuffer)
#define clEnqueueReadImage DYNAMIC(clEnqueueReadImage)
#define clFinish DYNAMIC(clFinish)
#define clGetDeviceIDs DYNAMIC(clGetDeviceIDs)
#define clGetDeviceInfo DYNAMIC(clGetDeviceInfo)
#define clGetEventInfo DYNAMIC(clGetEventInfo)
#define clGetPlatformIDs DYNAMIC(clGetPlatformIDs)
#define clGetPlatformInfo DYNAMIC(clGetPlatformInfo)
#define clGetProgramBuildInfo DYNAMIC(clGetProgramBuildInfo)
#define clGetProgramInfo DYNAMIC(clGetProgramInfo)
#define clGetSupportedImageFormats DYNAMIC(clGetSupportedImageFormats)
#define clReleaseCommandQueue DYNAMIC(clReleaseCommandQueue)
#define clReleaseContext DYNAMIC(clReleaseContext)
#define clReleaseEvent DYNAMIC(clReleaseEvent)
#define clReleaseKernel DYNAMIC(clReleaseKernel)
#define clReleaseMemObject DYNAMIC(clReleaseMemObject)
#define clReleaseProgram DYNAMIC(clReleaseProgram)
#define clSetKernelArg DYNAMIC(clSetKernelArg)

#endif
