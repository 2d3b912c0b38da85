// Storing tensor-core sums. A warp holds 16 rows, and each lane two neighbours in every eight columns of rows
// lane / 4 and lane / 4 + 8. They pass through a patch of shared memory that is the warp's own, and leave as whole
// vectors along D's contiguous direction, with the epilogue's operands read the same way.

constexpr int PATCH_ROWS = 16, PATCH_COLUMNS = 32, PATCH_BYTES = PATCH_ROWS * PATCH_COLUMNS * sizeof(Sum);

// Runs of four are swizzled, so that neither the pairs that go in nor the vectors that come out share a bank.
INLINE int patch_slot(int row, int column) { return row * PATCH_COLUMNS + (column ^ ((row % 4 * 2 ^ row % 2) * 4)); }

#if REDUCES
// Merges the totals of the lanes that differ only in the bits from FIRST up to LAST. Each of them gets the whole.
template <u32 FIRST, u32 LAST, class Total, class Merge>
INLINE Total across_lanes(Total total, Merge merge) {
  UNROLL for (u32 bit = FIRST; bit < LAST; bit *= 2) {
    union { Total total; u32 words[sizeof(Total) / 4]; } other = {total};
    UNROLL for (int i = 0; i < sizeof(Total) / 4; ++i) other.words[i] = __shfl_xor_sync(~0u, other.words[i], bit);
    total = merge(total, other.total);
  }
  return total;
}
#endif

// `sums` has COLUMNS / 2 for each member.
template <int COLUMNS>
INLINE void store_through_patch(PARAMETERS, const Sum (&sums)[MEMBERS * COLUMNS / 2], Sum* patch, Strip strip) {
  constexpr int WIDTH = COLUMNS % PATCH_COLUMNS ? 16 : PATCH_COLUMNS, RUN = d_ALONG_ROWS ? 1 : LESSER(d_VECTOR, 4);
  constexpr u32 LANES = (d_ALONG_ROWS ? PATCH_ROWS : WIDTH) / d_VECTOR, PASSES = PATCH_ROWS * WIDTH / d_VECTOR / 32;
  typedef PACKET(Sum, 2, 2 * sizeof(Sum)) Two;
  typedef PACKET(Sum, RUN, LESSER(RUN * sizeof(Sum), 16)) Run;
  const u32 lane = THREAD % 32;
  const d_Place origin = d_batch(ARGUMENTS, strip.batch);
  const auto is_within = [](int base, int column) { return COLUMNS % WIDTH == 0 || base + column < COLUMNS; };
#if REDUCES
  row_Total row_totals[PASSES];
  UNROLL for (int pass = 0; pass < PASSES; ++pass) row_totals[pass] = row_start();
#endif

  UNROLL for (int base = 0; base < COLUMNS; base += WIDTH) {
    if (strip.column + base >= sizes.columns) break;
    if (strip.column + base + WIDTH <= strip.own_column) continue;
    d_Place places[PASSES];
    d_Raw operands[PASSES];
    i32x2 at[PASSES];
    bool exists[PASSES];
    UNROLL for (int pass = 0; pass < PASSES; ++pass) {
      const int line = lane / LANES + pass * 32 / LANES, along = lane % LANES * d_VECTOR;
      at[pass] = d_ALONG_ROWS ? pair_i32(along, line) : pair_i32(line, along);
      const Index row = strip.row + at[pass].x, column = strip.column + base + at[pass].y;
      exists[pass] = row < strip.rows && column < sizes.columns && is_within(base, at[pass].y);
      places[pass] = d_sum(origin, d_sum(d_row(ARGUMENTS, row), d_column(ARGUMENTS, column)));
      if (exists[pass]) operands[pass] = d_fetch(ARGUMENTS, places[pass]);
    }
#if REDUCES
    column_Total column_totals[d_VECTOR];
    UNROLL for (int i = 0; i < d_VECTOR; ++i) column_totals[i] = column_start();
#endif
    Sum values[PASSES][MEMBERS * d_VECTOR];
    UNROLL for (int member = 0; member < MEMBERS; ++member) {
      const Sum* const own = &sums[(member * COLUMNS + base) / 2];
      UNROLL for (int i = 0; i < WIDTH / 2; i += 2)
        if (is_within(base, 2 * i)) *(Two*)&patch[patch_slot(lane / 4 + i % 4 * 4, i / 4 * 8 + lane % 4 * 2)] = {{own[i], own[i + 1]}};
      __syncwarp();
      UNROLL for (int pass = 0; pass < PASSES; ++pass) {
        UNROLL for (int i = 0; i < d_VECTOR; i += RUN) {
          const Run run = *(const Run*)&patch[patch_slot(at[pass].x + (d_ALONG_ROWS ? i : 0), at[pass].y + (d_ALONG_ROWS ? 0 : i))];
          UNROLL for (int j = 0; j < RUN; ++j) values[pass][member * d_VECTOR + i + j] = run.at[j];
        }
        if (member < MEMBERS - 1 || !exists[pass]) continue;
        d_store(ARGUMENTS, places[pass], &operands[pass], values[pass]);
#if REDUCES
        row_absorb(ARGUMENTS, &row_totals[pass], &operands[pass], values[pass]);
        column_absorb(ARGUMENTS, column_totals, &operands[pass], values[pass]);
#endif
      }
      __syncwarp();
    }
#if COLUMN_TOTALS
    UNROLL for (int i = 0; i < d_VECTOR; ++i) {
      const column_Total total = across_lanes<LANES, 32>(column_totals[i], column_merge);
      const Index column = strip.column + base + at[0].y + i;
      if (lane < LANES && column < sizes.columns && is_within(base, at[0].y)) column_deposit(ARGUMENTS, strip.batch, column, strip.row_slot, total);
    }
#endif
  }
#if ROW_TOTALS
  UNROLL for (int pass = 0; pass < PASSES; ++pass) {
    const row_Total total = across_lanes<1, LANES>(row_totals[pass], row_merge);
    const Index row = strip.row + lane / LANES + pass * 32 / LANES;
    if (lane % LANES == 0 && row < strip.rows) row_deposit(ARGUMENTS, strip.batch, row, strip.column_slot, total);
  }
#endif
}
