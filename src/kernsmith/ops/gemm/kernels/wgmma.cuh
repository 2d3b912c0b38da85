// The main loop for Hopper.
//
//              full[stage]                                        boxes.cuh, turned_boxes.cuh or patch.cuh
//   producer --TMA--> ring of STAGES swizzled tiles --wgmma--> consumers' sums --epilogue--> D
//              <------------------------------ empty[stage]
//
// One thread produces. Each consumer warpgroup owns PART_M rows of the tile. A block stays on its multiprocessor and
// takes tile after tile, so the ring fills for the next while the last is stored. In a PAIR of blocks side by side, each
// fetches half of the operand that both need, and multicasts it. Or a cluster shares out K, as cluster_k.cuh says.
// K is counted in tiles of 128 bytes, unless groups divide it. A stack's members lie side by side, as one wide tile
// of B. Each has room for b_TILE columns, which is TILE_N in whole sixteens.
// With PINGPONG, each of two consumers owns every other tile, and multiplies while the other stores.

#include "scheduler.cl"
#if BY_BOXES && d_ALONG_ROWS
#include "turned_boxes.cuh"
#elif BY_BOXES
#include "boxes.cuh"
#else
#include "patch.cuh"
#endif

constexpr int PAIR = CLUSTER_M * CLUSTER_N, CLUSTER = PAIR * CLUSTER_K;
constexpr int PARTS = TILE_M / PART_M, CONSUMERS = PINGPONG ? 2 : PARTS, SLABS = PART_M / 64;
constexpr int WIDTH = MEMBERS * TILE_N, K_STEP = GROUPS_DEPTH ? TILE_K : 1;
constexpr int A_BYTES = TILE_M * 128, STAGE_BYTES = A_BYTES + MEMBERS * b_TILE * 128;
constexpr int TEAM = BY_BOXES && d_ALONG_ROWS ? 4 : 1;  // the warps that store together
constexpr int BUFFERS = WARP_BYTES / 2048;  // that they fill in turn
// Shared memory holds the tiles, each warp's patch or boxes, the scales, and the barriers.
constexpr int PATCHES_AT = STAGES * STAGE_BYTES, SCALES_AT = PATCHES_AT + 4 * CONSUMERS * WARP_BYTES, BARRIERS_AT = SCALES_AT + STAGES * SCALE_BYTES;

#include "ring.cuh"
#include "cluster_k.cuh"

using Ring = RingOf<STAGES, STAGE_BYTES>;

// The ring serves as the cluster's inbox. Such a cluster takes one unit. If that has several turns, the producer waits
// before each, until every warp has handed the ring back.
struct Cluster : ClusterSums<4 * PARTS> {
  static constexpr bool REFILLS = CLUSTER_K > 1 && HAS_TURNS;
  INLINE u32 drained() const { return barriers + BARRIER_BYTES; }
  INLINE void init() const {
    ClusterSums::init();
    if (REFILLS) barrier_init(drained(), 4 * PARTS);
  }
  INLINE void await_ring(const Work& work) { if (REFILLS && has_terms(&work)) await(drained(), parity), parity ^= 1; }
  INLINE void return_ring(const Work& work) const {
    if (!REFILLS || !has_terms(&work)) return;
    show_to_copy_engine();
    __syncwarp();
    if (THREAD % 32 == 0) arrive(drained());
  }
};

// A stage's parity cannot tell one lap of the ring from the next but one. So with PINGPONG, a consumer waits at its own
// barrier until the other has seen its last stage full.
struct Turnstile {
  u32 own, other, parity;
  INLINE void enter() { if (PINGPONG) await(own, parity), parity ^= 1; }
  INLINE void leave() const { if (PINGPONG && THREAD % 32 == 0) arrive(other); }
};

