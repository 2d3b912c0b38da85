// out[y][x] = sum over (i, j) of in[y + i][x + j] * taps[i][j]; `in` has a border of FILTER - 1.
//
//   in --(whole work-group)--> local tile with its halo --(TILE_X wide loads)--> vector sums
//
// A work-item owns TILE_Y vectors of TILE_X neighbouring outputs, which suits a CPU's SIMD lanes as
// well as a GPU's registers. The parameters are those of convolution.cu; here UNROLL unrolls a row of taps.

#define HALO (FILTER - 1)
#define SPAN_X (BLOCK_X * TILE_X)
#define SPAN_Y (BLOCK_Y * TILE_Y)
#define PITCH (SPAN_X + HALO + PAD)

#define JOIN(a, b) a##b
#define WIDE(name, lanes) JOIN(name, lanes)
#if TILE_X == 1
typedef float lanes;
#define load(address) (*(address))
#define store(value, address) (*(address) = (value))
#else
typedef WIDE(float, TILE_X) lanes;
#define load(address) WIDE(vload, TILE_X)(0, address)
#define store(value, address) WIDE(vstore, TILE_X)(value, 0, address)
#endif

// The width and height are multiples of every SPAN_X and SPAN_Y.
__kernel void convolution(__global float *restrict out, __global const float *restrict in, int width,
                          int height, __constant float *taps) {
  const int pitch = width + HALO;
  const int left = get_group_id(0) * SPAN_X, top = get_group_id(1) * SPAN_Y;
  const int x0 = get_local_id(0) * TILE_X, y0 = get_local_id(1) * TILE_Y;
  in += (size_t)top * pitch + left;

#if SHARED
  __local float tile[(SPAN_Y + HALO) * PITCH];
  for (int y = get_local_id(1); y < SPAN_Y + HALO; y += BLOCK_Y)
    for (int x = get_local_id(0); x < SPAN_X + HALO; x += BLOCK_X) tile[y * PITCH + x] = in[y * pitch + x];
  barrier(CLK_LOCAL_MEM_FENCE);
#define pixels(y, x) load(tile + (y) * PITCH + (x))
#else
#define pixels(y, x) load(in + (y) * pitch + (x))
#endif

  lanes sums[TILE_Y];
  for (int y = 0; y < TILE_Y; ++y) sums[y] = 0.0f;
  for (int i = 0; i < FILTER; ++i) {
#if UNROLL
#pragma unroll
#else
#pragma unroll 1
#endif
    for (int j = 0; j < FILTER; ++j) {
#pragma unroll
      for (int y = 0; y < TILE_Y; ++y) sums[y] += pixels(y0 + y + i, x0 + j) * taps[i * FILTER + j];
    }
  }
  for (int y = 0; y < TILE_Y; ++y) store(sums[y], out + (size_t)(top + y0 + y) * width + left + x0);
}
