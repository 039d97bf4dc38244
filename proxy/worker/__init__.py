"""The process that holds one app's OpenCL state."""
