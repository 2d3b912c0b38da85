// The tensor-core main loop for quantised weights, on sm_80 and later. They stay packed until they are in registers.
//
//   weights      --cp.async, STAGES - 1 tiles ahead--> shared --> registers --unpack--> mma.sync's A, 16 columns each
//   activations  --cp.async, likewise----------------> shared --> registers ----------> mma.sync's B, 8 rows each
//   scales, zeros --for many tiles at once--> a table in shared memory
//
// A warp takes PART_M x PART_N of the tile, and STEP_K of its depth. Each lane of a quad takes LANE_K neighbours along K,
// which is not the instruction's order, but is the same for both operands. At the end, the warps' sums meet in shared
// memory, and are added up in a fixed order.

#include "scheduler.cl"
#include "weights.cuh"

INLINE int a_index(int lane, int i) { return lane + i * a_LANES; }
INLINE int b_index(int lane, int j) { return lane * b_PART + j; }
#include "part.cl"

constexpr int LANE_K = 32, STEP_K = 4 * LANE_K;
constexpr int WARP_ROWS = TILE_M / PART_M, WARP_COLUMNS = TILE_N / PART_N, WARP_DEPTHS = TILE_K / STEP_K;
constexpr int LINES = MEMBERS * TILE_N, OCTETS = MEMBERS * PART_N / 8;  // of weights: a tile's, and a warp's in eights
constexpr int a_LINE = 2 * TILE_K, b_LINE = TILE_K * WEIGHT_BITS / 8;   // in bytes
constexpr int a_BYTES = TILE_M * a_LINE, STAGE_BYTES = a_BYTES + LINES * b_LINE;
constexpr int TABLE_TILES = TABLE_ENTRIES / (TILE_K / GROUP_K * LINES), TABLE_GROUPS = TABLE_TILES * TILE_K / GROUP_K;

constexpr int RUN = 8, RUN_WORDS = WEIGHT_BITS / 4;  // neighbours along K that are unpacked together
// Nibbles come most cheaply paired with those four further on. That pays unless a warp has many activations to pair alike.
constexpr bool PAIRS_APART = WEIGHT_BITS == 4 && 2 * PART_M <= MEMBERS * PART_N;

struct Run { u32 pairs[RUN / 2]; };
typedef PACKET(u32, 4, 16) Chunk;
typedef f32 WarpSums[OCTETS / 2][PART_M / 8][4];

// Where a line's chunk lies. Eight lanes read at once, four from each of two lines, and no two from the same bank.
INLINE u32 a_offset(u32 line, u32 chunk) { return line * a_LINE + (chunk ^ chunk / 8 % 2 * 2 ^ line % 2) * 16; }
INLINE u32 b_offset(u32 line, u32 chunk) { return line * b_LINE + (chunk ^ line % 2 * (WEIGHT_BITS == 8 ? 1 : b_LINE > 64 ? 4 : 0)) * 16; }

// From a warp's first line of weights to its i-th eight.
INLINE int octet_line(int i) { return i / (PART_N / 8) * TILE_N + i % (PART_N / 8) * 8; }

INLINE void copy_chunk(u32 to, const void* from, bool exists) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(exists ? 16 : 0));
}

INLINE void mma(f32* d, const Run& upper, const Run& lower, const Run& x, int i) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." HALF "." HALF ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
               : "r"(upper.pairs[i]), "r"(lower.pairs[i]), "r"(upper.pairs[i + 1]), "r"(lower.pairs[i + 1]), "r"(x.pairs[i]), "r"(x.pairs[i + 1]));
}

// A thread's share of the copying of COUNT lines: the same chunk of every DOWN-th.
template <int COUNT, int LINE>
struct Share {
  static constexpr u32 ACROSS = LINE / 16, DOWN = THREADS / ACROSS, PASSES = CEIL_DIV(COUNT, DOWN);
  static INLINE u32 chunk() { return threadIdx.x % ACROSS; }
  static INLINE int line(int pass) { return threadIdx.x / ACROSS + pass * DOWN; }
  static INLINE Index depth() { return chunk() * (TILE_K / ACROSS); }
  template <class Layout>  // which repeats every two lines
  static INLINE u32 offset(int pass, Layout layout) { return layout(line(0) + pass * DOWN % 2, chunk()) + pass * DOWN / 2 * 2 * LINE; }
};
typedef Share<TILE_M, a_LINE> a_Share;
typedef Share<TILE_N, b_LINE> b_Share;
struct Lines { a_Place a[a_Share::PASSES]; b_Place b[b_Share::PASSES]; };

INLINE b_Place b_along(PARAMETERS, Index k) { return b_depth(ARGUMENTS, k >> (WEIGHT_BITS == 4)); }  // b_depth counts bytes

