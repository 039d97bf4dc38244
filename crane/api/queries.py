"""The platform and device queries that Crane answers, and how a pool combines each of them."""

# What an app in a pool sees.
OWN = "own"  # the first device's answer
LEAST = "least"
MOST = "most"
COMMON_BITS = "common bits"
LEAST_EACH = "least each"  # an array of size_t
COMMON_WORDS = "common words"  # a string of names with spaces between
COMMON_NAMES = "common names"  # an array of cl_name_version
COMMON_VERSIONS = "common versions"  # the same, where the versions tell the entries apart
OLDEST = "oldest"  # a string that starts with a version

# fmt: off
QUERIES: dict[str, tuple[int, str]] = {
    "PLATFORM_PROFILE": (0x0900, OWN),
    "PLATFORM_VERSION": (0x0901, OLDEST),
    "PLATFORM_NAME": (0x0902, OWN),
    "PLATFORM_VENDOR": (0x0903, OWN),
    "PLATFORM_EXTENSIONS": (0x0904, COMMON_WORDS),
    "PLATFORM_HOST_TIMER_RESOLUTION": (0x0905, OWN),
    "PLATFORM_NUMERIC_VERSION": (0x0906, LEAST),
    "PLATFORM_EXTENSIONS_WITH_VERSION": (0x0907, COMMON_NAMES),
    "DEVICE_TYPE": (0x1000, OWN),
    "DEVICE_VENDOR_ID": (0x1001, OWN),
    "DEVICE_MAX_WORK_ITEM_DIMENSIONS": (0x1003, LEAST),
    "DEVICE_MAX_WORK_GROUP_SIZE": (0x1004, LEAST),
    "DEVICE_MAX_WORK_ITEM_SIZES": (0x1005, LEAST_EACH),
    "DEVICE_PREFERRED_VECTOR_WIDTH_DOUBLE": (0x100B, LEAST),
    "DEVICE_ADDRESS_BITS": (0x100D, OWN),
    "DEVICE_MAX_READ_IMAGE_ARGS": (0x100E, LEAST),
    "DEVICE_MAX_WRITE_IMAGE_ARGS": (0x100F, LEAST),
    "DEVICE_MAX_MEM_ALLOC_SIZE": (0x1010, LEAST),
    "DEVICE_IMAGE2D_MAX_WIDTH": (0x1011, LEAST),
    "DEVICE_IMAGE2D_MAX_HEIGHT": (0x1012, LEAST),
    "DEVICE_IMAGE3D_MAX_WIDTH": (0x1013, LEAST),
    "DEVICE_IMAGE3D_MAX_HEIGHT": (0x1014, LEAST),
    "DEVICE_IMAGE3D_MAX_DEPTH": (0x1015, LEAST),
    "DEVICE_IMAGE_SUPPORT": (0x1016, LEAST),
    "DEVICE_MAX_PARAMETER_SIZE": (0x1017, LEAST),
    "DEVICE_MAX_SAMPLERS": (0x1018, LEAST),
    "DEVICE_MEM_BASE_ADDR_ALIGN": (0x1019, MOST),
    "DEVICE_MIN_DATA_TYPE_ALIGN_SIZE": (0x101A, MOST),
    "DEVICE_SINGLE_FP_CONFIG": (0x101B, COMMON_BITS),
    "DEVICE_GLOBAL_MEM_SIZE": (0x101F, LEAST),
    "DEVICE_MAX_CONSTANT_BUFFER_SIZE": (0x1020, LEAST),
    "DEVICE_MAX_CONSTANT_ARGS": (0x1021, LEAST),
    "DEVICE_LOCAL_MEM_SIZE": (0x1023, LEAST),
    "DEVICE_ENDIAN_LITTLE": (0x1026, OWN),
    "DEVICE_QUEUE_ON_HOST_PROPERTIES": (0x102A, COMMON_BITS),
    "DEVICE_NAME": (0x102B, OWN),
    "DEVICE_VENDOR": (0x102C, OWN),
    "DRIVER_VERSION": (0x102D, OWN),
    "DEVICE_VERSION": (0x102F, OLDEST),
    "DEVICE_EXTENSIONS": (0x1030, COMMON_WORDS),
    "DEVICE_DOUBLE_FP_CONFIG": (0x1032, COMMON_BITS),
    "DEVICE_HALF_FP_CONFIG": (0x1033, COMMON_BITS),
    "DEVICE_PREFERRED_VECTOR_WIDTH_HALF": (0x1034, LEAST),
    "DEVICE_NATIVE_VECTOR_WIDTH_DOUBLE": (0x103B, LEAST),
    "DEVICE_NATIVE_VECTOR_WIDTH_HALF": (0x103C, LEAST),
    "DEVICE_OPENCL_C_VERSION": (0x103D, OLDEST),
    "DEVICE_LINKER_AVAILABLE": (0x103E, LEAST),
    "DEVICE_IMAGE_MAX_BUFFER_SIZE": (0x1040, LEAST),
    "DEVICE_IMAGE_MAX_ARRAY_SIZE": (0x1041, LEAST),
    "DEVICE_PRINTF_BUFFER_SIZE": (0x1049, LEAST),
    "DEVICE_IMAGE_PITCH_ALIGNMENT": (0x104A, MOST),
    "DEVICE_IMAGE_BASE_ADDRESS_ALIGNMENT": (0x104B, MOST),
    "DEVICE_MAX_READ_WRITE_IMAGE_ARGS": (0x104C, LEAST),
    "DEVICE_MAX_GLOBAL_VARIABLE_SIZE": (0x104D, LEAST),
    "DEVICE_GLOBAL_VARIABLE_PREFERRED_TOTAL_SIZE": (0x1054, LEAST),
    "DEVICE_IL_VERSION": (0x105B, COMMON_WORDS),
    "DEVICE_MAX_NUM_SUB_GROUPS": (0x105C, LEAST),
    "DEVICE_SUB_GROUP_INDEPENDENT_FORWARD_PROGRESS": (0x105D, LEAST),
    "DEVICE_NUMERIC_VERSION": (0x105E, LEAST),
    "DEVICE_EXTENSIONS_WITH_VERSION": (0x1060, COMMON_NAMES),
    "DEVICE_ILS_WITH_VERSION": (0x1061, COMMON_VERSIONS),
    "DEVICE_ATOMIC_MEMORY_CAPABILITIES": (0x1063, COMMON_BITS),
    "DEVICE_ATOMIC_FENCE_CAPABILITIES": (0x1064, COMMON_BITS),
    "DEVICE_NON_UNIFORM_WORK_GROUP_SUPPORT": (0x1065, LEAST),
    "DEVICE_OPENCL_C_ALL_VERSIONS": (0x1066, COMMON_VERSIONS),
    "DEVICE_PREFERRED_WORK_GROUP_SIZE_MULTIPLE": (0x1067, OWN),
    "DEVICE_WORK_GROUP_COLLECTIVE_FUNCTIONS_SUPPORT": (0x1068, LEAST),
    "DEVICE_GENERIC_ADDRESS_SPACE_SUPPORT": (0x1069, LEAST),
    "DEVICE_UUID_KHR": (0x106A, OWN),
    "DEVICE_OPENCL_C_FEATURES": (0x106F, COMMON_NAMES),
    "DEVICE_WARP_SIZE_NV": (0x4003, OWN),
    "DEVICE_GLOBAL_FREE_MEMORY_AMD": (0x4039, OWN),
    "DEVICE_WAVEFRONT_WIDTH_AMD": (0x4043, OWN),
    "DEVICE_SUB_GROUP_SIZES_INTEL": (0x4108, OWN),
}
"""The queries that Python reads or that a pool narrows. Others in the ranges below are OWN."""

