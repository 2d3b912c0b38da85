// Hopper's main loop for quantised weights. wgmma takes its A from registers, so the operands change places.
//
//   weights      --TMA--> ring of slots --> registers --unpack--> wgmma's A, in slabs of 64 columns
//   activations  --TMA--> the same slots -----------------------> wgmma's B, all the tile's rows at once
//   scales, zeros --a few slots ahead--> a lane of each quad --shuffle--> the others
//
// One thread produces. A slot is PART_K deep, and a tile of K fills one for each team of consumers. Within a team, each
// warpgroup owns PART_N columns of every member. At the end, the first team adds the others' sums to its own, in a
// fixed order, and stores them from its registers. The blocks of a cluster share out K too, as cluster_k.cuh says.

#include "scheduler.cl"
#include "weights.cuh"

// A slab's lines g and g + 8 are given neighbouring columns, so that a lane can store them together.
INLINE int a_index(int lane, int i) { return i / 2 * 8 + lane * 2 + i % 2; }
INLINE int b_index(int lane, int j) { return lane / 32 * PART_N + j / 2 * 64 + lane % 32 * 2 + j % 2; }
#include "part.cl"

constexpr int TEAMS = TILE_K / PART_K, TEAM_THREADS = TILE_N / PART_N * 128, CONSUMERS = TEAMS * TILE_N / PART_N;
constexpr int SLABS = WIDTH / 2, SLOTS = STAGES * TEAMS, CLUSTER = CLUSTER_K;
constexpr int BOX_K = 64, BOX_BYTES = TILE_M * 128, b_LINE = PART_K * WEIGHT_BITS / 8;
constexpr int a_BYTES = PART_K / BOX_K * BOX_BYTES, SLOT_BYTES = a_BYTES + MEMBERS * TILE_N * b_LINE;
constexpr int STEP_K = 16, CHUNK_K = 128 / WEIGHT_BITS;

#include "ring.cuh"
#include "cluster_k.cuh"

// Products are committed in batches. Without the registers for two of those, ptxas would wait for each product.
constexpr int BATCH_K = SLABS == 1 && TILE_M / 2 + 88 <= CONSUMER_REGISTERS ? 64 : 32;

typedef f32 Sums[SLABS][TILE_M / 2];
using Ring = RingOf<SLOTS, SLOT_BYTES>;
using Cluster = ClusterSums<TEAM_THREADS / 32>;

INLINE Work block_work(PARAMETERS, u32 unit, u32 turn) { return own_stretch(work_of(ARGUMENTS, unit, turn, TILE_M, TILE_N), TILE_K); }

// ---- the producer

INLINE Corner weights_corner(PARAMETERS, const Work& work, Index k) {
  const b_Place rest = b_batch(ARGUMENTS, work.batch);
  return {{(int)(k >> (WEIGHT_BITS == 4)), (int)work.column, (int)rest.at[0], (int)rest.at[1], (int)rest.at[2]}};
}

INLINE void fill_slot(PARAMETERS, const TensorMap& a_map, const TensorMap* const (&b_maps)[MEMBERS], const Ring& ring, const Work& work, Index k) {
  const a_Place rest = a_batch(ARGUMENTS, work.batch);
  arrive_expecting(ring.full(), sizes.a_span * PART_K * 2 + MEMBERS * sizes.b_span * b_LINE);
  UNROLL for (int member = 0; member < MEMBERS; ++member)
    load_box<b_RANK, false>(ring.tile() + a_BYTES + member * TILE_N * b_LINE, *b_maps[member], weights_corner(ARGUMENTS, work, k), ring.full());
  UNROLL for (int box = 0; box < PART_K / BOX_K; ++box) {
    const Corner corner = {{(int)k + box * BOX_K, (int)work.row, (int)rest.at[0], (int)rest.at[1], (int)rest.at[2]}};
    load_box<a_RANK, false>(ring.tile() + box * BOX_BYTES, a_map, corner, ring.full());
  }
}

INLINE void produce(PARAMETERS, const TensorMap& a_map, const TensorMap* const (&b_maps)[MEMBERS], Ring ring) {
  if (AWAITS_FIRST) AWAIT_INPUTS();
  FOR_EACH_UNIT FOR_EACH_TURN {
    const Work work = block_work(ARGUMENTS, unit, turn);
    if (!work.exists || work.begin == work.end) continue;
    if (!AWAITS_FIRST && unit == FIRST_UNIT)  // memory has little to do while the kernel before this one ends
      ROLLED for (Index k = 0; k < LESSER(work.end - work.begin, sizes.prefetch_depth); k += PART_K)
        UNROLL for (int member = 0; member < MEMBERS; ++member) prefetch_box<b_RANK>(*b_maps[member], weights_corner(ARGUMENTS, work, work.begin + k));
    if (!AWAITS_FIRST) AWAIT_INPUTS();
    const Index slots = CEIL_DIV(work.end - work.begin, TILE_K) * TEAMS;
    ROLLED for (Index slot = 0; slot < slots; ++slot, ring.advance()) {
      ring.await_empty();
      fill_slot(ARGUMENTS, a_map, b_maps, ring, work, work.begin + slot * PART_K);
    }
  }
}

