// The tensor-core main loop for sm_80 and later.
//
//   global --cp.async, STAGES - 1 tiles ahead--> shared --ldmatrix, a step ahead--> fragments --mma.sync--> sums
//
// Each warp owns PART_M x PART_N of the tile. An operand with a transform goes through registers instead of cp.async.
// A last, partial tile is taken first, so that the loop itself checks no bounds.

#include "scheduler.cl"
#include "patch.cuh"
#if HAS_SCALES
#include "scales.cuh"
#endif

constexpr int STEP_K = STEP_BYTES / sizeof(a_Element), STEPS = TILE_K / STEP_K;
// Whether a tile's first fragments are read in the turn before. With few f64 sums, CUDA 13.0 may end one turn and begin
// the next on the same sum, and not wait long enough between the two. A read between them does.
constexpr bool READS_AHEAD = sizeof(Sum) < 8 || a_PART * b_PART > 512;

// 16 x STEP_K of A, or two halves of 8 x STEP_K of B.
union Fragment { u32 words[4]; f64 doubles[STEP_BYTES / 16]; };

INLINE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Copies `valid` bytes, and fills up with zeros.
template <int BYTES>
INLINE void copy_async(void* to, const void* from, int valid) {
  if constexpr (BYTES == 16) asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from), "r"(valid));
  else asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(shared_address(to)), "l"(from), "r"(valid), "n"(BYTES));
}
INLINE void commit_copies() { asm volatile("cp.async.commit_group;"); }
INLINE void await_oldest_tile() { asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory"); BARRIER(); }

template <bool TURN>
INLINE void load_matrices(Fragment& to, const void* from) {
#define LDMATRIX(how) asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];" \
  : "=r"(to.words[0]), "=r"(to.words[1]), "=r"(to.words[2]), "=r"(to.words[3]) : "r"(shared_address(from)))
  if constexpr (TURN) LDMATRIX(".trans"); else LDMATRIX("");
}

INLINE u32 to_tf32(u32 x) { asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(x) : "f"(as_float(x))); return x; }

#define MMA(constraint) asm volatile("mma.sync.aligned." INSTRUCTION " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
  : constraint(d[0]), constraint(d[1]), constraint(d[2]), constraint(d[3]) \
  : "r"(a.words[0]), "r"(a.words[1]), "r"(a.words[2]), "r"(a.words[3]), "r"(b.words[2 * half]), "r"(b.words[2 * half + 1]))
INLINE void mma(f32* d, const Fragment& a, const Fragment& b, int half) { MMA("+f"); }
INLINE void mma(i32* d, const Fragment& a, const Fragment& b, int half) { MMA("+r"); }
INLINE void mma(f64* d, const Fragment& a, const Fragment& b, int half) {
#if STEP_BYTES == 64
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+d"(d[0]), "+d"(d[1]), "+d"(d[2]), "+d"(d[3])
               : "d"(a.doubles[0]), "d"(a.doubles[1]), "d"(a.doubles[2]), "d"(a.doubles[3]), "d"(b.doubles[2 * half]), "d"(b.doubles[2 * half + 1]));
#elif __CUDA_ARCH__ >= 900
  asm volatile("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
               : "+d"(d[0]), "+d"(d[1]), "+d"(d[2]), "+d"(d[3]) : "d"(a.doubles[0]), "d"(a.doubles[1]), "d"(b.doubles[half]));
#else
  UNROLL for (int i = 0; i < 2; ++i)
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
                 : "+d"(d[2 * i]), "+d"(d[2 * i + 1]) : "d"(a.doubles[i]), "d"(b.doubles[half]));
#endif
}

#define S(name) a_##name
#include "mma_side.cuh"
#undef S
#define S(name) b_##name
#include "mma_side.cuh"
#undef S

constexpr int WIDTH = MEMBERS * b_PART;  // a warp's columns, one member's after another's