// An operand whose K is contiguous arrives as one box of 128-byte lines. Any other arrives as boxes of TILE_K lines,
// each of LINE bytes of the outer index. Blocks that share it fetch half each: of the boxes if they can, else of the lines.
template <int TILE, bool K_MAJOR, int LINE, int RANK, int SHARERS>
struct Operand {
  // Only the first `span` of the outer index are fetched. What lies in the rest gives sums that are never stored.
  static INLINE void load(u32 tile, const TensorMap& map, int outer, int span, const Index* at, u32 rank, u32 barrier) {
    constexpr int BREADTH = K_MAJOR ? TILE : LINE / 2, TAKERS = TILE / BREADTH % SHARERS ? 1 : SHARERS;
    const int line = SHARERS > TAKERS ? rank * (K_MAJOR ? span : TILE_K) / 2 : 0, k = at[0];
    UNROLL for (int box = 0; box < TILE / BREADTH; box += TAKERS) {
      const int i = (box + rank % TAKERS) * BREADTH;
      const Corner corner = {{K_MAJOR ? k : outer + i, (K_MAJOR ? outer : k) + line, (int)at[1], (int)at[2], (int)at[3]}};
      if (i == 0 || i < span) load_box<RANK, (SHARERS > 1)>(tile + i * 128 + line * LINE, map, corner, barrier);
    }
  }
  // The consumers zero the lines of K from `left` on, in so many tiles whose outer index is contiguous.
  static INLINE void clear(u8* tiles, int count, int left) {
    struct __align__(16) Piece { u32 words[4]; };
    for (int i = THREAD % (PARTS * 128); i < count * TILE * 8; i += PARTS * 128)
      if (i * 16 / LINE % TILE_K >= left) ((Piece*)tiles)[i] = {};
  }
  // Of what lies `offset` bytes into the ring's stage.
  static INLINE u64 describe(const Ring& ring, u32 offset) {
    return descriptor<LINE, K_MAJOR ? 16 : TILE_K * LINE>(ring.tiles + offset, ring.stage * (STAGE_BYTES / 16));
  }
  // Of its part from `outer` on, for one of the four steps along K.
  static INLINE u64 within(u64 whole, int outer, int step) { return moved_on(whole, outer * 128 + step * (K_MAJOR ? 32 : 16 * LINE)); }
};
using A = Operand<TILE_M, a_K_MAJOR, a_LINE, a_RANK, CLUSTER_N>;
using B = Operand<b_TILE, b_K_MAJOR, b_LINE, b_RANK, CLUSTER_M>;

INLINE Work block_work(PARAMETERS, u32 unit, u32 turn, u32 rank) {
  Work work = work_of(ARGUMENTS, unit, turn, CLUSTER_M * TILE_M, CLUSTER_N * TILE_N);
  work.row += rank % CLUSTER_M * TILE_M, work.column += rank % CLUSTER_N * TILE_N;
  return own_stretch(work, K_STEP);
}

// The copy engine takes longer over a line past the edge than over a real one, so a last tile is moved back inside.
// Where it then overlaps its neighbour, both find the same bits, and whole pieces of that are not stored again.
INLINE Index moved_row(PARAMETERS, const Work& work) { return LESSER(work.row, sizes.last_row); }
INLINE Index moved_column(PARAMETERS, const Work& work) { return LESSER(work.column, sizes.last_column); }

INLINE void produce(PARAMETERS, const TensorMap& a_map, const TensorMap* const (&b_maps)[MEMBERS], Ring ring, Cluster cluster, u32 rank) {
  if (AWAITS_FIRST) AWAIT_INPUTS();
  FOR_EACH_UNIT FOR_EACH_TURN {
    const Work work = block_work(ARGUMENTS, unit, turn, rank);
    if (!work.exists) continue;
    const Index row = moved_row(ARGUMENTS, work), column = moved_column(ARGUMENTS, work);
    const a_Place a_origin = a_batch(ARGUMENTS, work.batch);
    const b_Place b_origin = b_batch(ARGUMENTS, work.batch);
    if (!AWAITS_FIRST) AWAIT_INPUTS();
    cluster.await_ring(work);
    ROLLED for (Index k = work.begin; k < work.end; k += K_STEP, ring.advance()) {
      const a_Place a = a_sum(a_origin, a_depth(ARGUMENTS, k));
      const b_Place b = b_sum(b_origin, b_depth(ARGUMENTS, k));
      ring.await_empty();
      arrive_expecting(ring.full(), (sizes.a_span + MEMBERS * sizes.b_span) * 128);
      A::load(ring.tile(), a_map, row, sizes.a_span, a.at, rank, ring.full());
      UNROLL for (int member = 0; member < MEMBERS; ++member)
        B::load(ring.tile() + A_BYTES + member * b_TILE * 128, *b_maps[member], column, sizes.b_span, b.at, rank, ring.full());
    }
  }
  // The other block's consumers arrive on these barriers, so this block must outlive their last arrival.
  if (PAIR > 1) ROLLED for (int i = 0; i < STAGES; ++i, ring.advance()) ring.await_empty();
}

#if HAS_SCALES
#include "staged_scales.cuh"
#else
struct Factors {  // with no scales, they are ones
  static constexpr bool ARE_HELD = true;
  INLINE Factors(u8*, const Ring&, u32) {}
  INLINE int of(int, int) const { return 1; }
};
#endif