// ---- the consumers

INLINE bool all_of_warpgroup(bool vote) {
  u32 all;
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; bar.red.and.pred p, %2, 128, p; selp.u32 %0, 1, 0, p; }"
               : "=r"(all) : "r"((u32)vote), "r"(2 + threadIdx.x / 128));
  return __ballot_sync(~0u, all);  // so the compiler knows that a warp does not diverge
}

// wgmma's descriptor of a slot's activations from `k` on.
INLINE u64 activations_at(u32 slot, int k) { return moved_on(descriptor<128, 16>(slot, 0), k / BOX_K * BOX_BYTES + k % BOX_K * 2); }

// The factors of a quad's columns, for a round of its team's slots. Its lanes take those of each group and column in turn.
// A load waits behind all that the copy engine has asked for, which takes longer than one slot's products do.
struct QuadFactors {
  static constexpr int OF_SLOT = PART_K / GROUP_K * b_PART, COUNT = GREATER(OF_SLOT, 8), ROUND = COUNT / OF_SLOT, PASSES = COUNT / 4;
  struct Fetched { factors_Raw at[PASSES]; };
  Factors held[PASSES][MEMBERS];
  u32 first_holder;  // of the present slot's

  static INLINE u32 entry(int pass) { return 4 * pass + threadIdx.x % 4; }
  static INLINE int depth(int pass) { return entry(pass) / OF_SLOT * TILE_K + entry(pass) % OF_SLOT / b_PART * GROUP_K; }

  static INLINE Fetched fetch(PARAMETERS, const Work& work, int lane, Index k) {
    Fetched fetched;
    UNROLL for (int pass = 0; pass < PASSES; ++pass) {
      const factors_Place outer = factors_outer(ARGUMENTS, LESSER(work.column + b_index(lane, entry(pass) % b_PART), sizes.columns - 1));
      const factors_Place along = factors_depth(ARGUMENTS, LESSER(k + depth(pass), work.end - 1));
      fetched.at[pass] = factors_fetch(ARGUMENTS, factors_sum(factors_batch(ARGUMENTS, work.batch), factors_sum(outer, along)));
    }
    return fetched;
  }

  // Returns whether the method suits the whole warpgroup, whose warps must all issue the same wgmma.
  // Past what is `left` of K the scales are 0, and so are the weights.
  template <Method METHOD>
  INLINE bool hold(PARAMETERS, const Fetched& fetched, Index left) {
    if (WEIGHTS_FLOAT && METHOD != WIDE) return false;
    bool suited = true;
    UNROLL for (int pass = 0; pass < PASSES; ++pass)
      UNROLL for (int member = 0; member < MEMBERS; ++member) {
        const f32 scale = depth(pass) < left ? factors_value(ARGUMENTS, &fetched.at[pass], member) : 0;
        const f32 zero = factors_value(ARGUMENTS, &fetched.at[pass], MEMBERS + member);
        suited &= suits<METHOD>(scale, zero);
        held[pass][member] = factors_of<METHOD>(scale, zero);
      }
    first_holder = threadIdx.x % 32 / 4 * 4;
    return METHOD == WIDE || all_of_warpgroup(suited);
  }

  // Of a lane's j-th column, counting through the members.
  INLINE Factors of(int group, int j) const {
    const int i = group * b_PART + j % b_PART;
    const Factors own = held[i / 4][j / b_PART];
    return {__shfl_sync(~0u, own.scale, first_holder + i % 4), __shfl_sync(~0u, own.offset, first_holder + i % 4)};
  }

  INLINE void next_slot() {
    constexpr int USED = CEIL_DIV(OF_SLOT, 4);
    first_holder ^= OF_SLOT % 4;
    if (first_holder % 4) return;
    UNROLL for (int pass = USED; pass < PASSES; ++pass)
      UNROLL for (int member = 0; member < MEMBERS; ++member) held[pass - USED][member] = held[pass][member];
  }
};

