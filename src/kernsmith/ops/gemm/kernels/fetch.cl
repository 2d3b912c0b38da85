// How a block shares out the reading of one operand's tile. Included once for A and once for B: S(name) is a_name or b_name.
//
// A tile is S(TILE) "outer" indices (rows of A, columns of B) by TILE_K. Neighbouring threads read neighbouring vectors,
// along whichever of the two is contiguous. Past the edge, an index is clamped: the outer ones give results that are
// never stored, and the main loop leaves out the rest.

enum {
  S(ACROSS) = (S(K_MAJOR) ? TILE_K : S(TILE)) / S(VECTOR),  // vectors in a line of the tile
  S(VECTORS) = S(TILE) * TILE_K / S(VECTOR),
  S(PASSES) = CEIL_DIV(S(VECTORS), THREADS),
};

INLINE int S(line)(int pass) { return (u32)THREAD / S(ACROSS) + pass * THREADS / S(ACROSS); }
INLINE int S(along)(int pass) { return ((u32)THREAD % S(ACROSS) + pass * THREADS % S(ACROSS)) * S(VECTOR); }
INLINE int S(outer_of)(int pass) { return S(K_MAJOR) ? S(line)(pass) : S(along)(pass); }
INLINE int S(depth_of)(int pass) { return S(K_MAJOR) ? S(along)(pass) : S(line)(pass); }
INLINE bool S(takes_part)(void) { return S(VECTORS) >= THREADS || THREAD < S(VECTORS); }

typedef struct { S(Place) at[S(PASSES)]; } S(Lines);
typedef struct { S(Raw) at[S(PASSES)]; } S(Fetched);

INLINE S(Lines) S(locate)(PARAMETERS, Index batch, Index first, Index count) {
  const Index last = S(K_MAJOR) ? count - 1 : (count - 1) & -(Index)S(VECTOR);
  S(Lines) lines;
  UNROLL for (int pass = 0; pass < S(PASSES); ++pass)
    lines.at[pass] = S(sum)(S(batch)(ARGUMENTS, batch), S(outer)(ARGUMENTS, LESSER(first + S(outer_of)(pass), last)));
  return lines;
}

// `left` counts the indices from k that exist; TILE_K, as a constant, costs no check.
INLINE S(Place) S(place)(PARAMETERS, const S(Lines)* lines, int pass, Index k, int left) {
  const int depth = (u32)S(depth_of)(pass) % TILE_K, last = S(K_MAJOR) ? (left - 1) & -S(VECTOR) : left - 1;
  return S(sum)(lines->at[pass], S(depth)(ARGUMENTS, k + LESSER(depth, last)));
}

INLINE void S(fetch_tile)(PARAMETERS, S(Fetched)* fetched, const S(Lines)* lines, Index k, int left) {
  if (!S(takes_part)()) return;
  UNROLL for (int pass = 0; pass < S(PASSES); ++pass)
    fetched->at[pass] = S(fetch)(ARGUMENTS, S(place)(ARGUMENTS, lines, pass, k, left));
}
