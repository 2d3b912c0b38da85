// One operand's tile in shared memory, as [member][k][outer], and a thread's share of one k of it.

#include "fetch.cl"

enum {
  S(RUN) = LESSER(GREATER(16 / sizeof(S(Element)), 1), S(PART)),  // elements that one instruction reads
  S(LANES) = S(TILE) / S(PART),
  // A tile that arrives along k is turned as it is written, so a warp's stores would fall into few banks.
  S(PITCH) = S(TILE) + S(K_MAJOR) * !SWIZZLED * S(RUN),
  S(SIZE) = S(MEMBERS) * S(PITCH) * TILE_K,
  S(RUNS) = S(PART) / S(RUN),
};

typedef PACKET(S(Element), S(RUN), LESSER(S(RUN) * sizeof(S(Element)), 16)) S(Run);
typedef struct { S(Run) runs[S(MEMBERS) * S(RUNS)]; } S(Share);

INLINE int S(slot)(int member, int k, int outer) {
  const int key = (S(K_MAJOR) & SWIZZLED) ? (u32)k / GREATER(TILE_K / 4, 1) * 2 * S(RUN) % (S(LANES) * S(RUN)) : 0;
  return (member * TILE_K + k) * S(PITCH) + (outer ^ key);
}

// A planar run holds two complex numbers as both real parts and then both imaginary ones. So a number's parts are read
// into the same bank of registers, and its sums can have the other. Swapping twice changes nothing.
INLINE void S(swap_if_planar)(S(Element)* two) {
#if S(PLANAR)
  const f32 first_imaginary = two[0].y;
  two[0].y = two[1].x, two[1].x = first_imaginary;
#endif
}

INLINE void S(stash)(PARAMETERS, LOCAL S(Element)* tile, const S(Fetched)* fetched) {
  enum { COUNT = S(K_MAJOR) ? 1 : LESSER(S(VECTOR), S(RUN)), LINES = THREADS / S(ACROSS) };
  enum { IS_LINEAR = (S(K_MAJOR) & SWIZZLED) == 0 ? THREADS % (2 * S(ACROSS)) == 0 : 0 };
  typedef PACKET(S(Element), COUNT, LESSER(COUNT * sizeof(S(Element)), 16)) Piece;
  if (!S(takes_part)()) return;
  UNROLL for (int pass = 0; pass < S(PASSES); ++pass)
    UNROLL for (int first = 0; first < S(MEMBERS) * S(VECTOR); first += COUNT) {
      const int member = first / S(VECTOR), i = first % S(VECTOR);
      Piece piece;
      UNROLL for (int j = 0; j < COUNT; ++j) piece.at[j] = S(value)(ARGUMENTS, &fetched->at[pass], first + j);
      // Without a swizzle, a thread's pieces lie a constant from its first, and so a store needs no arithmetic.
      const int k = S(K_MAJOR) ? i : IS_LINEAR * pass * LINES, outer = S(K_MAJOR) ? IS_LINEAR * pass * LINES : i;
      const int own_k = S(depth_of)(IS_LINEAR ? 0 : pass), own_outer = S(outer_of)(IS_LINEAR ? 0 : pass);
      LOCAL S(Element)* const own = tile + (IS_LINEAR ? S(slot)(0, own_k, own_outer) : S(slot)(member, own_k + k, own_outer + outer));
      const int further = IS_LINEAR ? S(slot)(member, k, outer) : 0;
#if S(PLANAR)
      if (COUNT == 1) {
        LOCAL f32* const parts = (LOCAL f32*)own - (own_outer & 1);
        parts[2 * further] = piece.at[0].x, parts[2 * further + 2] = piece.at[0].y;
        continue;
      }
#endif
      S(swap_if_planar)(piece.at);
      *(LOCAL Piece*)&own[further] = piece;
    }
}

// Where in the tile a lane's i-th element lies. Its runs are spread out, so that the lanes' runs are neighbours.
INLINE int S(index)(int lane, int i) { return (i / S(RUN) * S(LANES) + lane) * S(RUN) + i % S(RUN); }

INLINE S(Share) S(read)(const LOCAL S(Element)* tile, int k, int lane) {
  S(Share) share;
  UNROLL for (int run = 0; run < S(MEMBERS) * S(RUNS); ++run) {
    share.runs[run] = *(const LOCAL S(Run)*)&tile[S(slot)(run / S(RUNS), k, S(index)(lane, 0)) + S(index)(0, run % S(RUNS) * S(RUN))];
    S(swap_if_planar)(share.runs[run].at);
  }
  return share;
}