// A stage is free when every warp of the pair that reads it has said so.
INLINE void release(u32 empty) {
  const u32 lane = THREAD % 32;
  if (lane < PAIR) PAIR > 1 ? arrive_at(empty, lane) : arrive(empty);
}

// A group's last tile along K goes on into the next group, which must add nothing.
INLINE void clear_past(u8* memory, const Ring& ring, Index left) {
  if (left >= TILE_K) return;
  A::clear(memory + ring.stage * STAGE_BYTES, 1, left);
  B::clear(memory + ring.stage * STAGE_BYTES + A_BYTES, MEMBERS, left);
  show_to_copy_engine();
  named_barrier<PARTS * 128>();
}

INLINE Index steps_of(const Work& work) { return CEIL_DIV(work.end - work.begin, K_STEP); }

#if PROMOTES
// Tensor cores truncate as they add, 8-bit floats to about 14 bits, so the products of each piece of a stage join the
// sums apart. While one warpgroup adds, the other's products run. That leaves no time to spare between two pieces, so
// the next stage is awaited while the last piece's products run.
// `row` is where the warpgroup's part lies in the tile.
INLINE void multiply(Sum (&sums)[SLABS][WIDTH / 2], u8* memory, Ring& ring, Turnstile&, u32 row, const Work& work) {
  UNROLL for (int slab = 0; slab < SLABS; ++slab)
    UNROLL for (int i = 0; i < WIDTH / 2; ++i) sums[slab][i] = 0;
  if (!has_terms(&work)) return;
  ring.await_full();
  ROLLED for (Index left = steps_of(work); left > 0; --left) {
    const Factors factors(memory, ring, row);
    const u64 a = A::describe(ring, row * 128), b = B::describe(ring, A_BYTES);
    const u32 empty = ring.empty();
    ring.advance();
    UNROLL for (int slab = 0; slab < SLABS; ++slab)
      UNROLL for (int column = 0; column < WIDTH; column += WGMMA_N) {
        const bool is_last = slab == SLABS - 1 && column + WGMMA_N == WIDTH;
        Product products[WGMMA_N / 2];
        begin_products();
        UNROLL for (int step = 0; step < 4; ++step)
          wgmma(products, A::within(a, 64 * slab, step), B::within(b, column, step), step);
        commit_products();
        if (is_last && left > 1) ring.await_full();
        await_products<0>();
        settle(products);
        if (is_last && Factors::ARE_HELD) release(empty);
        UNROLL for (int i = 0; i < WGMMA_N / 2; ++i) sums[slab][column / 2 + i] += products[i] * factors.of(slab, column / 2 + i);
        if (is_last && !Factors::ARE_HELD) __syncwarp(), release(empty);
      }
  }
}
#else
// A stage's products are queued before those of the stage before it are awaited.
INLINE void multiply(Sum (&sums)[SLABS][WIDTH / 2], u8* memory, Ring& ring, Turnstile& turnstile, u32 row, const Work& work) {
  const Index tiles = steps_of(work);
  if (SUMS_MAY_BE_EMPTY)
    UNROLL for (int slab = 0; slab < SLABS; ++slab)
      UNROLL for (int i = 0; i < WIDTH / 2; ++i) sums[slab][i] = 0;
  u32 before = 0;
  turnstile.enter();
  ROLLED for (Index k = 0; k < tiles; ++k, ring.advance()) {
    ring.await_full();
    if (GROUPS_DEPTH) clear_past(memory, ring, work.end - work.begin - k * TILE_K);
    const u64 a = A::describe(ring, row * 128), b = B::describe(ring, A_BYTES);
    begin_products();
    UNROLL for (int step = 0; step < 4; ++step)
      UNROLL for (int slab = 0; slab < SLABS; ++slab)
        wgmma(sums[slab], A::within(a, 64 * slab, step), B::within(b, 0, step), k || step);
    commit_products();
    if (k == tiles - 1) turnstile.leave();
    await_products<1>();
    if (k) release(before);
    before = ring.empty();
  }
  await_products<0>();
  UNROLL for (int slab = 0; slab < SLABS; ++slab) settle(sums[slab]);
  has_terms(&work) ? release(before) : turnstile.leave();
}
#endif

// The epilogue's operands are asked into the caches now, so that they wait there when the sums are ready.
INLINE void prefetch_operands(PARAMETERS, Index batch, Index first_row, Index first_column) {
  const Index row = first_row + THREAD % 16;
  UNROLL for (int i = 0; i < TILE_N; i += 128) {
    const Index column = first_column + i + THREAD % 32 / 16 * 64;
    if (row < sizes.rows && column < sizes.columns)
      d_prefetch(ARGUMENTS, d_sum(d_batch(ARGUMENTS, batch), d_sum(d_row(ARGUMENTS, row), d_column(ARGUMENTS, column))));
  }
}

