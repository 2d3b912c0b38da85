// The register-tiled main loop, for any semiring, on CUDA and OpenCL.
//
//   global --fetch--> registers --transform, stash--> shared [k][m], [k][n] --read--> PART_M x PART_N sums a thread
//
// With two stages, the next tile is on its way while this one is multiplied, and a tile costs one barrier.
// A partial tile is summed over the k that exist, so no padding ever meets the semiring.

#include "scheduler.cl"
#define S(name) a_##name
#include "fma_side.cl"
#undef S
#define S(name) b_##name
#include "fma_side.cl"
#undef S
#include "part.cl"

INLINE void multiply(Sum sums[a_PART][WIDTH], const a_Share* a, const b_Share* b) {
  UNROLL for (int sweep = 0; sweep < SWEEPS; ++sweep)
    UNROLL for (int j = 0; j < WIDTH; ++j)
      UNROLL for (int turn = 0; turn < a_PART; ++turn) {
        const int i = j % 2 ? a_PART - 1 - turn : turn;  // back and forth, so that one factor is always reused
        const a_Element x = a->runs[i / a_RUN].at[i % a_RUN];
        const b_Element y = b->runs[j / b_RUN].at[j % b_RUN];
        sums[i][j] = sweep ? accumulate_rest(sums[i][j], x, y) : accumulate(sums[i][j], x, y);
      }
}

// Sums that are stored as vectors would need neighbouring registers all through the loop, and so share banks with their
// factors. Adding -0 changes no number, and leaves the assembler free to choose.
INLINE void free_registers(Sum sums[a_PART][WIDTH]) {
#if SUMS_FLOAT32 && !defined(__OPENCL_VERSION__)
  UNROLL for (int n = 0; n < a_PART * WIDTH * sizeof(Sum) / 4; ++n)
    asm volatile("add.rn.f32 %0, %0, 0f80000000;" : "+f"(((f32*)sums)[n]));
#endif
}

// A warp covers 4 x 8 lanes, in pairs of rows: its reads of both tiles then take the fewest passes through the banks.
INLINE i32x2 lane_of(u32 thread) {
  enum { PAIR = LESSER(a_LANES, 2), WIDE = LESSER(b_LANES, 8), PAIRS = LESSER(a_LANES / PAIR, 16 / WIDE) };
  const u32 warp = thread / (PAIR * WIDE * PAIRS);
  const u32 row = thread % PAIR + PAIR * (thread / (PAIR * WIDE) % PAIRS + PAIRS * (warp / (b_LANES / WIDE)));
  return pair_i32(row, thread / PAIR % WIDE + WIDE * (warp % (b_LANES / WIDE)));
}