INLINE Lines locate(PARAMETERS, const Work& work) {
  Lines lines;
  UNROLL for (int pass = 0; pass < a_Share::PASSES; ++pass)
    lines.a[pass] = a_sum(a_batch(ARGUMENTS, work.batch), a_outer(ARGUMENTS, LESSER(work.row + a_Share::line(pass), work.rows - 1)));
  UNROLL for (int pass = 0; pass < b_Share::PASSES; ++pass)
    lines.b[pass] = b_sum(b_batch(ARGUMENTS, work.batch), b_outer(ARGUMENTS, LESSER(work.column + b_Share::line(pass), sizes.columns - 1)));
  return lines;
}

// Past the end of K lie zeros. Rows past the last are left as they are, since their sums are never stored.
INLINE void copy_tile(PARAMETERS, u32 stage, const Work& work, const Lines& lines, Index k) {
  const bool has_a = a_Share::depth() < work.end - k, has_b = b_Share::depth() < work.end - k;
  const a_Place a_k = a_depth(ARGUMENTS, has_a ? k + a_Share::depth() : 0);
  const b_Place b_k = b_along(ARGUMENTS, has_b ? k + b_Share::depth() : 0);
  UNROLL for (int pass = 0; pass < b_Share::PASSES; ++pass)
    if (b_Share::DOWN <= TILE_N || b_Share::line(pass) < TILE_N)
      UNROLL for (int member = 0; member < MEMBERS; ++member)
        copy_chunk(stage + a_BYTES + member * TILE_N * b_LINE + b_Share::offset(pass, b_offset),
                   b_address(ARGUMENTS, b_sum(lines.b[pass], b_k), member), has_b);
  const int rows_left = LESSER(work.rows - work.row, TILE_M) - a_Share::line(0);
  UNROLL for (int pass = 0; pass < a_Share::PASSES; ++pass)
    if (pass * (int)a_Share::DOWN < rows_left)
      copy_chunk(stage + a_Share::offset(pass, a_offset), a_address(ARGUMENTS, a_sum(lines.a[pass], a_k), 0), has_a);
  asm volatile("cp.async.commit_group;");
}

// Memory has little to do while the kernel before this one ends. L2 sees every write, so it may fetch before the wait.
INLINE void prefetch_weights(PARAMETERS, const Work& work) {
#if __CUDA_ARCH__ >= 900
  constexpr int PIECE_K = 64 * 8 / WEIGHT_BITS;
  typedef Share<TILE_N, 4 * 16> Pieces;
  const Index depth = LESSER(work.end - work.begin, sizes.prefetch_depth);
  ROLLED for (Index k = Pieces::chunk() * PIECE_K; k < depth; k += Pieces::ACROSS * PIECE_K)
    UNROLL for (int pass = 0; pass < Pieces::PASSES; ++pass) {
      if (Pieces::line(pass) >= LESSER(sizes.columns - work.column, TILE_N)) break;
      const b_Place line = b_sum(b_batch(ARGUMENTS, work.batch), b_outer(ARGUMENTS, work.column + Pieces::line(pass)));
      UNROLL for (int member = 0; member < MEMBERS; ++member)
        asm volatile("prefetch.global.L2 [%0];" ::"l"(b_address(ARGUMENTS, b_sum(line, b_along(ARGUMENTS, work.begin + k)), member)));
    }
#endif
}

// The table has a line of factors for each group from `k` on. Past the end of K they are 0, and so are the weights.
// `meanwhile` runs while they are on their way. Returns whether they are in pairs.
template <class Function>
INLINE bool fill_table(PARAMETERS, Factors* table, const Work& work, Index k, Function meanwhile) {
  constexpr int COUNT = TABLE_GROUPS * TILE_N, PASSES = CEIL_DIV(COUNT, THREADS);
  u32 thread = threadIdx.x;
  asm volatile("" : "+r"(thread));  // or the compiler holds every address below in registers, from one table to the next
  const auto column = [=](int pass) { return (int)(thread % TILE_N + pass * THREADS % TILE_N); };
  const auto group = [=](int pass) { return (int)(thread / TILE_N + pass * THREADS / TILE_N); };
  factors_Raw raw[PASSES];
  UNROLL for (int pass = 0; pass < PASSES; ++pass) {
    const factors_Place outer = factors_outer(ARGUMENTS, LESSER(work.column + column(pass), sizes.columns - 1));
    const factors_Place depth = factors_depth(ARGUMENTS, k + LESSER(group(pass) * GROUP_K, work.end - 1 - k));
    raw[pass] = factors_fetch(ARGUMENTS, factors_sum(factors_batch(ARGUMENTS, work.batch), factors_sum(outer, depth)));
  }
  meanwhile();
  const auto scale = [&](int pass, int member) { return factors_value(ARGUMENTS, &raw[pass], member); };
  const auto zero_point = [&](int pass, int member) { return factors_value(ARGUMENTS, &raw[pass], MEMBERS + member); };
  bool in_pairs = true;
  UNROLL for (int i = 0; i < PASSES * MEMBERS; ++i) in_pairs &= suits<IN_PAIRS>(scale(i / MEMBERS, i % MEMBERS), zero_point(i / MEMBERS, i % MEMBERS));
  in_pairs = __syncthreads_and(in_pairs);  // and now no warp reads the last table
  UNROLL for (int pass = 0; pass < PASSES; ++pass)
    UNROLL for (int member = 0; member < MEMBERS; ++member) {
      const f32 own_scale = scale(pass, member), own_zero = zero_point(pass, member);
      const Factors own = in_pairs ? factors_of<IN_PAIRS>(own_scale, own_zero) : factors_of<WIDE>(own_scale, own_zero);
      if (COUNT % THREADS == 0 || group(pass) < TABLE_GROUPS)
        table[group(pass) * LINES + member * TILE_N + column(pass)] = group(pass) * GROUP_K < work.end - k ? own : Factors{0, 0};
    }
  return in_pairs;
}

