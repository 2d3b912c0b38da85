// Storing a swapped tile's 16-bit results by the copy engine. They are contiguous along the tile's rows, and a warp has
// only 16 of those. So a warpgroup's four warps fill a set of eight boxes together, each of 64 rows by 8 columns,
// transposing as they write. Then each warp hands two over.

constexpr int BOX_COLUMNS = 8, BOX_BYTES = BOX_COLUMNS * 128, SET_BOXES = 8;

// `boxes` are the warpgroup's, and every warp of it must come here.
template <int COLUMNS, int SETS>
INLINE void store_in_boxes(PARAMETERS, const Sum (&sums)[MEMBERS * COLUMNS / 2], const TensorMap* const (&maps)[OUTPUTS], u32 boxes, u32& turn, Strip strip) {
  const int lane = THREAD % 32, warp = __shfl_sync(~0u, THREAD / 32 % 4, 0);  // so that it is known to be uniform
  const e_Place rest = e_batch(ARGUMENTS, strip.batch);
  d_Place lines[2];
  UNROLL for (int half = 0; half < 2; ++half)
    lines[half] = d_sum(d_batch(ARGUMENTS, strip.batch), d_row(ARGUMENTS, LESSER(strip.row + lane / 4 + 8 * half, sizes.rows - 1)));

  // Of the lane's i-th sum, which lies as patch.cuh says.
  const auto bits = [&](int i, int output) {
    const Index column = LESSER(strip.column + i / 4 * 8 + lane % 4 * 2 + i % 2, sizes.columns - 1);
    const d_Raw raw = d_fetch(ARGUMENTS, d_sum(lines[i / 2 % 2], d_column(ARGUMENTS, column)));
    Sum own[MEMBERS];
    UNROLL for (int member = 0; member < MEMBERS; ++member) own[member] = sums[member * COLUMNS / 2 + i];
    return e_bits(ARGUMENTS, &raw, 0, own, output);
  };

  UNROLL for (int base = 0; base < COLUMNS; base += SET_BOXES * BOX_COLUMNS) {
    if (strip.column + base >= sizes.columns) break;
    const int count = LESSER((COLUMNS - base) / BOX_COLUMNS, SET_BOXES);
    UNROLL for (int output = 0; output < OUTPUTS; ++output) {
      u32 words[2 * SET_BOXES] = {};
      UNROLL for (int i = 0; i < 2 * count; ++i) words[i] = side_by_side(bits(base / 2 + 2 * i, output), bits(base / 2 + 2 * i + 1, output));
      const u32 set = boxes + turn;
      if (SETS > 1) turn ^= SET_BOXES * BOX_BYTES;
      if (lane == 0) await_stores<SETS - 1>();
      warpgroup_barrier();
      UNROLL for (int box = 0; box < count; box += 2)
        store_matrices<true>(set + (box + lane / 16) * BOX_BYTES + lane % 8 * 128 + ((2 * warp + lane / 8 % 2) ^ lane % 8) * 16, &words[2 * box]);
      show_to_copy_engine();
      warpgroup_barrier();
      UNROLL for (int first = 0; first < count; first += 4) {
        const int box = first + warp, column = strip.column + base + box * BOX_COLUMNS;
        const Corner corner = {{(int)strip.row - 16 * warp, column, (int)rest.at[0], (int)rest.at[1], (int)rest.at[2]}};
        if (lane == 0 && box < count) store_box<e_RANK>(set + box * BOX_BYTES, *maps[output], corner);
      }
      if (lane == 0) commit_stores();
    }
  }
}