INLINE void sum_tile(PARAMETERS, Sum sums[a_PART][WIDTH], LOCAL u8* memory, const Work work, const a_Lines a_lines, const b_Lines b_lines, i32x2 lane) {
  LOCAL a_Element* const a_tiles = (LOCAL a_Element*)memory;
  LOCAL b_Element* const b_tiles = (LOCAL b_Element*)(memory + CEIL_DIV(STAGES * a_SIZE * sizeof(a_Element), 16) * 16);
  a_Fetched a_fetched;
  b_Fetched b_fetched;

#define FETCH(k, count) a_fetch_tile(ARGUMENTS, &a_fetched, &a_lines, k, count), b_fetch_tile(ARGUMENTS, &b_fetched, &b_lines, k, count)
#define STASH(stage) a_stash(ARGUMENTS, a_tiles + stage * a_SIZE, &a_fetched), b_stash(ARGUMENTS, b_tiles + stage * b_SIZE, &b_fetched)
#define READ(a, b, stage, k) a = a_read(a_tiles + stage * a_SIZE, k, lane.x), b = b_read(b_tiles + stage * b_SIZE, k, lane.y)

  a_Share a;
  b_Share b;
  Index k = work.begin;
#if STAGES == 1
  ROLLED do {
    const int count = LESSER(work.end - k, TILE_K);
    FETCH(k, count);
    BARRIER();
    STASH(0);
    BARRIER();
    UNROLL for (int step = 0; step < TILE_K; ++step)
      if (step < count) READ(a, b, 0, step), multiply(sums, &a, &b);
  } while ((k += TILE_K) < work.end);
#else
  // The last tile goes first: it alone may be partial, so the loop over the others checks no bounds.
  const int count = (work.end - work.begin - 1) % TILE_K + 1;
  const Index end = work.end - count;
  FETCH(end, count);
  STASH(1);
  FETCH(k, k < end ? TILE_K : count);
  BARRIER();
  ROLLED for (int step = 0; step < count; ++step) READ(a, b, 1, step), multiply(sums, &a, &b);
  STASH(0);
  if (k < end) FETCH(LESSER(k + TILE_K, end - TILE_K), TILE_K);
  BARRIER();

  a_Share a_next;
  b_Share b_next;
  READ(a_next, b_next, 0, 0);
  ROLLED for (int stage = 0; k < end; k += TILE_K) {
    UNROLL for (int step = 1; step < TILE_K; ++step) {
      a = a_next, b = b_next;
      READ(a_next, b_next, stage, step);
      multiply(sums, &a, &b);
    }
    stage ^= 1;
    STASH(stage);
    // After the barrier, the assembler would move these loads down to just before their use, to save registers.
    FETCH(LESSER(k + 2 * TILE_K, end - TILE_K), TILE_K);  // at the end, a tile is fetched again, which saves a branch
    BARRIER();
    a = a_next, b = b_next;
    READ(a_next, b_next, stage, 0);
    multiply(sums, &a, &b);
  }
#endif
}

// Takes the tile's sums from an earlier launch, and says whether the whole block can use them.
INLINE bool take_given_sums(PARAMETERS, Sum sums[a_PART][WIDTH], const Work work, i32x2 lane) {
#if HAS_GIVEN_SUMS
  bool are_usable = true;
  UNROLL for (int i = 0; i < a_PART; ++i)
    UNROLL for (int j = 0; j < b_PART; j += s_VECTOR) {
      const Index row = work.row + a_index(lane.x, i), column = work.column + b_index(lane.y, j);
      const bool exists = row < work.rows && column < sizes.columns;
      const s_Place place = s_sum(s_row(ARGUMENTS, exists ? row : 0), s_column(ARGUMENTS, exists ? column : 0));
      const s_Raw raw = s_fetch(ARGUMENTS, s_sum(s_batch(ARGUMENTS, work.batch), place));
      UNROLL for (int v = 0; v < MEMBERS * s_VECTOR; ++v) {
        const Sum sum = sums[i][v / s_VECTOR * b_PART + j + v % s_VECTOR] = s_value(ARGUMENTS, &raw, v);
        are_usable &= !exists || column + v % s_VECTOR >= sizes.columns || can_use(sum);
      }
    }
  return __syncthreads_and(are_usable);
#else
  return false;
#endif
}

KERNEL kernsmith_fma(KERNEL_PARAMETERS) {
  BIND_ARGUMENTS
  SHARED(u8, memory);
  if (AWAITS_FIRST) AWAIT_INPUTS();
  for (u32 turn = 0; turn < turns_of(ARGUMENTS); ++turn) {
    const Work work = work_of(ARGUMENTS, BLOCK, turn, a_TILE, b_TILE);
    if (!work.exists) continue;
    const i32x2 lane = lane_of(THREAD);
    const a_Lines a_lines = a_locate(ARGUMENTS, work.batch, work.row, sizes.rows);
    const b_Lines b_lines = b_locate(ARGUMENTS, work.batch, work.column, sizes.columns);
    Sum sums[a_PART][WIDTH];
    if (!AWAITS_FIRST) AWAIT_INPUTS();
    if (!take_given_sums(ARGUMENTS, sums, work, lane)) {
      clear_part(sums);
      if (has_terms(&work)) sum_tile(ARGUMENTS, sums, memory, work, a_lines, b_lines, lane);
      free_registers(sums);
    }
    if (JOIN_STRETCHES(THREADS / 32, sums, work, THREAD / 32)) store_part(ARGUMENTS, sums, work, lane);
    if (HAS_TURNS) { BARRIER(); }  // the next turn overwrites the tiles
  }
}
