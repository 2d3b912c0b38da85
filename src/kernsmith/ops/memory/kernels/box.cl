// The mean of a SIZE x SIZE window. A thread computes a strip of ROWS x VECTOR pixels; strips are numbered along
// the rows, so a warp reads and writes whole lines.
//
//   global --a vector and its neighbours, for every row at once--> registers --sum across, slide down--> global
//
// Neighbours are other threads' pixels. Either they are loaded again, from the caches; or they are SHUFFLED from the
// lanes beside, and warps overlap by the SPARE_LANES at each end, which only load. A window's sum is never updated by
// subtraction, so a NaN or a huge pixel harms only the windows that hold it.

#define RADIUS (SIZE / 2)

INLINE Index clamped(Index i, Index count) { return min(max(i, (Index)0), count - 1); }

// How much of the window about `i` is in the image, along one axis.
INLINE int inside(PARAMETERS, Index i, Index count) { return min(i, (Index)RADIUS) + min(count - 1 - i, (Index)RADIUS) + 1; }

#if UNROLLED
enum { SPAN = ROWS + SIZE - 1, WIDTH = VECTOR + SIZE - 1 };

// The k-th neighbour's distance from a vector's start: first those on its left, then those on its right.
INLINE int beside(int k) { return k < RADIUS ? k - RADIUS : k - RADIUS + VECTOR; }

#if SHUFFLED
// The pixel at this distance from the start of the thread's own vector.
INLINE Sum shuffled(const Sum* own, int distance) {
  const int lanes = floor_divide_i32(distance, VECTOR);
  return __shfl_sync(~0u, own[distance - lanes * VECTOR], THREAD + lanes);
}
#define NEIGHBOUR(y, k) shuffled(line + RADIUS, beside(k))
#else
#define NEIGHBOUR(y, k) one_value(ARGUMENTS, &neighbours[y][k], 0)
#endif

INLINE void sum_windows(PARAMETERS, Index batch, Index top, Index left, Sum sums[ROWS][VECTOR]) {
  bool exists[SIZE];
  UNROLL for (int k = 0; k < SIZE - 1; ++k) exists[k] = k < RADIUS ? left >= -beside(k) : left < sizes.columns - beside(k);
  const a_Place start = a_sum(a_batch(ARGUMENTS, batch), a_column(ARGUMENTS, left));
  a_Raw middles[SPAN];
  one_Raw neighbours[SPAN][SIZE];
  AWAIT_INPUTS();
  UNROLL for (int y = 0; y < SPAN; ++y) {
    const a_Place place = a_sum(start, a_row(ARGUMENTS, clamped(top + y - RADIUS, sizes.rows)));
    middles[y] = a_fetch(ARGUMENTS, place);
    UNROLL for (int k = 0; k < (SHUFFLED ? 0 : SIZE - 1); ++k) {
      const one_Place middle = {{place.at[0]}};
      const one_Raw nothing = {{{0}}};
      neighbours[y][k] = nothing;
      if (exists[k]) neighbours[y][k] = one_fetch(ARGUMENTS, one_sum(middle, one_column(ARGUMENTS, beside(k))));
    }
  }

  Sum across[SPAN][VECTOR];
  UNROLL for (int y = 0; y < SPAN; ++y) {
    Sum line[WIDTH];
    UNROLL for (int x = 0; x < VECTOR; ++x) line[RADIUS + x] = a_value(ARGUMENTS, &middles[y], x);
    UNROLL for (int step = 0; step < SIZE - 1; ++step) {  // outwards, so that the last pixel can repeat
      const int k = step < RADIUS ? RADIUS - 1 - step : step, at = RADIUS + beside(k);
      const Sum found = NEIGHBOUR(y, k), missing = NEAREST ? line[k < RADIUS ? at + 1 : at - 1] : SHUFFLED ? 0 : found;
      line[at] = exists[k] ? found : missing;
    }
    const bool counts = NEAREST || (y < RADIUS ? top >= RADIUS - y : top < sizes.rows + RADIUS - y);
    UNROLL for (int x = 0; x < VECTOR; ++x) {
      Sum sum = line[x];
      UNROLL for (int k = 1; k < SIZE; ++k) sum += line[x + k];
      across[y][x] = counts ? sum : 0;
    }
  }
  UNROLL for (int y = 0; y < ROWS; ++y)
    UNROLL for (int x = 0; x < VECTOR; ++x) {
      sums[y][x] = across[y][x];
      UNROLL for (int k = 1; k < SIZE; ++k) sums[y][x] += across[y + k][x];
    }
}
#else  // a wide window, with VECTOR = 1: one row at a time, added to every window that holds it
// How often the window about `centre` holds `i`, which is in the image.
INLINE Sum weight(PARAMETERS, Index i, Index centre, Index count) {
  if (!NEAREST) return 1;
  return 1 + (i == 0 ? RADIUS - centre : 0) + (i == count - 1 ? RADIUS - (count - 1 - centre) : 0);
}

