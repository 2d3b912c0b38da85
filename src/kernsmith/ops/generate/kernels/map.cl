// An elementwise pass: D = epilogue(sum of a few terms). It packs operands, adds up the splits of K, multiplies
// where there is nothing to sum, as by a diagonal, and is the whole of a copy, a transposition or an addition.
//
//   global --fetch, add--> registers [--> shared, if the terms lie along rows and D along columns -->] --> global

// Where sums are few and long, DEPTH_LANES threads share each, and the first of them owns it.
enum { OWNERS = THREADS / DEPTH_LANES };

// The vector that a thread handles in a pass, where `across` elements make a line of the tile.
INLINE i32x2 vector_of(int pass, int across, int vector) {
  const u32 lanes = across / vector, owner = DEPTH_LANES > 1 ? (u32)THREAD % OWNERS : THREAD;
  return pair_i32(owner / lanes + pass * OWNERS / lanes, (owner % lanes + pass * OWNERS % lanes) * vector);
}

enum { a_PASSES = TILE_M * TILE_N / a_VECTOR / OWNERS, d_PASSES = TILE_M * TILE_N / d_VECTOR / OWNERS };
typedef PACKET(Sum, a_VECTOR, LESSER(a_VECTOR * sizeof(Sum), 16)) Sums;

// The tile is kept as [column][row], swizzled so that reading across it meets no bank twice.
INLINE int slot(int row, int column) { return column * TILE_M + (row ^ (u32)column / d_VECTOR * a_VECTOR % TILE_M); }

// Past the edge, any column will do that a vector may start at.
INLINE Index column_to_read(Index column, Index columns) {
#if TURNS && defined(__OPENCL_VERSION__)  // with the other form, PoCL 3.0's vectoriser gathers the wrong bytes
  return LESSER(column, columns - 1);
#else
  return column < columns ? column : 0;
#endif
}

// Otherwise, behind AWAIT_INPUTS, the compiler holds a 64-bit offset for each unrolled step of the sum.
INLINE a_Place opaque(a_Place place) {
#if __CUDA_ARCH__ >= 900
  if (sizeof(Index) == 4) {
    i32 offset = place.at[0];
    asm("" : "+r"(offset));
    place.at[0] = offset;
  }
#endif
  return place;
}

INLINE d_Place target(PARAMETERS, Index batch, Index row, Index column) {
  return d_sum(d_batch(ARGUMENTS, batch), d_sum(d_row(ARGUMENTS, row), d_column(ARGUMENTS, column)));
}

// Each plane of D is another function of the same values.
INLINE void store_planes(PARAMETERS, d_Place place, const d_Raw* operands, const Sum* values) {
  d_store(ARGUMENTS, place, operands, values);
  UNROLL for (int plane = 1; plane < PLANES; ++plane) {
    const d_Place own = d_sum(place, d_plane(ARGUMENTS, plane));
    const d_Raw own_operands = d_fetch(ARGUMENTS, own);
    d_store(ARGUMENTS, own, &own_operands, values);
  }
}

// One pass's vector, from where the sums are HELD.
#if TURNS
#define HELD tile
INLINE void store(PARAMETERS, d_Place place, const d_Raw* operands, LOCAL const Sum* tile, int pass) {
  const i32x2 at = vector_of(pass, TILE_N, d_VECTOR);
  Sum values[d_VECTOR];
  UNROLL for (int i = 0; i < d_VECTOR; ++i) values[i] = tile[slot(at.x, at.y + i)];
  store_planes(ARGUMENTS, place, operands, values);
}
#else
#define HELD sums
INLINE void store(PARAMETERS, d_Place place, const d_Raw* operands, const Sums* sums, int pass) {
  store_planes(ARGUMENTS, place, operands, sums[pass].at);
}
#endif

#if DEPTH_LANES > 1
// A lane adds every DEPTH_LANES-th term, and the owner then adds the lanes' sums in order.
INLINE Sums sum_in_lanes(PARAMETERS, a_Place place, LOCAL Sums* handed) {
  const int lane = (u32)THREAD / OWNERS;
  Sums sums;
  ROLLED for (Index first = lane; first < sizes.depth; first += 4 * DEPTH_LANES) {
    a_Raw raws[4];
    UNROLL for (int n = 0; n < 4; ++n)
      raws[n] = a_fetch(ARGUMENTS, a_sum(place, a_depth(ARGUMENTS, LESSER(first + n * DEPTH_LANES, sizes.depth - 1))));
    UNROLL for (int n = 0; n < 4; ++n)
      UNROLL for (int i = 0; i < a_VECTOR; ++i) {
        const Sum term = a_value(ARGUMENTS, &raws[n], i);
        if (first + n * DEPTH_LANES < sizes.depth) sums.at[i] = !n && first == lane ? term : add(sums.at[i], term);
      }
  }
  handed[THREAD] = sums;
  BARRIER();
  if (!lane)
    UNROLL for (int other = 1; other < DEPTH_LANES; ++other) {
      const Sums terms = handed[other * OWNERS + THREAD];
      UNROLL for (int i = 0; i < a_VECTOR; ++i) sums.at[i] = add(sums.at[i], terms.at[i]);
    }
  return sums;
}
#endif