// `row` and `column` are where the warp's part lies in the tile.
INLINE void sum_tile(PARAMETERS, Sum (&sums)[a_PART / 16][WIDTH / 2], u8* memory, const Work& work,
                     const a_Lines& a_lines, const b_Lines& b_lines, int row, int column) {
  constexpr int STAGE_BYTES = a_tile::BYTES + b_tile::BYTES;
  const u32 a_lane = a_tile::lane_offset<true>(row), b_lane = b_tile::lane_offset<false>(column);
  a_Fetched a_fetched;
  b_Fetched b_fetched;
  Fragment a[2][a_PART / 16], b[2][WIDTH / 16];

  const auto begin = [&](u8* stage, Index k, int left) {
    a_tile::begin(ARGUMENTS, stage, a_fetched, a_lines, k, left);
    b_tile::begin(ARGUMENTS, stage + a_tile::BYTES, b_fetched, b_lines, k, left);
  };
  const auto finish = [&](u8* stage, int left) {
    a_tile::finish(ARGUMENTS, stage, a_fetched, left);
    b_tile::finish(ARGUMENTS, stage + a_tile::BYTES, b_fetched, left);
  };
  const auto read = [&](const u8* stage, int step) {
    a_tile::read<true>(a[step % 2], stage, a_lane, step);
    UNROLL for (int member = 0; member < MEMBERS; ++member)
      b_tile::read<false>(&b[step % 2][member * b_PART / 16], stage + a_tile::BYTES + member * b_tile::MEMBER_BYTES, b_lane, step);
  };

  const int first_count = (work.end - work.begin - 1) % TILE_K + 1;
  const Index end = work.end - first_count;
  Index next = work.begin;
  begin(memory, end, first_count);
  finish(memory, first_count);
  commit_copies();
  ROLLED for (int stage = 1; stage < STAGES - 1; ++stage, next += TILE_K) {
    if (next < end) {
      begin(memory + stage * STAGE_BYTES, next, TILE_K);
      finish(memory + stage * STAGE_BYTES, TILE_K);
    }
    commit_copies();
  }
  await_oldest_tile();
  if (READS_AHEAD) read(memory, 0);

  u8 *const last = memory + (STAGES - 1) * STAGE_BYTES, *reading = memory, *writing = last;
  ROLLED for (; next <= end + (STAGES - 2) * TILE_K; next += TILE_K) {
    UNROLL for (int step = 0; step < STEPS; ++step) {
      if (step == 0 && !READS_AHEAD) read(reading, 0);
      if (step == STEPS - 1) {
        if (next < end) finish(writing, TILE_K);
        commit_copies();
        await_oldest_tile();
        writing = reading;
        reading = reading == last ? memory : reading + STAGE_BYTES;
      }
      if (step < STEPS - 1 || READS_AHEAD) read(reading, (step + 1) % STEPS);
      if (step == 0 && next < end) begin(writing, next, TILE_K);
      UNROLL for (int j = 0; j < WIDTH / 8; ++j)
        UNROLL for (int turn = 0; turn < a_PART / 16; ++turn) {
          const int i = j % 2 ? a_PART / 16 - 1 - turn : turn;
#if HAS_SCALES
          const Index read_at = next - (STAGES - 1) * TILE_K, tile_at = read_at < work.begin ? end : read_at;
          const Index k = LESSER(tile_at + step * STEP_K / SCALE_DEPTH * SCALE_DEPTH, work.end - 1);
          Product products[4] = {};
          mma(products, a[step % 2][i], b[step % 2][j / 2], j % 2);
          UNROLL for (int n = 0; n < 4; ++n)
            sums[i][4 * j + n] += products[n] * (row_scale(ARGUMENTS, work.batch, work.row + row + 16 * i, n / 2, k) *
                column_scale(ARGUMENTS, work.batch, work.column + column, j % (b_PART / 8) * 2 + n % 2, k, j / (b_PART / 8)));
#elif PROMOTES  // tensor cores truncate as they add, which would drift over a long sum
          Product products[4] = {};
          mma(products, a[step % 2][i], b[step % 2][j / 2], j % 2);
          UNROLL for (int n = 0; n < 4; ++n) sums[i][4 * j + n] += products[n];
#else
          mma(&sums[i][4 * j], a[step % 2][i], b[step % 2][j / 2], j % 2);
#endif
        }
    }
  }
}

KERNEL kernsmith_mma(KERNEL_PARAMETERS) {
  SHARED(u8, memory);
  constexpr int WARP_ROWS = a_TILE / a_PART, WARP_COLUMNS = b_TILE / b_PART;
  const u32 warp = threadIdx.x / 32, row = warp % WARP_ROWS * a_PART, column = warp / WARP_ROWS * b_PART;
  if (AWAITS_FIRST) AWAIT_INPUTS();
  for (u32 turn = 0; turn < turns_of(ARGUMENTS); ++turn) {
    const Work work = work_of(ARGUMENTS, BLOCK, turn, a_TILE, b_TILE);
    if (!work.exists) continue;
    const a_Lines a_lines = a_locate(ARGUMENTS, work.batch, work.row, sizes.rows);
    const b_Lines b_lines = b_locate(ARGUMENTS, work.batch, work.column, sizes.columns);
    Sum sums[a_PART / 16][WIDTH / 2] = {};
    if (!AWAITS_FIRST) AWAIT_INPUTS();
    if (has_terms(&work)) sum_tile(ARGUMENTS, sums, memory, work, a_lines, b_lines, row, column);
    const bool is_whole = JOIN_STRETCHES(THREADS / 32, sums, work, warp);

    BARRIER();  // the patches lie where the tiles were
    const Index row_slot = work.row_run * WARP_ROWS + warp % WARP_ROWS, column_slot = work.column_run * WARP_COLUMNS + warp / WARP_ROWS;
    UNROLL for (int i = 0; i < a_PART / 16; ++i) {
      const Strip strip = {work.batch, work.row + (int)row + 16 * i, work.column + (int)column, 0, work.rows, row_slot, column_slot};
      if (is_whole && strip.row < work.rows) store_through_patch<b_PART>(ARGUMENTS, sums[i], (Sum*)(memory + warp * PATCH_BYTES), strip);
    }
    if (HAS_TURNS) BARRIER();  // the next turn's tiles lie where the patches are
  }
}
