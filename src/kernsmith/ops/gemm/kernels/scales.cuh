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
