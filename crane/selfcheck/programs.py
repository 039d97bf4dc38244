"""The programs that setup.py builds for the self-test. Each checks its own results."""

# A run that is short of time takes them in this order, so the most telling come first.
FINITE = """
    sub_buffers buffers images mappings user_events host_ptr kernel_args large_transfers printf
    binary_cache callbacks out_of_order link threads svm usm variables profiling rect nonblocking
    samplers image_copies image_mappings image_formats image_over_buffer flags launches markers
    failed_events old_events destructors lifetimes rebuild build_log includes kernel_clones
    arg_info queries deprecated fork exit_handlers processes spirv wait_for_events
""".split()  # noqa: SIM905

LIVE = "live"
"""It computes until it is told to end, and writes its memory in the way that its argument names."""

LIVE_MODES = """
    const_pointer one_bit image sub_buffer mapping queued threads deep_queue churn long_kernel
    new_program
""".split()  # noqa: SIM905