INLINE void sum_windows(PARAMETERS, Index batch, Index top, Index left, Sum sums[ROWS][VECTOR]) {
  const Index first = clamped(left - RADIUS, sizes.columns), last = clamped(left + RADIUS, sizes.columns);
  const Index bottom = clamped(top + ROWS - 1 + RADIUS, sizes.rows);
  UNROLL for (int y = 0; y < ROWS; ++y) sums[y][0] = 0;
  AWAIT_INPUTS();
  for (Index row = clamped(top - RADIUS, sizes.rows); row <= bottom; ++row) {
    const one_Place line = one_sum(one_batch(ARGUMENTS, batch), one_row(ARGUMENTS, row));
    Sum across = 0;
    for (Index column = first; column <= last; ++column) {
      const one_Raw raw = one_fetch(ARGUMENTS, one_sum(line, one_column(ARGUMENTS, column)));
      across += weight(ARGUMENTS, column, left, sizes.columns) * one_value(ARGUMENTS, &raw, 0);
    }
    UNROLL for (int y = 0; y < ROWS; ++y)
      if (row >= top + y - RADIUS && row <= top + y + RADIUS) sums[y][0] += weight(ARGUMENTS, row, top + y, sizes.rows) * across;
  }
}
#endif

KERNEL kernsmith_box(KERNEL_PARAMETERS) {
  BIND_ARGUMENTS
#if SHUFFLED
  const int lane = THREAD % 32;
  const Index wanted = ((Index)BLOCK * (THREADS / 32) + THREAD / 32) * (32 - 2 * SPARE_LANES) + lane - SPARE_LANES;
  const Index item = clamped(wanted, sizes.items);
#else
  const Index item = (Index)BLOCK * THREADS + THREAD;
  if (item >= sizes.items) return;
#endif
  const Index strip = over_vectors(ARGUMENTS, item), batch = over_strips(ARGUMENTS, strip);
  const Index top = (strip - batch * sizes.strips) * ROWS, left = (item - strip * sizes.vectors) * VECTOR;

  Sum widths[VECTOR], scales[VECTOR], means[ROWS][VECTOR];
  UNROLL for (int x = 0; x < VECTOR; ++x) {
    widths[x] = INSIDE ? inside(ARGUMENTS, left + x, sizes.columns) : SIZE;
    scales[x] = 1 / (SIZE * widths[x]);
  }
  sum_windows(ARGUMENTS, batch, top, left, means);
#if SHUFFLED
  if (lane < SPARE_LANES || lane >= 32 - SPARE_LANES || wanted != item) return;
#endif

  const d_Place start = d_sum(d_batch(ARGUMENTS, batch), d_column(ARGUMENTS, left));
  const d_Raw nothing = d_fetch(ARGUMENTS, start);
  if (top >= RADIUS && top + ROWS + RADIUS <= sizes.rows) {
    UNROLL for (int y = 0; y < ROWS; ++y) {
      UNROLL for (int x = 0; x < VECTOR; ++x) means[y][x] *= scales[x];
      d_store(ARGUMENTS, d_sum(start, d_row(ARGUMENTS, top + y)), &nothing, means[y]);
    }
    return;
  }
  UNROLL for (int y = 0; y < ROWS; ++y) {  // a strip at the top or the bottom
    if (top + y >= sizes.rows) break;
    const int height = INSIDE ? inside(ARGUMENTS, top + y, sizes.rows) : SIZE;
    UNROLL for (int x = 0; x < VECTOR; ++x) means[y][x] *= height == SIZE ? scales[x] : 1 / (height * widths[x]);
    d_store(ARGUMENTS, d_sum(start, d_row(ARGUMENTS, top + y)), &nothing, means[y]);
  }
}
