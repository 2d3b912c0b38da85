// The tensor-core main loop for sm_80 and later.
//
//   global --cp.async, STAGES - 1 tiles ahead--> shared --ldmatrix, a step ahead--> fragments --mma.sync--> sums
//
// Each warp owns PART_M x PART_N of the tile. An operand with a transform goes through registers instead of cp.async.
// A last, partial tile is taken first, so that the loop itself checks no bounds.
//
// If K is short, a block PERSISTS: it takes every sizes.blocks-th unit, and stores one while the next is on its way.

#include "scheduler.cl"
#include "patch.cuh"
#if HAS_SCALES
#include "scales.cuh"
#endif

constexpr int STEP_K = STEP_BYTES / sizeof(a_Element), STEPS = TILE_K / STEP_K;
// Whether a tile's first fragments are read in the turn before. With few f64 sums, CUDA 13.0 may end one turn and begin
// the next on the same sum, and not wait long enough between the two. A read between them does.
constexpr bool READS_AHEAD = sizeof(Sum) < 8 || a_PART * b_PART > 512;

// 16 x STEP_K of A, or two halves of 8 x STEP_K of B. A complex number is two neighbouring doubles.
union Fragment { u32 words[STEP_BYTES / 8]; f64 doubles[STEP_BYTES / 16]; };

INLINE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Hides how a number came about. Or else the compiler regroups an address, and holds each constant's sum in a register.
INLINE u32 opaque(u32 x) { asm("" : "+r"(x)); return x; }

// Copies `valid` bytes, and fills up with zeros. Only whole vectors can bypass L1.
template <int BYTES, bool CACHED>
INLINE void copy_async(u32 to, const void* from, int valid) {
  if constexpr (BYTES == 16 && !CACHED) asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(valid));
  else asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], %3, %2;" ::"r"(to), "l"(from), "r"(valid), "n"(BYTES));
}
INLINE void commit_copies() { asm volatile("cp.async.commit_group;"); }
INLINE void await_oldest_tile() { asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory"); BARRIER(); }

template <bool TURN>
INLINE void load_matrices(Fragment& to, u32 from) {
#define LDMATRIX(how) asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];" \
  : "=r"(to.words[0]), "=r"(to.words[1]), "=r"(to.words[2]), "=r"(to.words[3]) : "r"(from))
  if constexpr (TURN) LDMATRIX(".trans"); else LDMATRIX("");
}

INLINE u32 to_tf32(u32 x) { asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(x) : "f"(as_float(x))); return x; }

#define MMA(constraint) asm volatile("mma.sync.aligned." INSTRUCTION " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
  : constraint(d[0]), constraint(d[1]), constraint(d[2]), constraint(d[3]) \
  : "r"(a.words[0]), "r"(a.words[1]), "r"(a.words[2]), "r"(a.words[3]), "r"(b.words[2 * half]), "r"(b.words[2 * half + 1]))
INLINE void mma(f32* d, const Fragment& a, const Fragment& b, int half) { MMA("+f"); }
INLINE void mma(i32* d, const Fragment& a, const Fragment& b, int half) { MMA("+r"); }

// The float64 products of depth 4 and 8. Before Hopper there is only m8n8k4.
INLINE void mma_k4(f64& d0, f64& d1, f64& d2, f64& d3, const f64* a, f64 b) {
#if __CUDA_ARCH__ >= 900
  asm volatile("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
               : "+d"(d0), "+d"(d1), "+d"(d2), "+d"(d3) : "d"(a[0]), "d"(a[1]), "d"(b));
#else
  asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};" : "+d"(d0), "+d"(d1) : "d"(a[0]), "d"(b));
  asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};" : "+d"(d2), "+d"(d3) : "d"(a[1]), "d"(b));
#endif
}

INLINE void mma_k8(f64& d0, f64& d1, f64& d2, f64& d3, const f64* a, const f64* b) {
#if __CUDA_ARCH__ >= 900
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+d"(d0), "+d"(d1), "+d"(d2), "+d"(d3) : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b[0]), "d"(b[1]));
#else
  mma_k4(d0, d1, d2, d3, a, b[0]);
  mma_k4(d0, d1, d2, d3, a + 2, b[1]);
#endif
}

