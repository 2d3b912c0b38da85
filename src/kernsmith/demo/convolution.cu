// out[y][x] = sum over (i, j) of in[y + i][x + j] * taps[i][j]; `in` has a border of FILTER - 1.
//
//   in --(whole block, coalesced)--> shared tile with its halo --(a row at a time)--> registers
//
// A thread owns TILE_X x TILE_Y neighbouring outputs. It walks down the tile's rows, reads each row's
// TILE_X + FILTER - 1 values once, and adds them to every output row that they touch. A larger tile
// means fewer shared loads for each multiply-add, and more registers.
//
//   BLOCK_X, BLOCK_Y  threads in a block
//   TILE_X, TILE_Y    outputs of a thread
//   SHARED            0 reads `in` directly, through L1
//   PAD               floats added to a shared row, which moves the next row to other banks
//   UNROLL            1 unrolls the walk down the rows, so that every tap is an immediate operand

constexpr int HALO = FILTER - 1;
constexpr int SPAN_X = BLOCK_X * TILE_X, SPAN_Y = BLOCK_Y * TILE_Y;
constexpr int ROWS = TILE_Y + HALO, ROWS_UNROLLED = UNROLL ? ROWS : 1;

__constant__ float taps[FILTER * FILTER];

extern "C" __global__ void __launch_bounds__(BLOCK_X * BLOCK_Y)
convolution(float *__restrict__ out, const float *__restrict__ in, int width, int height) {
  const int pitch = width + HALO;
  const int left = blockIdx.x * SPAN_X, top = blockIdx.y * SPAN_Y;
  const int x0 = threadIdx.x * TILE_X, y0 = threadIdx.y * TILE_Y;
  // Clamped: past the image's edge the value is never used, and only must be readable.
  const auto pixel = [&](int y, int x) {
    return in[(size_t)min(top + y, height + HALO - 1) * pitch + min(left + x, pitch - 1)];
  };

#if SHARED
  __shared__ __align__(16) float tile[SPAN_Y + HALO][SPAN_X + HALO + PAD];
  for (int y = threadIdx.y; y < SPAN_Y + HALO; y += BLOCK_Y)
    for (int x = threadIdx.x; x < SPAN_X + HALO; x += BLOCK_X) tile[y][x] = pixel(y, x);
  __syncthreads();
#endif

  float sums[TILE_Y][TILE_X] = {};
#pragma unroll ROWS_UNROLLED
  for (int row = 0; row < ROWS; ++row) {
    float values[TILE_X + HALO];
#pragma unroll
    for (int x = 0; x < TILE_X + HALO; ++x) {
#if SHARED
      values[x] = tile[y0 + row][x0 + x];
#else
      values[x] = pixel(y0 + row, x0 + x);
#endif
    }
#pragma unroll
    for (int y = 0; y < TILE_Y; ++y) {
      const int i = row - y;
      if (i < 0 || i >= FILTER) continue;
#pragma unroll
      for (int j = 0; j < FILTER; ++j)
#pragma unroll
        for (int x = 0; x < TILE_X; ++x) sums[y][x] += values[x + j] * taps[i * FILTER + j];
    }
  }

#pragma unroll
  for (int y = 0; y < TILE_Y; ++y)
#pragma unroll
    for (int x = 0; x < TILE_X; ++x)
      if (top + y0 + y < height && left + x0 + x < width)
        out[(size_t)(top + y0 + y) * width + left + x0 + x] = sums[y][x];
}