VENDOR_RANGES = [
    (0x4000, 0x400A),  # cl_nv_device_attribute_query
    (0x4030, 0x404C),  # cl_amd_device_attribute_query
    (0x4108, 0x4108),  # cl_intel_required_subgroup_size
    (0x4250, 0x4256),  # cl_intel_device_attribute_query
]

CAPTURED_RANGES = [
    (0x0900, 0x0907),  # the platform
    (0x1000, 0x1075),  # core, device UUIDs and integer dot products
    (0x410F, 0x410F),  # cl_khr_pci_bus_info
    (0x4231, 0x4233),  # cl_ext_float_atomics
    *VENDOR_RANGES,
]
"""Read once, when the app starts. Its device keeps these answers, other than free memory."""

ABSENT = {
    "DEVICE_SVM_CAPABILITIES": 8,
    "DEVICE_PIPE_SUPPORT": 4,
    "DEVICE_MAX_PIPE_ARGS": 4,
    "DEVICE_PIPE_MAX_ACTIVE_RESERVATIONS": 4,
    "DEVICE_PIPE_MAX_PACKET_SIZE": 4,
    "DEVICE_DEVICE_ENQUEUE_CAPABILITIES": 8,
    "DEVICE_QUEUE_ON_DEVICE_PROPERTIES": 8,
    "DEVICE_QUEUE_ON_DEVICE_PREFERRED_SIZE": 4,
    "DEVICE_QUEUE_ON_DEVICE_MAX_SIZE": 4,
    "DEVICE_MAX_ON_DEVICE_QUEUES": 4,
    "DEVICE_MAX_ON_DEVICE_EVENTS": 4,
    "DEVICE_PARTITION_MAX_SUB_DEVICES": 4,
    "DEVICE_PARTITION_PROPERTIES": 8,
    "DEVICE_PARTITION_AFFINITY_DOMAIN": 8,
    "DEVICE_PARENT_DEVICE": 8,
    "DEVICE_BUILT_IN_KERNELS": 1,
    "DEVICE_BUILT_IN_KERNELS_WITH_VERSION": 0,
}
"""Each answer is this many zero bytes. A shim that carries SVM then takes that from POINTERS."""