INLINE void mma(f64* d, const Fragment& a, const Fragment& b, int half) {
  if constexpr (STEP_K == 8) mma_k8(d[0], d[1], d[2], d[3], a.doubles, &b.doubles[2 * half]);
  else mma_k4(d[0], d[1], d[2], d[3], a.doubles, b.doubles[half]);
}

// A complex x of A is the real block [re x, -im x; im x, re x], and a y of B the column [re y; im y]. So an instruction
// takes 8 rows of A, and gives the sums' real parts in its upper half and their imaginary parts in its lower.
INLINE void mma(f64x2* d, const Fragment& a, const Fragment& b, int half) {
  UNROLL for (int i = 0; i < 4; i += 2) {
    f64 negated;  // by its sign bit, which leaves the float64 unit to the products
    asm("xor.b64 %0, %1, 0x8000000000000000;" : "=d"(negated) : "d"(a.doubles[i + 1]));
    const f64 block[] = {a.doubles[i], a.doubles[i + 1], negated, a.doubles[i]};
    mma_k8(d[i].x, d[i + 1].x, d[i].y, d[i + 1].y, block, &b.doubles[2 * half]);
  }
}

#define S(name) a_##name
#include "mma_side.cuh"
#undef S
#define S(name) b_##name
#include "mma_side.cuh"
#undef S

constexpr int WIDTH = MEMBERS * b_PART;  // a warp's columns, one member's after another's
// The assembler puts a tile's copies among the products, except among complex ones. Ahead of those, they idle the tensor cores.
constexpr bool SPREADS_COPIES = sizeof(Sum) == 16 && WIDTH >= 32;

// A stage is named by its offset.
constexpr int STAGE_BYTES = a_tile::BYTES + b_tile::BYTES, LAST_STAGE = (STAGES - 1) * STAGE_BYTES;

// Brings the tiles of a stretch of K into the stages.
struct Feed {
  u8* memory;
  a_tile::Copies a;
  b_tile::Copies b;
  Index next, end;  // of the whole tiles

  // This touches no memory, and so need not await the inputs.
  INLINE void aim(PARAMETERS, const Work& work) {
    a_tile::aim(ARGUMENTS, a, memory, work.batch, work.row, sizes.rows);
    b_tile::aim(ARGUMENTS, b, memory + a_tile::BYTES, work.batch, work.column, sizes.columns);
  }

  // Begins to fill all stages but the last.
  INLINE void start(PARAMETERS, const Work& work) {
    const int count = (work.end - work.begin - 1) % TILE_K + 1;
    next = work.begin, end = work.end - count;
    a_tile::rewind(ARGUMENTS, a, next), b_tile::rewind(ARGUMENTS, b, next);
    a_tile::begin<true>(ARGUMENTS, a, 0, end, count), b_tile::begin<true>(ARGUMENTS, b, 0, end, count);
    finish(ARGUMENTS, 0, count);
    commit_copies();
    ROLLED for (u32 stage = STAGE_BYTES; stage < LAST_STAGE; stage += STAGE_BYTES, advance(ARGUMENTS)) {
      if (next < end) begin(ARGUMENTS, stage), finish(ARGUMENTS, stage, TILE_K);
      commit_copies();
    }
  }

  INLINE void begin_a(PARAMETERS, u32 stage) { a_tile::begin<false>(ARGUMENTS, a, stage, next, TILE_K); }
  INLINE void begin_b(PARAMETERS, u32 stage) { b_tile::begin<false>(ARGUMENTS, b, stage, next, TILE_K); }
  INLINE void begin(PARAMETERS, u32 stage) { begin_a(ARGUMENTS, stage), begin_b(ARGUMENTS, stage); }

  INLINE void finish(PARAMETERS, u32 stage, int left) {
    a_tile::finish(ARGUMENTS, memory + stage, a.fetched, left);
    b_tile::finish(ARGUMENTS, memory + a_tile::BYTES + stage, b.fetched, left);
  }

  INLINE void advance(PARAMETERS) { next += TILE_K, a_tile::advance(ARGUMENTS, a), b_tile::advance(ARGUMENTS, b); }
};

