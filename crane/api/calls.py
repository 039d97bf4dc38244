"""Every OpenCL entry point that the shim exports.

A carried call is written by hand in shim/. An absent one belongs to a feature that Crane reports
as missing, and is generated from its line here. The compiler checks both against CL/cl.h.
"""

CARRIED = """
    clGetPlatformIDs clGetPlatformInfo clGetDeviceIDs clGetDeviceInfo clRetainDevice
    clReleaseDevice clGetDeviceAndHostTimer clGetHostTimer clGetExtensionFunctionAddress
    clGetExtensionFunctionAddressForPlatform clUnloadCompiler clUnloadPlatformCompiler

    clCreateContext clCreateContextFromType clRetainContext clReleaseContext clGetContextInfo
    clSetContextDestructorCallback

    clCreateCommandQueue clCreateCommandQueueWithProperties clRetainCommandQueue
    clReleaseCommandQueue clGetCommandQueueInfo clFlush clFinish

    clCreateBuffer clCreateBufferWithProperties clCreateSubBuffer clRetainMemObject
    clReleaseMemObject clGetMemObjectInfo clSetMemObjectDestructorCallback

    clCreateImage clCreateImage2D clCreateImage3D clCreateImageWithProperties clGetImageInfo
    clGetSupportedImageFormats

    clCreateSampler clCreateSamplerWithProperties clRetainSampler clReleaseSampler clGetSamplerInfo

    clCreateProgramWithSource clCreateProgramWithIL clCreateProgramWithBinary clRetainProgram
    clReleaseProgram clBuildProgram clCompileProgram clLinkProgram clGetProgramInfo
    clGetProgramBuildInfo clSetProgramSpecializationConstant

    clCreateKernel clCreateKernelsInProgram clCloneKernel clRetainKernel clReleaseKernel
    clSetKernelArg clGetKernelInfo clGetKernelArgInfo clGetKernelWorkGroupInfo
    clGetKernelSubGroupInfo clGetKernelSubGroupInfoKHR clEnqueueNDRangeKernel clEnqueueTask

    clEnqueueReadBuffer clEnqueueWriteBuffer clEnqueueReadBufferRect clEnqueueWriteBufferRect
    clEnqueueReadImage clEnqueueWriteImage clEnqueueMapBuffer clEnqueueMapImage
    clEnqueueUnmapMemObject clEnqueueCopyBuffer clEnqueueCopyBufferRect clEnqueueCopyImage
    clEnqueueCopyImageToBuffer clEnqueueCopyBufferToImage clEnqueueFillBuffer clEnqueueFillImage
    clEnqueueMigrateMemObjects

    clSVMAlloc clSVMFree clEnqueueSVMFree clEnqueueSVMMemcpy clEnqueueSVMMemFill clEnqueueSVMMap
    clEnqueueSVMUnmap clEnqueueSVMMigrateMem clSetKernelArgSVMPointer clSetKernelExecInfo

    clCreateUserEvent clSetUserEventStatus clRetainEvent clReleaseEvent clWaitForEvents
    clGetEventInfo clGetEventProfilingInfo clSetEventCallback clEnqueueMarker clEnqueueBarrier
    clEnqueueWaitForEvents clEnqueueMarkerWithWaitList clEnqueueBarrierWithWaitList
""".split()  # noqa: SIM905 (a list literal would lose the grouping)

NOT_DISPATCHED = ["clIcdGetPlatformIDsKHR"]


class Absent:
    """A call that fails with `error`, after its first argument has been checked as a handle."""

    def __init__(
        self, name: str, parameters: str, returns: str = "cl_int", error: str = "INVALID_OPERATION"
    ) -> None:
        self.name = name
        self.parameters = parameters.split(", ")
        self.returns = returns
        self.error = f"CL_{error}"


_EVENTS = "cl_uint, const cl_event *, cl_event *"
_INFO = "size_t, void *, size_t *"
_SHARE = f"cl_command_queue, cl_uint, const cl_mem *, {_EVENTS}"
_TEXTURE = "cl_context, cl_mem_flags, cl_GLenum, cl_GLint, cl_GLuint, cl_int *"
_GL_OBJECT = "cl_context, cl_mem_flags, cl_GLuint, cl_int *"

