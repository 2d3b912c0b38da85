// Storing 16-bit results by the copy engine. A warp applies the epilogue to its sums where they lie, writes 16 x 64 of
// them to one of its boxes, and hands that over. The last boxes drain while it multiplies the next tile.
// What would not fill a box, at the end of a tile's columns or of a group's rows, is stored from the registers.

constexpr int BOX_COLUMNS = 64, BOX_BYTES = 16 * BOX_COLUMNS * 2, BOX_PAIRS = BOX_COLUMNS / 4;

template <int BOXES>
INLINE void send_box(const u32 (&words)[BOX_PAIRS], const TensorMap& map, Corner corner, u32 boxes, u32& turn) {
  const u32 lane = THREAD % 32, address = boxes + turn;
  if (BOXES > 1) turn ^= BOX_BYTES;
  if (lane == 0) await_stores<BOXES - 1>();
  __syncwarp();
  UNROLL for (int i = 0; i < 4; ++i) store_matrices(address + lane % 16 * 128 + ((2 * i + lane / 16) ^ lane % 8) * 16, &words[4 * i]);
  show_to_copy_engine();
  __syncwarp();
  if (lane == 0) store_box<e_RANK>(address, map, corner);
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

  fetch(0);
  UNROLL for (int base = 0; base < COLUMNS; base += BOX_COLUMNS) {
    const int first = base / 4;
    if (strip.column + base >= sizes.columns) break;
    fetch(first + BOX_PAIRS);
    if (strip.column + base + BOX_COLUMNS <= strip.own_column) continue;
    Sum pairs[2 * MEMBERS];
    if (base + BOX_COLUMNS > COLUMNS || (GROUPS_ROWS && strip.row + 16 > strip.rows)) {
      UNROLL for (int i = first; i < LESSER(first + BOX_PAIRS, COLUMNS / 4); ++i) {
        gather(pairs, i);
        if (strip.row + lane / 4 + i % 2 * 8 < strip.rows && column_of(i) < sizes.columns) d_store(ARGUMENTS, place_of(i), &operands[i], pairs);
      }
      continue;
    }
    u32 words[OUTPUTS][BOX_PAIRS];
    UNROLL for (int i = 0; i < BOX_PAIRS; ++i) {
      gather(pairs, first + i);
      const d_Raw* const raw = &operands[first + i];
      UNROLL for (int output = 0; output < OUTPUTS; ++output)
        asm("mov.b32 %0, {%1, %2};" : "=r"(words[output][i]) : "h"(e_bits(ARGUMENTS, raw, 0, pairs, output)), "h"(e_bits(ARGUMENTS, raw, 1, pairs, output)));
    }
    const Corner corner = {{(int)strip.column + base, (int)strip.row, (int)rest.at[0], (int)rest.at[1], (int)rest.at[2]}};
    UNROLL for (int output = 0; output < OUTPUTS; ++output) send_box<BOXES>(words[output], *maps[output], corner, boxes, turn);
  }
}