PASSED_EXTENSIONS = [
    "cl_khr_icd", "cl_khr_fp*", "cl_khr_*_atomics", "cl_ext_float_atomics",
    "cl_khr_byte_addressable_store", "cl_khr_3d_image_writes", "cl_khr_depth_images",
    "cl_khr_srgb_image_writes", "cl_khr_image2d_from_buffer", "cl_khr_subgroup*",
    "cl_khr_extended_bit_ops", "cl_khr_integer_dot_product", "cl_khr_expect_assume",
    "cl_khr_extended_async_copies", "cl_khr_async_work_group_copy_fence", "cl_khr_kernel_clock",
    "cl_khr_work_group_uniform_arithmetic", "cl_khr_select_fprounding_mode", "cl_khr_il_program",
    "cl_khr_spirv_[eln]*", "cl_khr_create_command_queue", "cl_khr_extended_versioning",
    "cl_khr_device_uuid", "cl_khr_pci_bus_info", "cles_khr_int64", "cl_ext_cxx_for_opencl",
    "cl_*_device_attribute_query", "cl_nv_compiler_options", "cl_nv_pragma_unroll",
    "cl_amd_fp64", "cl_amd_media_ops*", "cl_amd_popcnt", "cl_amd_printf", "cl_amd_vec3",
    "cl_intel_*subgroup*", "cl_intel_bfloat16*", "cl_intel_sigmoid", "cl_intel_vec_len_hint",
    "cl_intel_split_work_group_barrier", "cl_arm_integer_dot_product*", "cl_arm_core_id",
]
"""Extensions that only add to the kernel language, or that the shim carries. Others are hidden."""
# fmt: on

HIDDEN_FEATURES = ["__opencl_c_pipes", "__opencl_c_device_enqueue"]

