// Storing 16-bit results by the copy engine. A warp applies the epilogue to its sums where they lie, writes 16 x 64 of
// them to one of its boxes, and hands that over. The last boxes drain while it multiplies the next tile.
// If a tile's width is not of whole boxes, the last box overlaps the one before, and stores some of its words again.
// Rows that would not fill a box, at the end of a group, are stored from the registers.

constexpr int BOX_COLUMNS = 64, BOX_BYTES = 16 * BOX_COLUMNS * 2, BOX_PAIRS = BOX_COLUMNS / 4;

template <int BOXES>
INLINE void send_box(const u32* words, const TensorMap& map, Corner corner, u32 boxes, u32& turn) {
  const u32 lane = THREAD % 32, address = boxes + turn;
  if (BOXES > 1) turn ^= BOX_BYTES;
  if (lane == 0) await_stores<BOXES - 1>();
  __syncwarp();
  UNROLL for (int i = 0; i < 4; ++i) store_matrices<false>(address + lane % 16 * 128 + ((2 * i + lane / 16) ^ lane % 8) * 16, &words[4 * i]);
  show_to_copy_engine();
  __syncwarp();
  if (lane == 0) store_box<e_RANK>(address, map, corner), commit_stores();
}

template <int COLUMNS, int BOXES>
INLINE void store_in_boxes(PARAMETERS, const Sum (&sums)[MEMBERS * COLUMNS / 2], const TensorMap* const (&maps)[OUTPUTS], u32 boxes, u32& turn, Strip strip) {
  const int lane = THREAD % 32;
  const e_Place rest = e_batch(ARGUMENTS, strip.batch);
  d_Place lines[2];
  UNROLL for (int half = 0; half < 2; ++half)
    lines[half] = d_sum(d_batch(ARGUMENTS, strip.batch), d_row(ARGUMENTS, LESSER(strip.row + lane / 4 + 8 * half, sizes.rows - 1)));

  // A lane's i-th pair of neighbours is in line i % 2.
  const auto column_of = [&](int i) { return strip.column + lane % 4 * 2 + i / 2 * 8; };
  const auto place_of = [&](int i) { return d_sum(lines[i % 2], d_column(ARGUMENTS, column_of(i))); };
  const auto gather = [&](Sum (&pairs)[2 * MEMBERS], int i) {
    UNROLL for (int j = 0; j < 2 * MEMBERS; ++j) pairs[j] = sums[j / 2 * COLUMNS / 2 + 2 * i + j % 2];
  };
  d_Raw operands[COLUMNS / 4];
  const auto fetch = [&](int first) {
    UNROLL for (int i = first; i < LESSER(first + BOX_PAIRS, COLUMNS / 4); ++i)
      operands[i] = column_of(i) < sizes.columns ? d_fetch(ARGUMENTS, place_of(i)) : d_Raw{};
  };

  u32 words[OUTPUTS][COLUMNS / 4];
  fetch(0);
  UNROLL for (int base = 0; base < COLUMNS; base += BOX_COLUMNS) {
    const int first = base / 4, last = LESSER(first + BOX_PAIRS, COLUMNS / 4), start = 4 * last - BOX_COLUMNS;
    if (strip.column + base >= sizes.columns) break;
    fetch(first + BOX_PAIRS);
    const bool is_overlapped = 4 * last < COLUMNS && 4 * last + BOX_COLUMNS > COLUMNS;
    if (!is_overlapped && strip.column + base + BOX_COLUMNS <= strip.own_column) continue;
    Sum pairs[2 * MEMBERS];
    if (GROUPS_ROWS && strip.row + 16 > strip.rows) {
      UNROLL for (int i = first; i < last; ++i) {
        gather(pairs, i);
        if (strip.row + lane / 4 + i % 2 * 8 < strip.rows && column_of(i) < sizes.columns) d_store(ARGUMENTS, place_of(i), &operands[i], pairs);
      }
      continue;
    }
    UNROLL for (int i = first; i < last; ++i) {
      gather(pairs, i);
      UNROLL for (int output = 0; output < OUTPUTS; ++output)
        words[output][i] = side_by_side(e_bits(ARGUMENTS, &operands[i], 0, pairs, output), e_bits(ARGUMENTS, &operands[i], 1, pairs, output));
    }
    const Corner corner = {{(int)strip.column + start, (int)strip.row, (int)rest.at[0], (int)rest.at[1], (int)rest.at[2]}};
    UNROLL for (int output = 0; output < OUTPUTS; ++output) send_box<BOXES>(&words[output][start / 4], *maps[output], corner, boxes, turn);
  }
}