// Of every eight neighbours along K, wgmma wants the pair at a lane's place in its quad. So all four read the same chunks.
INLINE Stored stored_pair(const Words* chunks, int eight) {
  const u32 place = threadIdx.x % 4;
  if (WEIGHT_BITS == 4) return nibbles_at(chunks[eight / 4].at[eight % 4], place);
  const u32* const words = &chunks[eight / 2].at[eight % 2 * 2];
  if (WEIGHTS_FLOAT) return {pick_bytes(words[0], words[1], 0x10 + 0x22 * place)};
  return {(pick_bytes(words[0], words[1], 0x100 + 0x202 * place) ^ SHIFT * TWICE) & 0xff * TWICE};
}

// A lane's weights for one batch of products.
struct Batch {
  Words packed[WIDTH][BATCH_K / CHUNK_K];
  Factors factors[WIDTH][CEIL_DIV(BATCH_K, GROUP_K)];

  // `first` is the first chunk of the lane's first line. The swizzle moves a line's chunks by the address's next bits.
  INLINE void read(u32 first, const QuadFactors& quad, int k) {
    UNROLL for (int j = 0; j < WIDTH; ++j) {
      const u32 line = j / b_PART * TILE_N + j % b_PART / 2 * 64 + j % 2, flip = b_LINE == 128 && j % 2;
      UNROLL for (int i = 0; i < BATCH_K / CHUNK_K; ++i) packed[j][i] = words_at((first ^ (k / CHUNK_K + i ^ flip) * 16) + line * b_LINE);
      if (k % GROUP_K == 0)
        UNROLL for (int i = 0; i < CEIL_DIV(BATCH_K, GROUP_K); ++i) factors[j][i] = quad.of(k / GROUP_K + i, j);
    }
  }
};

// Adds a slot to the sums of the tile's first ROWS rows. A batch is unpacked while the one before it is multiplied.
template <Method METHOD, int ROWS>
INLINE void multiply(Sums& sums, u32 slot, u32 first_chunk, const QuadFactors& quad) {
  Batch batch;
  batch.read(slot + first_chunk, quad, 0);
  UNROLL for (int k = 0; k < PART_K; k += BATCH_K) {
    u32 weights[BATCH_K / STEP_K][SLABS][4];
    UNROLL for (int eight = 0; eight < BATCH_K / 8; ++eight)
      UNROLL for (int j = 0; j < WIDTH; ++j)
        weights[eight / 2][j / 2][eight % 2 * 2 + j % 2] = unpacked<METHOD>(stored_pair(batch.packed[j], eight), batch.factors[j][8 * eight / GROUP_K]);
    if (k + BATCH_K < PART_K) batch.read(slot + first_chunk, quad, k + BATCH_K);
    begin_products();
    UNROLL for (int step = 0; step < BATCH_K / STEP_K; ++step)
      UNROLL for (int slab = 0; slab < SLABS; ++slab) wgmma<ROWS>(sums[slab], weights[step][slab], activations_at(slot, k + step * STEP_K));
    commit_products();
    if (k + BATCH_K < PART_K) await_products<1>();
  }
  await_products<0>();
  UNROLL for (int slab = 0; slab < SLABS; ++slab) settle(sums[slab]);
}

// A group's last tile is seldom full, and takes the narrowest instruction that covers its rows.
template <Method METHOD, int ROWS = TILE_M>
INLINE void sum_round(Sums& sums, Ring& ring, QuadFactors& quad, u32 first_chunk, Index rows, Index left) {
  if constexpr (ROWS > ROW_STEP && METHOD != WIDE)
    if (rows <= ROWS - ROW_STEP) return sum_round<METHOD, ROWS - ROW_STEP>(sums, ring, quad, first_chunk, rows, left);
  const int depth = LESSER(left, QuadFactors::ROUND * TILE_K);
  int k = 0;
  ROLLED do {
    ring.await_full();
    multiply<METHOD, ROWS>(sums, ring.tile(), first_chunk, quad);
    if (THREAD % 32 == 0) arrive(ring.empty());
    ring.advance(TEAMS);
    quad.next_slot();
  } while ((k += TILE_K) < depth);
}