# fmt: off
ABSENT = {
    "pipes": [
        Absent("clCreatePipe", "cl_context, cl_mem_flags, cl_uint, cl_uint, "
               "const cl_pipe_properties *, cl_int *", "cl_mem"),
        Absent("clGetPipeInfo", f"cl_mem, cl_pipe_info, {_INFO}", error="INVALID_MEM_OBJECT"),
    ],
    "device-side queues": [
        Absent("clSetDefaultDeviceCommandQueue", "cl_context, cl_device_id, cl_command_queue"),
    ],
    "sub-devices": [
        Absent("clCreateSubDevices", "cl_device_id, const cl_device_partition_property *, "
               "cl_uint, cl_device_id *, cl_uint *", error="INVALID_VALUE"),
        Absent("clCreateSubDevicesEXT", "cl_device_id, const cl_device_partition_property_ext *, "
               "cl_uint, cl_device_id *, cl_uint *", error="INVALID_VALUE"),
        Absent("clRetainDeviceEXT", "cl_device_id"),
        Absent("clReleaseDeviceEXT", "cl_device_id"),
    ],
    "native and built-in kernels": [
        Absent("clEnqueueNativeKernel", "cl_command_queue, native_kernel, void *, size_t, "
               f"cl_uint, const cl_mem *, const void **, {_EVENTS}"),
        Absent("clCreateProgramWithBuiltInKernels", "cl_context, cl_uint, const cl_device_id *, "
               "const char *, cl_int *", "cl_program", "INVALID_VALUE"),
    ],
    "program constructors and destructors": [
        Absent("clSetProgramReleaseCallback", "cl_program, program_callback, void *"),
    ],
    "changing a queue's properties, which OpenCL 1.1 withdrew": [
        Absent("clSetCommandQueueProperty", "cl_command_queue, cl_command_queue_properties, "
               "cl_bool, cl_command_queue_properties *"),
    ],
    "GL and EGL sharing": [
        Absent("clCreateFromGLBuffer", _GL_OBJECT, "cl_mem", "INVALID_CONTEXT"),
        Absent("clCreateFromGLRenderbuffer", _GL_OBJECT, "cl_mem", "INVALID_CONTEXT"),
        Absent("clCreateFromGLTexture", _TEXTURE, "cl_mem", "INVALID_CONTEXT"),
        Absent("clCreateFromGLTexture2D", _TEXTURE, "cl_mem", "INVALID_CONTEXT"),
        Absent("clCreateFromGLTexture3D", _TEXTURE, "cl_mem", "INVALID_CONTEXT"),
        Absent("clCreateEventFromGLsyncKHR", "cl_context, cl_GLsync, cl_int *", "cl_event",
               "INVALID_CONTEXT"),
        Absent("clGetGLObjectInfo", "cl_mem, cl_gl_object_type *, cl_GLuint *",
               error="INVALID_GL_OBJECT"),
        Absent("clGetGLTextureInfo", f"cl_mem, cl_gl_texture_info, {_INFO}",
               error="INVALID_GL_OBJECT"),
        Absent("clGetGLContextInfoKHR",
               f"const cl_context_properties *, cl_gl_context_info, {_INFO}"),
        Absent("clEnqueueAcquireGLObjects", _SHARE, error="INVALID_CONTEXT"),
        Absent("clEnqueueReleaseGLObjects", _SHARE, error="INVALID_CONTEXT"),
        Absent("clCreateFromEGLImageKHR", "cl_context, CLeglDisplayKHR, CLeglImageKHR, "
               "cl_mem_flags, const cl_egl_image_properties_khr *, cl_int *", "cl_mem"),
        Absent("clCreateEventFromEGLSyncKHR",
               "cl_context, CLeglSyncKHR, CLeglDisplayKHR, cl_int *", "cl_event"),
        Absent("clEnqueueAcquireEGLObjectsKHR", _SHARE),
        Absent("clEnqueueReleaseEGLObjectsKHR", _SHARE),
    ],
}
# fmt: on

WINDOWS_ONLY = """
    clGetDeviceIDsFromD3D10KHR clCreateFromD3D10BufferKHR clCreateFromD3D10Texture2DKHR
    clCreateFromD3D10Texture3DKHR clEnqueueAcquireD3D10ObjectsKHR clEnqueueReleaseD3D10ObjectsKHR
    clGetDeviceIDsFromD3D11KHR clCreateFromD3D11BufferKHR clCreateFromD3D11Texture2DKHR
    clCreateFromD3D11Texture3DKHR clEnqueueAcquireD3D11ObjectsKHR clEnqueueReleaseD3D11ObjectsKHR
    clGetDeviceIDsFromDX9MediaAdapterKHR clCreateFromDX9MediaSurfaceKHR
    clEnqueueAcquireDX9MediaSurfacesKHR clEnqueueReleaseDX9MediaSurfacesKHR
""".split()  # noqa: SIM905
"""Dispatch slots with no prototype on Linux. Loaders jump through a slot unchecked."""

DISPATCHED = CARRIED + [call.name for calls in ABSENT.values() for call in calls]
