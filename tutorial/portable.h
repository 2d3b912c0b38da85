// The tutorial's kernels are OpenCL C. With this header CUDA compiles them too; it is also a small phrase book.
#ifdef __OPENCL_VERSION__

// Reads any stored type as a float. bfloat16 arrives as its bits, which are a float's upper half.
float __attribute__((overloadable)) load(__global const float *at) { return *at; }
float __attribute__((overloadable)) load(__global const ushort *at) { return as_float((uint)*at << 16); }
float __attribute__((overloadable)) load(__global const half *at) {  // vload_half is very slow on PoCL
  const uint bits = *(__global const ushort *)at, sign = bits >> 15 << 31, rest = (bits & 0x7fff) << 13;
  return as_float(sign | (rest < 0x0f800000 ? as_uint(as_float(rest) * 0x1p112f) : rest | 0x7f800000));
}

#else

#include <cuda_bf16.h>
#include <cuda_fp16.h>
template <typename Stored> __device__ float load(const Stored *at) { return float(*at); }

#define __kernel __global__
#define __global
#define __local __shared__
#define barrier(fence) __syncthreads()
#define get_local_id(axis) ((axis) ? threadIdx.y : threadIdx.x)
#define get_local_size(axis) ((axis) ? blockDim.y : blockDim.x)
#define get_group_id(axis) ((axis) ? blockIdx.y : blockIdx.x)
#define get_num_groups(axis) ((axis) ? gridDim.y : gridDim.x)
#define get_global_id(axis) (get_group_id(axis) * get_local_size(axis) + get_local_id(axis))
#define get_global_size(axis) (get_num_groups(axis) * get_local_size(axis))

#endif
