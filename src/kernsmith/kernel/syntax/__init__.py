"""Just enough C, C++, CUDA and OpenCL to read a kernel's signature. What it cannot be sure of is unknown."""