INLINE void sum_tile(PARAMETERS, Sums& sums, Ring& ring, const Work& work, int team, int lane) {
  constexpr int ROUND_K = QuadFactors::ROUND * TILE_K;
  const u32 line = b_index(lane, 0) * b_LINE, first_chunk = a_BYTES + line + line / 128 % (b_LINE / 16) * 16;
  QuadFactors quad;
  auto next = quad.fetch(ARGUMENTS, work, lane, work.begin + team * PART_K);
  ROLLED for (Index k = work.begin; k < work.end; k += ROUND_K) {
    const Index rows = work.rows - work.row, left = work.end - k, own_left = left - team * PART_K;
    const auto fetched = next;
    next = quad.fetch(ARGUMENTS, work, lane, k + ROUND_K + team * PART_K);
    if (quad.hold<FUSED>(ARGUMENTS, fetched, own_left)) sum_round<FUSED>(sums, ring, quad, first_chunk, rows, left);
    else if (quad.hold<IN_PAIRS>(ARGUMENTS, fetched, own_left)) sum_round<IN_PAIRS>(sums, ring, quad, first_chunk, rows, left);
    else if (quad.hold<WIDE>(ARGUMENTS, fetched, own_left)) sum_round<WIDE>(sums, ring, quad, first_chunk, rows, left);
  }
}

// The other teams leave their sums in the inbox. Returns whether this is the first, which adds them to its own.
INLINE bool join_teams(Sums& sums, u8* inbox, int team) {
  typedef PACKET(f32, 4, 16) Four;
  constexpr int COUNT = SLABS * TILE_M / 8;
  const auto four_of = [&](int i) { return &sums[i % SLABS][i % COUNT / SLABS * 4]; };
  Four* const own = (Four*)inbox + threadIdx.x % TEAM_THREADS;
  named_barrier<TEAMS * TEAM_THREADS>();  // the last tile's have been read
  if (team)
    UNROLL for (int i = 0; i < COUNT; ++i) {
      const f32* const four = four_of(i);
      own[((team - 1) * COUNT + i) * TEAM_THREADS] = {{four[0], four[1], four[2], four[3]}};
    }
  named_barrier<TEAMS * TEAM_THREADS>();
  if (team) return false;
  UNROLL for (int i = 0; i < (TEAMS - 1) * COUNT; ++i) {
    const Four more = own[i * TEAM_THREADS];
    UNROLL for (int j = 0; j < 4; ++j) four_of(i)[j] += more.at[j];
  }
  return true;
}

INLINE void consume(PARAMETERS, Ring ring, Cluster cluster, u8* inbox, u32 warp) {
  const int team = warp / (TEAM_THREADS / 32), lane = threadIdx.x % TEAM_THREADS / 4;
  ring.stage = team;
  if (AWAITS_FIRST) AWAIT_INPUTS();
  FOR_EACH_UNIT FOR_EACH_TURN {
    const Work work = block_work(ARGUMENTS, unit, turn);
    if (!work.exists) continue;
    Sums sums = {};
    if (!AWAITS_FIRST) AWAIT_INPUTS();
    if (work.begin < work.end) sum_tile(ARGUMENTS, sums, ring, work, team, lane);
    if (TEAMS > 1 && !join_teams(sums, inbox, team) || !cluster.join(sums, warp)) continue;
    Sum part[a_PART][WIDTH];
    UNROLL for (int i = 0; i < a_PART; ++i)
      UNROLL for (int j = 0; j < WIDTH; ++j) part[i][j] = sums[j / 2][i / 2 * 4 + j % 2 * 2 + i % 2];
    store_part(ARGUMENTS, part, work, pair_i32(threadIdx.x % 4, lane));
  }
}

KERNEL kernsmith_unpack_wgmma(KERNEL_PARAMETERS) {
  SHARED(u8, memory);
  // What comes from a shuffle is kept in a uniform register, and is not worked out again for each slot.
  const u32 warp = __shfl_sync(~0u, threadIdx.x / 32, 0), slots = __shfl_sync(~0u, shared_address(memory), 0);
  constexpr int INBOX_AT = SLOTS * SLOT_BYTES + Ring::BARRIER_BYTES + Cluster::BARRIER_BYTES;
  const Ring ring = {slots, slots + SLOTS * SLOT_BYTES, 0, 0};
  const Cluster cluster = {slots + INBOX_AT, ring.barriers + Ring::BARRIER_BYTES, 0};
  const TensorMap* const b_maps[] = {B_MAPS};

  if (warp == 0 && elected()) {
    ring.init(1, TEAM_THREADS / 32), cluster.init();
    publish_barriers();
  } else if (warp == 1 && elected()) {
    prefetch_map(a_map);
    UNROLL for (int member = 0; member < MEMBERS; ++member) prefetch_map(*b_maps[member]);
  }
  if (CLUSTER > 1) cluster_barrier(); else BARRIER();

  if (warp >= 4 * CONSUMERS) {
    become_producer();
    if (warp == 4 * CONSUMERS && elected()) produce(ARGUMENTS, a_map, b_maps, ring);
  } else {
    become_consumer();
    consume(ARGUMENTS, ring, cluster, memory + INBOX_AT, warp);
  }
}