# fmt: off
HIDDEN = [
    ("shared virtual memory", "clSVMAlloc", "DEVICE_SVM_CAPABILITIES", ""),
    ("fine-grain SVM", "CL_MEM_SVM_FINE_GRAIN_BUFFER", "DEVICE_SVM_CAPABILITIES", "\\2"),
    ("system SVM", "clSetKernel[AE]*", "DEVICE_SVM_CAPABILITIES", "\\4"),
    ("unified shared memory", "cl*MemAllocINTEL", "DEVICE_EXTENSIONS", "_unified_shared_memory"),
    ("pipes", "clCreatePipe", "DEVICE_MAX_PIPE_ARGS", ""),
    ("device-side queues", "clCreateCommandQueue*", "DEVICE_MAX_ON_DEVICE_QUEUES", ""),
    ("sub-devices", "clCreateSubDevices*", "DEVICE_PARTITION_PROPERTIES", ""),
    ("native kernels", "clEnqueueNativeKernel", "DEVICE_EXECUTION_CAPABILITIES", "\\2"),
    ("built-in kernels", "clCreateProgramWithBuiltInKernels", "DEVICE_BUILT_IN_KERNELS", ""),
    ("command buffers", "clCreateCommandBufferKHR", "DEVICE_EXTENSIONS", "cl_khr_command_buffer"),
    ("sharing with GL", "clCreateFromGL*", "DEVICE_EXTENSIONS", "cl_khr_gl_sharing"),
    ("sharing with EGL", "clCreateFromEGLImageKHR", "DEVICE_EXTENSIONS", "cl_khr_egl_image"),
]
"""A feature, the functions that ask for it, and the query that shows whether a driver has it: the
answer has the last field's text, or its one byte's bit. With neither, it is not all zeros."""
# fmt: on

OWN_KEYS = {
    "DRIVER_IDENTITY": 0xC000,  # names what a native binary is good for
    "KERNEL_WORK_GROUP_LIMIT": 0xC001,  # the most that any kernel is promised
    "ARGUMENT_KIND": 0xC002,
    "DEVICE_NUMBER": 0xC003,
    "COMPILER": 0xC004,  # its macros: in a pool, or once the app has left its first driver
    "VISITS": 0xC005,  # the models on which the app has run
    "LOCAL_MEMORY_LIMIT": 0xC006,  # for the shim to enforce, where the driver does not
    "PINS_MACROS": 0xC007,  # absent from a worker of the first release
    "SCANS_ON_HOST": 0xC008,  # likewise. With it come `headroom`, and a worker's `preflight`
    "COMPARES": 0xC010,  # likewise. With it come `compare`, and a scan's `ranges`
    "FREEZES": 0xC011,  # likewise. With it come `serialise`, bundles, and the app's `clear`
    "PORTABLE_WIDTH": 0xC020,  # in a pool of unlike lock-step widths, the least
    "WITHHELD_QUERIES": 0xC021,  # the codes of those that such a pool leaves unanswered
    "NARROWER_DEVICE": 0xC022,  # the model that the app is on, if it is narrower than it was shown
    "FIRST_UNCHECKED_BUILD": 0xC023,  # there, builds from this id on are the shim's to check
    # What the app's driver, or every member of its pool, really takes. Each is two words.
    "BUFFER_LIMITS": 0xC030,  # without Intel's flag, and with it: zero if the flag is refused
    "WORK_GROUP_LIMITS": 0xC031,  # without reqd_work_group_size, and with it
    "HIDDEN": 0xC040,  # the names of those features that the driver has, a line each
    # Five words: the capabilities of SVM, and of host, device and both kinds of shared USM.
    "POINTERS": 0xC041,
    "IMAGE_FORMATS": 0xC100,  # plus 8 for each kind of access, plus the image type's low bits
}
"""Answers of Crane's own. An answer's key is its query's code, plus an index times 2**32."""
