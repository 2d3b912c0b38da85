// Storing tensor-core sums. A warp holds 16 rows, and each lane two neighbours in every eight columns of rows
// lane / 4 and lane / 4 + 8. They pass through a patch of shared memory that is the warp's own, and leave as whole
// vectors along D's contiguous direction, with the epilogue's operands read the same way.

constexpr int PATCH_ROWS = 16, PATCH_COLUMNS = 32, PATCH_BYTES = PATCH_ROWS * PATCH_COLUMNS * sizeof(Sum);

// Runs of four are swizzled, so that neither the pairs that go in nor the vectors that come out share a bank.
INLINE int patch_slot(int row, int column) { return row * PATCH_COLUMNS + (column ^ ((row % 4 * 2 ^ row % 2) * 4)); }

template <int COLUMNS>
INLINE void store_through_patch(PARAMETERS, const Sum (&sums)[COLUMNS / 2], Sum* patch, Strip strip) {
  constexpr int WIDTH = COLUMNS % PATCH_COLUMNS ? 16 : PATCH_COLUMNS, RUN = d_ALONG_ROWS ? 1 : LESSER(d_VECTOR, 4);
  constexpr u32 LANES = (d_ALONG_ROWS ? PATCH_ROWS : WIDTH) / d_VECTOR, PASSES = PATCH_ROWS * WIDTH / d_VECTOR / 32;
  typedef PACKET(Sum, 2, 2 * sizeof(Sum)) Two;
  typedef PACKET(Sum, RUN, LESSER(RUN * sizeof(Sum), 16)) Run;
  const u32 lane = THREAD % 32;
  const d_Place origin = d_batch(ARGUMENTS, strip.batch);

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
      exists[pass] = row < sizes.rows && column < sizes.columns;
      places[pass] = d_sum(origin, d_sum(d_row(ARGUMENTS, row), d_column(ARGUMENTS, column)));
      if (exists[pass]) operands[pass] = d_fetch(ARGUMENTS, places[pass]);
    }
    UNROLL for (int i = 0; i < WIDTH / 2; i += 2)
      *(Two*)&patch[patch_slot(lane / 4 + i % 4 * 4, i / 4 * 8 + lane % 4 * 2)] = {{sums[base / 2 + i], sums[base / 2 + i + 1]}};
    __syncwarp();
    UNROLL for (int pass = 0; pass < PASSES; ++pass) {
      Sum values[d_VECTOR];
      UNROLL for (int i = 0; i < d_VECTOR; i += RUN) {
        const Run run = *(const Run*)&patch[patch_slot(at[pass].x + (d_ALONG_ROWS ? i : 0), at[pass].y + (d_ALONG_ROWS ? 0 : i))];
        UNROLL for (int j = 0; j < RUN; ++j) values[i + j] = run.at[j];
      }
      if (exists[pass]) d_store(ARGUMENTS, places[pass], &operands[pass], values);
    }
    __syncwarp();
  }
}