KERNEL kernsmith_map(KERNEL_PARAMETERS) {
  BIND_ARGUMENTS
#if TURNS
  SHARED(Sum, tile);
#elif DEPTH_LANES > 1
  SHARED(Sums, handed);
#endif
  const u32 inner_tiles = BY_COLUMNS ? sizes.row_tiles : sizes.column_tiles;
  const u32 outer_tiles = BY_COLUMNS ? sizes.column_tiles : sizes.row_tiles;
  const u32 line = BLOCK / inner_tiles, inner = BLOCK % inner_tiles, outer = line % outer_tiles;
  const Index batch = line / outer_tiles, first_row = (Index)(BY_COLUMNS ? inner : outer) * TILE_M;
  const Index first_column = (Index)(BY_COLUMNS ? outer : inner) * TILE_N;

  a_Place places[a_PASSES];
  UNROLL for (int pass = 0; pass < a_PASSES; ++pass) {
    const i32x2 at = vector_of(pass, TURNS ? TILE_M : TILE_N, a_VECTOR);
    const Index row = first_row + (TURNS ? at.y : at.x), column = first_column + (TURNS ? at.x : at.y);
    const a_Place within = a_sum(a_row(ARGUMENTS, row < sizes.rows ? row : 0), a_column(ARGUMENTS, column_to_read(column, sizes.columns)));
    places[pass] = a_sum(a_batch(ARGUMENTS, batch), within);
  }
  AWAIT_INPUTS();
  Sums sums[a_PASSES];
#if DEPTH_LANES > 1
  sums[0] = sum_in_lanes(ARGUMENTS, places[0], handed);
  if (THREAD >= OWNERS) return;
#else
  UNROLL for (int pass = 0; pass < a_PASSES; ++pass) {
    const a_Raw raw = a_fetch(ARGUMENTS, places[pass]);
    UNROLL for (int i = 0; i < a_VECTOR; ++i) sums[pass].at[i] = a_value(ARGUMENTS, &raw, i);
  }
#if ADDS
#ifndef __OPENCL_VERSION__  // PoCL prints a warning where it cannot
#pragma unroll 8
#endif
  for (Index k = 1; k < sizes.depth; ++k)  // always in this order, so every run gives the same bits
    UNROLL for (int pass = 0; pass < a_PASSES; ++pass) {
      const a_Raw raw = a_fetch(ARGUMENTS, opaque(a_sum(places[pass], a_depth(ARGUMENTS, k))));
      UNROLL for (int i = 0; i < a_VECTOR; ++i) sums[pass].at[i] = add(sums[pass].at[i], a_value(ARGUMENTS, &raw, i));
    }
#endif
#endif

#if TURNS
  UNROLL for (int pass = 0; pass < a_PASSES; ++pass) {
    const i32x2 at = vector_of(pass, TILE_M, a_VECTOR);
    *(LOCAL Sums*)&tile[slot(at.y, at.x)] = sums[pass];
  }
  BARRIER();
#endif
#if WHOLE_TILES
  if (sizes.rows - first_row >= TILE_M && sizes.columns - first_column >= TILE_N) {
    d_Place targets[d_PASSES];
    d_Raw operands[d_PASSES];
    UNROLL for (int pass = 0; pass < d_PASSES; ++pass) {
      const i32x2 at = vector_of(pass, TILE_N, d_VECTOR);
      targets[pass] = target(ARGUMENTS, batch, first_row + at.x, first_column + at.y);
      operands[pass] = d_fetch(ARGUMENTS, targets[pass]);
    }
    UNROLL for (int pass = 0; pass < d_PASSES; ++pass) store(ARGUMENTS, targets[pass], &operands[pass], HELD, pass);
    return;
  }
#endif
  UNROLL for (int pass = 0; pass < d_PASSES; ++pass) {
    const i32x2 at = vector_of(pass, TILE_N, d_VECTOR);
    const Index row = first_row + at.x, column = first_column + at.y;
    if (row >= sizes.rows || column >= sizes.columns) continue;
    const d_Place place = target(ARGUMENTS, batch, row, column);
    const d_Raw operands = d_fetch(ARGUMENTS, place);
    store(ARGUMENTS, place, &operands, HELD, pass);
  }
}
