// Scales that vary along K. Tensor cores sum a stretch of K within which none changes, and each such product joins
// the float32 sum times the scales of its row and its column. A lane's rows and columns are as in patch.cuh.

// An index past the edge is clamped, since its sum is never stored or its products are zeros.
INLINE f32 row_scale(PARAMETERS, Index batch, Index strip, int half, Index k) {
  const Index row = LESSER(strip + THREAD % 32 / 4 + 8 * half, sizes.rows - 1);
  const sa_Raw raw = sa_fetch(ARGUMENTS, sa_sum(sa_sum(sa_batch(ARGUMENTS, batch), sa_outer(ARGUMENTS, row)), sa_depth(ARGUMENTS, k)));
  return sa_value(ARGUMENTS, &raw, 0);
}

// Of the lane's i-th column from `first`. Where SCALE_COLUMNS neighbours share a scale, the compiler sees one load.
INLINE f32 column_scale(PARAMETERS, Index batch, Index first, int i, Index k, int member) {
  const int own = SCALE_COLUMNS >= 8 ? i / 2 * 8 / SCALE_COLUMNS * SCALE_COLUMNS : i / 2 * 8 + THREAD % 4 * 2 + i % 2;
  const Index column = LESSER(first + own, sizes.columns - 1);
  const sb_Raw raw = sb_fetch(ARGUMENTS, sb_sum(sb_sum(sb_batch(ARGUMENTS, batch), sb_outer(ARGUMENTS, column)), sb_depth(ARGUMENTS, k)));
  return sb_value(ARGUMENTS, &raw, member);
}

// A lane's scales for one stretch of K. Those of columns are held only where neighbours share one, and so are few.
template <int SLABS, int COLUMNS>
struct Scales {
  static constexpr int BLOCKS = SCALE_COLUMNS >= 8 ? COLUMNS / SCALE_COLUMNS : 0;
  f32 of_rows[SLABS][2], of_blocks[MEMBERS][GREATER(BLOCKS, 1)];

  INLINE void read(PARAMETERS, const Strip& strip, Index k) {
    UNROLL for (int i = 0; i < 2 * SLABS; ++i) of_rows[i / 2][i % 2] = row_scale(ARGUMENTS, strip.batch, strip.row + i / 2 * 64, i % 2, k);
    UNROLL for (int member = 0; member < MEMBERS; ++member)
      UNROLL for (int i = 0; i < BLOCKS; ++i) of_blocks[member][i] = column_scale(ARGUMENTS, strip.batch, strip.column, i * SCALE_COLUMNS / 4, k, member);
  }
  // Of the lane's i-th column, counted through all the members.
  INLINE f32 of_column(PARAMETERS, const Strip& strip, int i, Index k) const {
    const int member = i / (COLUMNS / 4), own = i % (COLUMNS / 4);
    return BLOCKS ? of_blocks[member][own * 4 / SCALE_COLUMNS] : column_scale(ARGUMENTS, strip.batch, strip.column, own, k, member);
  }
};
