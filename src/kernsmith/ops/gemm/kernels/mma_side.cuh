// One operand's tile in shared memory, kept the way round that it lies in global memory, and its fragments.
// The members of a stack have a tile each, one after another.

#include "fetch.cl"

namespace S(tile) {

constexpr int SIZE = sizeof(S(Element));
constexpr bool TURNED = SIZE == 1 && !S(K_MAJOR);  // ldmatrix cannot turn bytes, so they are turned as they are written
constexpr bool K_MAJOR = S(K_MAJOR) || TURNED;
constexpr bool BY_MATRIX = SIZE == 2 || (K_MAJOR && SIZE < 8);
constexpr bool ASYNC = S(PLAIN) && !TURNED && S(VECTOR) * SIZE >= 4;
// The lines that are read together give an atom each, and those must lie in different banks.
constexpr int ATOM = BY_MATRIX ? 16 : 32, LINE = (K_MAJOR ? TILE_K : S(TILE)) * SIZE;
constexpr int PITCH = LINE + (SWIZZLED ? 0 : ATOM), MEMBER_BYTES = PITCH * (K_MAJOR ? S(TILE) : TILE_K);
constexpr int BYTES = S(MEMBERS) * MEMBER_BYTES;

INLINE u32 offset(u32 outer, u32 k) {
  const u32 line = K_MAJOR ? outer : k, along = (K_MAJOR ? k : outer) * SIZE;
  return line * PITCH + (along ^ (SWIZZLED ? line / GREATER(128 / LINE, 1) * ATOM % LESSER(LINE, 128) : 0));
}

// An offset, moved by constants that are whole periods of the swizzle.
INLINE u32 moved(u32 from, int outer, int k) {
  const int along = (K_MAJOR ? k : outer) * SIZE;
  return (SWIZZLED ? (from ^ along % 128) + along / 128 * 128 : from + along) + (K_MAJOR ? outer : k) * PITCH;
}

// Where a thread's vector of a pass goes. The swizzle repeats every 8 lines, so most passes are a constant apart.
INLINE u32 offset_of(int pass) {
  if (THREADS % (8 * S(ACROSS))) return offset(S(outer_of)(pass), S(depth_of)(pass));
  return offset(S(outer_of)(0), S(depth_of)(0)) + pass * (THREADS / S(ACROSS)) * PITCH;
}

#if S(PLAIN)
// Where it comes from. If K has one stride, all that changes from one whole tile to the next is a base that passes share.
INLINE const S(Element)* source_of(PARAMETERS, const S(Lines)& lines, int pass, int member, Index k, int left) {
  if (!S(EVEN_DEPTH) || sizeof(Index) > 4 || left != TILE_K) return S(address)(ARGUMENTS, S(place)(ARGUMENTS, &lines, pass, k, left), member);
  const S(Element)* base = S(address)(ARGUMENTS, S(depth)(ARGUMENTS, k), member);
  i32 within = S(place)(ARGUMENTS, &lines, pass, 0, TILE_K).at[member];
  asm("" : "+l"(base));  // or else the compiler regroups the sum, into four instructions where one will do
  asm volatile("" : "+r"(within));
  return base + within;
}
#endif

// Begins to bring a tile: straight into shared memory if it needs no transform, and else into registers.
INLINE void begin(PARAMETERS, u8* tile, S(Fetched)& fetched, const S(Lines)& lines, Index k, int left) {
#if S(PLAIN)
  if constexpr (ASYNC) {
    if (!S(takes_part)()) return;
    UNROLL for (int pass = 0; pass < S(PASSES); ++pass) {
      const int rest = left - (u32)S(depth_of)(pass) % TILE_K;
      const int count = left == TILE_K ? S(VECTOR) : rest <= 0 ? 0 : S(K_MAJOR) ? LESSER(rest, S(VECTOR)) : S(VECTOR);
      UNROLL for (int member = 0; member < S(MEMBERS); ++member) {
        const void* source = source_of(ARGUMENTS, lines, pass, member, k, left);
        copy_async<S(VECTOR) * SIZE>(tile + member * MEMBER_BYTES + offset_of(pass), source, count * SIZE);
      }
    }
    return;
  }
#endif
  S(fetch_tile)(ARGUMENTS, &fetched, &lines, k, left);
}

// Past the end of K lie zeros, whatever the transform would make of them.
INLINE void finish(PARAMETERS, u8* tile, const S(Fetched)& fetched, int left) {
  constexpr int COUNT = TURNED ? 1 : LESSER(S(VECTOR), 16 / SIZE);
  typedef PACKET(S(Element), COUNT, COUNT * SIZE) Piece;
  if (ASYNC || !S(takes_part)()) return;
  UNROLL for (int pass = 0; pass < S(PASSES); ++pass)
    UNROLL for (int first = 0; first < S(MEMBERS) * S(VECTOR); first += COUNT) {
      const int i = first % S(VECTOR);
      const int k = S(depth_of)(pass) + (S(K_MAJOR) ? i : 0), outer = S(outer_of)(pass) + (S(K_MAJOR) ? 0 : i);
      Piece piece;
      UNROLL for (int j = 0; j < COUNT; ++j)
        piece.at[j] = left == TILE_K || k + (S(K_MAJOR) ? j : 0) < left ? S(value)(ARGUMENTS, &fetched.at[pass], first + j) : 0;
      *(Piece*)(tile + first / S(VECTOR) * MEMBER_BYTES + offset(outer, k)) = piece;
    }
}

// Where this lane starts to read a warp's part. A fragment of 16 x STEP_K is four matrices of 8 x 16 bytes,
// which A lists with the outer index first, and B with k first.
template <bool IS_A>
INLINE u32 lane_offset(int first) {
  const u32 lane = THREAD % 32, outer = (lane >> (IS_A ? 3 : 4) & 1) * 8, k = (lane >> (IS_A ? 4 : 3) & 1) * (STEP_K / 2);
  if (!BY_MATRIX) return offset(first + lane / 4, lane % 4);
  return K_MAJOR ? offset(first + outer + lane % 8, k) : offset(first + outer, k + lane % 8);
}

template <bool IS_A>
INLINE void read(Fragment* fragments, const u8* tile, u32 lane, int step) {
  UNROLL for (int i = 0; i < S(PART) / 16; ++i) {
    u32* const words = fragments[i].words;
    if constexpr (BY_MATRIX) {
      load_matrices<!K_MAJOR>(fragments[i], tile + moved(lane, 16 * i, step * STEP_K));
    } else if constexpr (SIZE == 4) {
      UNROLL for (int j = 0; j < 4; ++j)
        words[j] = *(const u32*)(tile + moved(lane, 16 * i + (IS_A ? j % 2 : j / 2) * 8, step * STEP_K + (IS_A ? j / 2 : j % 2) * 4));
    } else {
      constexpr int DEPTHS = STEP_K / 4;
      UNROLL for (int j = 0; j < 2 * DEPTHS; ++j)
        fragments[i].doubles[j] = *(const f64*)(tile + moved(lane, 16 * i + (IS_A ? j % 2 : j / DEPTHS) * 8, step * STEP_K + (IS_A ? j / 2 : j % DEPTHS) * 4));
    }
    if constexpr (SIZE == 4) UNROLL for (int j = 0; j < 4; ++j) words[j] = to_tf32(words[j]);
  }
}

}  // namespace