KERNEL kernsmith_wgmma(KERNEL_PARAMETERS) {
  SHARED(u8, memory);
  u8* const patches = memory + PATCHES_AT;
  Ring ring = {shared_address(memory), shared_address(memory + BARRIERS_AT), 0, 0};
  const u32 warp = __shfl_sync(~0u, threadIdx.x / 32, 0), rank = PAIR > 1 ? rank_in_cluster() : 0;
  const u32 turnstiles = ring.barriers + Ring::BARRIER_BYTES;
  Cluster cluster = {{ring.tiles, turnstiles, 0}};  // whose consumers never take turns
  const TensorMap* const b_maps[] = {B_MAPS};
#if BY_BOXES
  const TensorMap* const e_maps[] = {E_MAPS};
#endif

  if (warp == 0 && elected()) {
    ring.init(1 + 3 * HAS_SCALES, 4 * PARTS * PAIR), cluster.init();
    if (PINGPONG) barrier_init(turnstiles, 4), barrier_init(turnstiles + 8, 4);
    publish_barriers();
  } else if (warp == 1 && elected()) {
    prefetch_map(a_map);
    UNROLL for (int member = 0; member < MEMBERS; ++member) prefetch_map(*b_maps[member]);
#if BY_BOXES
    UNROLL for (int output = 0; output < OUTPUTS; ++output) prefetch_map(*e_maps[output]);
#endif
  }
  if (CLUSTER > 1) cluster_barrier(); else BARRIER();

  if (warp >= 4 * CONSUMERS) {
    become_producer();
    if (warp == 4 * CONSUMERS && elected()) produce(ARGUMENTS, a_map, b_maps, ring, cluster, rank);
#if HAS_SCALES
    if (warp > 4 * CONSUMERS) produce_scales(ARGUMENTS, memory, ring, rank, warp % 4);
#endif
  } else {
    become_consumer();
    const u32 side = PINGPONG ? warp / 4 : 0, in_tile = warp - 4 * side, row = in_tile / 4 * PART_M;
    u8* const patch = patches + warp / TEAM * TEAM * WARP_BYTES;
    Turnstile turnstile = {turnstiles + 8 * side, turnstiles + 8 * !side, !side};
    [[maybe_unused]] u32 box = 0, taken = 0;
    AWAIT_INPUTS();
    FOR_EACH_UNIT FOR_EACH_TURN {
      const Work work = block_work(ARGUMENTS, unit, turn, rank);
      if (!work.exists) continue;
      if (PINGPONG && taken++ % 2 != side) { ring.skip(steps_of(work)); continue; }
      const Index row_slot = (work.row_run * CLUSTER_M + rank % CLUSTER_M) * 4 * CONSUMERS + warp;
      const Index column_slot = (work.column_run * CLUSTER_N + rank % CLUSTER_N) * (1 + PINGPONG) + side;
      const Index first_row = moved_row(ARGUMENTS, work) + row + warp % 4 * 16;
      Strip strip = {work.batch, first_row, moved_column(ARGUMENTS, work), work.column, work.rows, row_slot, column_slot};
      UNROLL for (int slab = 0; slab < SLABS; ++slab) prefetch_operands(ARGUMENTS, work.batch, first_row + 64 * slab, strip.column);
      Sum sums[SLABS][WIDTH / 2];
      cluster.return_ring(work);
      multiply(sums, memory, ring, turnstile, row, work);
      if (!cluster.join(sums, warp) || !JOIN_STRETCHES(PAIR * 4 * PARTS, sums, work, rank * 4 * PARTS + in_tile)) continue;
      UNROLL for (int slab = 0; slab < SLABS; ++slab) {
        strip.row = first_row + 64 * slab;
        const Index team_row = strip.row - (int)(warp % TEAM * 16);
        if (team_row + TEAM * 16 <= work.row || team_row >= work.rows) continue;
#if BY_BOXES
        store_in_boxes<TILE_N, BUFFERS>(ARGUMENTS, sums[slab], e_maps, shared_address(patch), box, strip);
#else
        store_through_patch<TILE_N>(ARGUMENTS, sums[slab], (Sum*)patch, strip);
#endif
      }
    }
    if (BY_BOXES && THREAD % 32 == 0) await_stores<0>();  // shared memory goes with the block
  }
}