// `row` and `column` are where the warp's part lies in the tile.
INLINE void sum_tile(PARAMETERS, Sum (&sums)[a_PART / 16][WIDTH / 2], Feed& feed, const Work& work, int row, int column) {
  const u32 a_lane = shared_address(feed.memory) + a_tile::lane_offset<true>(row);
  const u32 b_lane = shared_address(feed.memory) + b_tile::lane_offset<false>(column);
  Fragment a[2][a_PART / 16], b[2][WIDTH / 16];
  const auto read = [&](u32 stage, int step) {
    a_tile::read<true>(a[step % 2], a_lane, stage, 0, step);
    UNROLL for (int member = 0; member < MEMBERS; ++member)
      b_tile::read<false>(&b[step % 2][member * b_PART / 16], b_lane, stage, a_tile::BYTES + member * b_tile::MEMBER_BYTES, step);
  };
  await_oldest_tile();
  if (READS_AHEAD) read(0, 0);

  const Index &next = feed.next, end = feed.end;
  u32 reading = 0, writing = LAST_STAGE;
  ROLLED for (; next <= end + (STAGES - 2) * TILE_K; feed.advance(ARGUMENTS)) {
    UNROLL for (int step = 0; step < STEPS; ++step) {
      if (step == 0 && !READS_AHEAD) read(reading, 0);
      if (step == STEPS - 1) {
        if (next < end) feed.finish(ARGUMENTS, writing, TILE_K);
        commit_copies();
        await_oldest_tile();
        writing = reading;
        reading = reading == LAST_STAGE ? 0 : reading + STAGE_BYTES;
      }
      if (step < STEPS - 1 || READS_AHEAD) read(reading, (step + 1) % STEPS);
      if (step == 0 && !SPREADS_COPIES && next < end) feed.begin(ARGUMENTS, writing);
      UNROLL for (int j = 0; j < WIDTH / 8; ++j)
        UNROLL for (int turn = 0; turn < a_PART / 16; ++turn) {
          const int i = j % 2 ? a_PART / 16 - 1 - turn : turn;
          if (SPREADS_COPIES && step == 0 && turn == 0 && j == 1 && next < end) feed.begin_a(ARGUMENTS, writing);
          if (SPREADS_COPIES && step == 0 && turn == 0 && j == 3 && next < end) feed.begin_b(ARGUMENTS, writing);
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
  const u32 turns = PERSISTS ? (sizes.units - 1 - BLOCK) / (u32)sizes.blocks + 1 : turns_of(ARGUMENTS);
  Feed feed = {memory};
  Work coming;
  if (AWAITS_FIRST) AWAIT_INPUTS();
  if (PERSISTS) {
    feed.aim(ARGUMENTS, coming = work_of(ARGUMENTS, BLOCK, 0, a_TILE, b_TILE));
    AWAIT_INPUTS();
    feed.start(ARGUMENTS, coming);
  }
  ROLLED for (u32 turn = 0; turn < turns; ++turn) {
    const Work work = PERSISTS ? coming : work_of(ARGUMENTS, BLOCK, turn, a_TILE, b_TILE);
    if (!work.exists) continue;
    Sum sums[a_PART / 16][WIDTH / 2] = {};
    if (!PERSISTS) {
      feed.aim(ARGUMENTS, work);
      if (!AWAITS_FIRST) AWAIT_INPUTS();
    }
    if (has_terms(&work)) {
      if (!PERSISTS) feed.start(ARGUMENTS, work);
      sum_tile(ARGUMENTS, sums, feed, work, row, column);
    }
    const bool is_whole = JOIN_STRETCHES(THREADS / 32, sums, work, warp);

    BARRIER();  // the patches lie where the tiles were: if the block persists, in the stage that is filled last
    if (PERSISTS && turn + 1 < turns) {
      feed.aim(ARGUMENTS, coming = work_of(ARGUMENTS, BLOCK + (turn + 1) * sizes.blocks, 0, a_TILE, b_TILE));
      feed.start(ARGUMENTS, coming);
    }
    Sum* const patch = (Sum*)(memory + PERSISTS * LAST_STAGE + warp * PATCH_BYTES);
    const Index row_slot = work.row_run * WARP_ROWS + warp % WARP_ROWS, column_slot = work.column_run * WARP_COLUMNS + warp / WARP_ROWS;
    UNROLL for (int i = 0; i < a_PART / 16; ++i) {
      const Strip strip = {work.batch, work.row + (int)row + 16 * i, work.column + (int)column, 0, work.rows, row_slot, column_slot};
      if (is_whole && strip.row < work.rows) store_through_patch<b_PART>(ARGUMENTS, sums[i], patch, strip);
    }
    if (HAS_TURNS) BARRIER();  // the next turn's tiles lie where the patches are
  }
}