// Pair i of a run is its weights 2 i and 2 i + 1, or i and i + 4.
INLINE Stored stored_pair(const u32* words, int i) {
  if (PAIRS_APART) return {words[0] >> i / 2 * 8 & 15 * TWICE << i % 2 * 4, i % 2 * 4, i % 2 * 4};
  if (WEIGHT_BITS == 4) return nibbles_at(words[0], i);
  if (WEIGHTS_FLOAT) return {words[i / 2] >> i % 2 * 16};
  return {pick_bytes(words[i / 2] ^ SHIFT * 0x01010101u, 0, i % 2 ? 0x4342 : 0x4140)};
}

// A run of activations, paired as the weights are.
INLINE Run paired_alike(const u32* words) {
  Run run;
  UNROLL for (int i = 0; i < RUN / 2; ++i)
    run.pairs[i] = PAIRS_APART ? pick_bytes(words[i / 2], words[i / 2 + 2], i % 2 ? 0x7632 : 0x5410) : words[i];
  return run;
}

// Where a lane's first activation and weight lie in the tile.
struct Corner { u32 row, column, k; };

// `meanwhile` runs once the tensor cores have work.
template <Method METHOD, class Function>
INLINE void multiply(WarpSums& sums, const u8* stage, const Factors* table, Corner own, Function meanwhile) {
  constexpr int CHUNK_RUNS = 4 / RUN_WORDS;
  Factors factors[OCTETS];
  Chunk packed[OCTETS];
  UNROLL for (int j = 0; j < OCTETS; ++j) factors[j] = table[own.k / GROUP_K * LINES + own.column + octet_line(j)];
  UNROLL for (int run = 0; run < LANE_K / RUN; ++run) {
    if (run % CHUNK_RUNS == 0)
      UNROLL for (int j = 0; j < OCTETS; ++j)
        packed[j] = *(const Chunk*)(stage + a_BYTES + b_offset(own.column, own.k / RUN / CHUNK_RUNS + run / CHUNK_RUNS) + octet_line(j) * b_LINE);
    Run weights[OCTETS];
    UNROLL for (int j = 0; j < OCTETS; ++j)
      UNROLL for (int i = 0; i < RUN / 2; ++i)
        weights[j].pairs[i] = unpacked<METHOD>(stored_pair(&packed[j].at[run % CHUNK_RUNS * RUN_WORDS], i), factors[j]);
    UNROLL for (int i = 0; i < PART_M / 8; ++i) {
      const Chunk chunk = *(const Chunk*)(stage + a_offset(own.row, own.k / RUN + run) + 8 * i * a_LINE);
      const Run x = paired_alike(chunk.at);
      UNROLL for (int pair = 0; pair < RUN / 2; pair += 2)
        UNROLL for (int j = 0; j < OCTETS / 2; ++j) mma(sums[j][i], weights[2 * j], weights[2 * j + 1], x, pair);
    }
    if (run == 0) meanwhile();
  }
}

