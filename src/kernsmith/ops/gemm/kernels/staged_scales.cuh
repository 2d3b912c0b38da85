// Scales that vary along K, for Hopper's loop. They travel with the tiles, so that no consumer waits for global memory.
//
//   global --two warps for the rows, one for the columns--> each stage's StageScales --Factors--> sums += products x factor
//
// Those three warps are the rest of the producer's warpgroup. Each arrives on a stage's full barrier, as the producer does.

constexpr int COLUMN_SCALES = WIDTH / SCALE_COLUMNS;
struct __align__(8) StageScales { f32 of_rows[TILE_M], of_columns[COLUMN_SCALES]; };
static_assert(sizeof(StageScales) == SCALE_BYTES, "the launch leaves room for them");

INLINE StageScales& scales_of(u8* memory, const Ring& ring) { return ((StageScales*)(memory + SCALES_AT))[ring.stage]; }

// LANES threads copy COUNT scales for each step. They load those of several steps at once, since a step may be shorter than a load.
template <int COUNT, int LANES, class Load, class Place>
INLINE void stage_scales(const Work& work, Ring& ring, int lane, Load load, Place place) {
  constexpr int EACH = CEIL_DIV(COUNT, LANES), STEPS = GREATER(8 / EACH, 1);
  ROLLED for (Index k = work.begin; k < work.end; k += STEPS) {
    f32 held[STEPS][EACH];
    UNROLL for (int step = 0; step < STEPS; ++step)
      UNROLL for (int i = 0; i < EACH; ++i) held[step][i] = load(LESSER(lane + i * LANES, COUNT - 1), LESSER(k + step, work.end - 1) * TILE_K);
    UNROLL for (int step = 0; step < STEPS; ++step) {
      if (k + step >= work.end) break;
      ring.await_empty();
      UNROLL for (int i = 0; i < EACH; ++i)
        if (lane + i * LANES < COUNT) place()[lane + i * LANES] = held[step][i];
      __syncwarp();
      if (THREAD % 32 == 0) arrive(ring.full());
      ring.advance();
    }
  }
}

// `warp` is from 1 to 3. An index past the edge is clamped, since its sum is never stored.
INLINE void produce_scales(PARAMETERS, u8* memory, Ring ring, u32 rank, u32 warp) {
  AWAIT_INPUTS();
  FOR_EACH_UNIT FOR_EACH_TURN {
    const Work work = block_work(ARGUMENTS, unit, turn, rank);
    if (!work.exists) continue;
    const auto of_row = [&](int i, Index k) {
      const sa_Place line = sa_sum(sa_batch(ARGUMENTS, work.batch), sa_outer(ARGUMENTS, LESSER(work.row + i, sizes.rows - 1)));
      const sa_Raw raw = sa_fetch(ARGUMENTS, sa_sum(line, sa_depth(ARGUMENTS, k)));
      return sa_value(ARGUMENTS, &raw, 0);
    };
    const auto of_column = [&](int i, Index k) {
      const Index column = LESSER(work.column + i * SCALE_COLUMNS % TILE_N, sizes.columns - 1);
      const sb_Raw raw = sb_fetch(ARGUMENTS, sb_sum(sb_sum(sb_batch(ARGUMENTS, work.batch), sb_outer(ARGUMENTS, column)), sb_depth(ARGUMENTS, k)));
      f32 value = sb_value(ARGUMENTS, &raw, 0);
      UNROLL for (int member = 1; member < MEMBERS; ++member)
        if (i * SCALE_COLUMNS / TILE_N == member) value = sb_value(ARGUMENTS, &raw, member);
      return value;
    };
    if (warp == 1) stage_scales<COLUMN_SCALES, 32>(work, ring, THREAD % 32, of_column, [&] { return scales_of(memory, ring).of_columns; });
    else stage_scales<TILE_M, 64>(work, ring, THREAD % 64, of_row, [&] { return scales_of(memory, ring).of_rows; });
  }
}

// What a lane's products of one stage are multiplied by. Its rows and columns are as in patch.cuh. Where neighbouring
// columns share a scale, the scales are few and are held in registers. Others are read as they are needed.
struct Factors {
  static constexpr bool ARE_HELD = SCALE_COLUMNS >= 16;
  f32 of_rows[SLABS][2], of_blocks[ARE_HELD ? COLUMN_SCALES : 1];
  const f32* of_columns;

  INLINE Factors(u8* memory, const Ring& ring, u32 row) {
    const StageScales& scales = scales_of(memory, ring);
    UNROLL for (int i = 0; i < 2 * SLABS; ++i) of_rows[i / 2][i % 2] = scales.of_rows[row + i / 2 * 64 + THREAD % 128 / 32 * 16 + i % 2 * 8 + THREAD % 32 / 4];
    if (ARE_HELD) UNROLL for (int i = 0; i < COLUMN_SCALES; ++i) of_blocks[i] = scales.of_columns[i];
    of_columns = scales.of_columns;
  }
  // Of the lane's i-th sum in a slab.
  INLINE f32 of(int slab, int i) const {
    const int block = i / 4 * 8 / SCALE_COLUMNS, within = SCALE_COLUMNS == 1 ? THREAD % 4 * 2 + i % 2 : 0;
    return of_rows[slab][i / 2 % 2] * (ARE_HELD ? of_blocks[block] : of_columns[block + within]);
  }
};