INLINE void sum_tile(PARAMETERS, WarpSums& sums, u8* memory, const Work& work, const Lines& lines, Corner own) {
  Factors* const table = (Factors*)(memory + STAGES * STAGE_BYTES);
  const bool has_rows = WARP_ROWS == 1 || (int)(own.row & -PART_M) < work.rows - work.row;
  const u32 stages = __cvta_generic_to_shared(memory);
  u32 reading = 0, writing = (STAGES - 1) * STAGE_BYTES;
  Index k = work.begin;

  const auto copy_ahead = [&] { copy_tile(ARGUMENTS, stages + writing, work, lines, k + (STAGES - 1) * TILE_K); };
  const auto for_tiles_of_table = [&](auto step) {
    ROLLED for (int tile = 0; tile < TABLE_TILES && k < work.end; ++tile, k += TILE_K) {
      asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
      BARRIER();
      if (has_rows) step(table + tile * (TILE_K / GROUP_K * LINES)); else copy_ahead();
      writing = reading;
      reading = reading == (STAGES - 1) * STAGE_BYTES ? 0 : reading + STAGE_BYTES;
    }
  };

  copy_tile(ARGUMENTS, stages, work, lines, k);
  // The first tile would wait for the others if the table were asked for after them.
  bool in_pairs = fill_table(ARGUMENTS, table, work, k, [&] {
    UNROLL for (int stage = 1; stage < STAGES - 1; ++stage) copy_tile(ARGUMENTS, stages + stage * STAGE_BYTES, work, lines, k + stage * TILE_K);
  });
  while (true) {
    if (!WEIGHTS_FLOAT && in_pairs) for_tiles_of_table([&](const Factors* factors) { multiply<IN_PAIRS>(sums, memory + reading, factors, own, copy_ahead); });
    else for_tiles_of_table([&](const Factors* factors) { multiply<WIDE>(sums, memory + reading, factors, own, copy_ahead); });
    if (k >= work.end) break;
    in_pairs = fill_table(ARGUMENTS, table, work, k, [] {});
  }
  asm volatile("cp.async.wait_all;" ::: "memory");  // for the zeros past the end
}

// Adds up the warps' sums, and shares them out again so that each thread has neighbours in a row.
INLINE void store_tile(PARAMETERS, const WarpSums& sums, f32* handed, const Work& work, Corner own) {
  constexpr int PITCH = LINES + 4;  // so that a warp writes to every bank
  typedef PACKET(f32, b_PART, 16) Neighbours;
  f32* const first = handed + (own.k / STEP_K * TILE_M + (own.row & -8) + threadIdx.x % 4 * 2) * PITCH + own.column;
  BARRIER();  // they lie where the tiles were
  UNROLL for (int j = 0; j < OCTETS; ++j)
    UNROLL for (int i = 0; i < PART_M / 4; ++i) first[(i / 2 * 8 + i % 2) * PITCH + octet_line(j)] = sums[j / 2][i / 2][j % 2 * 2 + i % 2];
  BARRIER();
  const i32x2 lane = pair_i32(threadIdx.x / b_LANES, threadIdx.x % b_LANES);
  if (lane.x >= a_LANES) return;
  Sum part[a_PART][WIDTH];
  UNROLL for (int i = 0; i < a_PART; ++i)
    UNROLL for (int member = 0; member < MEMBERS; ++member)
      UNROLL for (int depth = 0; depth < WARP_DEPTHS; ++depth) {
        const Neighbours more = *(const Neighbours*)&handed[(depth * TILE_M + a_index(lane.x, i)) * PITCH + member * TILE_N + b_index(lane.y, 0)];
        UNROLL for (int j = 0; j < b_PART; ++j) part[i][member * b_PART + j] = depth ? part[i][member * b_PART + j] + more.at[j] : more.at[j];
      }
  store_part(ARGUMENTS, part, work, lane);
}

KERNEL kernsmith_unpack(KERNEL_PARAMETERS) {
  SHARED(u8, memory);
  const u32 warp = threadIdx.x / 32, quad = threadIdx.x % 32 / 4;
  const Corner own = {warp / (WARP_COLUMNS * WARP_DEPTHS) % WARP_ROWS * PART_M + quad, warp % WARP_COLUMNS * PART_N + quad,
                      warp / WARP_COLUMNS % WARP_DEPTHS * STEP_K + threadIdx.x % 4 * LANE_K};
  if (AWAITS_FIRST) AWAIT_INPUTS();
  for (u32 turn = 0; turn < turns_of(ARGUMENTS); ++turn) {
    const Work work = work_of(ARGUMENTS, BLOCK, turn, TILE_M, TILE_N);
    if (!work.exists) continue;
    const Lines lines = locate(ARGUMENTS, work);
    WarpSums sums = {};
    if (!AWAITS_FIRST) {
      prefetch_weights(ARGUMENTS, work);
      AWAIT_INPUTS();
    }
    if (has_terms(&work)) sum_tile(ARGUMENTS, sums, memory, work, lines, own);
    store_tile(ARGUMENTS, sums, (f32*)memory, work, own);
    if (HAS_TURNS) BARRIER();  // the next turn's tiles lie where the sums are
  }
}
