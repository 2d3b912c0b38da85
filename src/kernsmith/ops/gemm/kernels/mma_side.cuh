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
constexpr int ATOM = BY_MATRIX ? 16 : K_MAJOR ? 4 * SIZE : 32, LINE = (K_MAJOR ? TILE_K : S(TILE)) * SIZE;
constexpr int PITCH = LINE + (SWIZZLED ? 0 : ATOM), MEMBER_BYTES = PITCH * (K_MAJOR ? S(TILE) : TILE_K);
constexpr int BYTES = S(MEMBERS) * MEMBER_BYTES;

INLINE u32 offset(u32 outer, u32 k) {
  const u32 line = K_MAJOR ? outer : k, along = (K_MAJOR ? k : outer) * SIZE;
  return line * PITCH + (along ^ (SWIZZLED ? line / GREATER(128 / LINE, 1) * ATOM % LESSER(LINE, 128) : 0));
}

// A lane's address in a stage, moved by constants that are whole periods of the swizzle.
// Each way to swizzle takes a register. The stage is uniform, and the rest is the instruction's own offset.
INLINE u32 moved(u32 lane, u32 stage, int outer, int k) {
  const int along = (K_MAJOR ? k : outer) * SIZE, turned = SWIZZLED ? along % 128 : 0;
  return opaque(opaque(lane ^ turned) + stage) + (along - turned + (K_MAJOR ? outer : k) * PITCH);
}

// A thread's copies: where they go in the first stage, and where the next whole tile's come from. If K has one stride,
// all that changes from tile to tile is a start that the passes share.
struct Copies {
  S(Lines) lines;
  S(Fetched) fetched;
  int room;  // how many outer indices exist, from its first vector's
  u32 to[S(PASSES)];
  const S(Element)* start[S(MEMBERS)];
  i32 from[S(PASSES)][S(MEMBERS)];
};
constexpr bool SHARES_START = ASYNC && S(EVEN_DEPTH) && sizeof(Index) == 4;

// Works out the offsets for the outer indices from `first`, of `count`.
INLINE void aim(PARAMETERS, Copies& copies, const u8* tile, Index batch, Index first, Index count) {
  copies.lines = S(locate)(ARGUMENTS, batch, first, count);
  copies.room = (int)LESSER(count - first, S(TILE)) - S(outer_of)(0);
  UNROLL for (int pass = 0; pass < S(PASSES); ++pass) {
    copies.to[pass] = opaque(shared_address(tile) + offset(S(outer_of)(pass), S(depth_of)(pass)));
    if constexpr (SHARES_START)
      UNROLL for (int member = 0; member < S(MEMBERS); ++member) {
        copies.from[pass][member] = S(place)(ARGUMENTS, &copies.lines, pass, 0, TILE_K).at[member];
        asm volatile("" : "+r"(copies.from[pass][member]));  // or else it is worked out anew for each tile
      }
  }
}

INLINE void rewind(PARAMETERS, Copies& copies, Index k) {
#if S(PLAIN)
  UNROLL for (int member = 0; member < S(MEMBERS); ++member) copies.start[member] = S(address)(ARGUMENTS, S(depth)(ARGUMENTS, k), member);
#endif
}

INLINE void advance(PARAMETERS, Copies& copies) {
  if constexpr (SHARES_START)
    UNROLL for (int member = 0; member < S(MEMBERS); ++member) {
      copies.start[member] += S(depth)(ARGUMENTS, TILE_K).at[member];
      asm("" : "+l"(copies.start[member]));
    }
}

INLINE u32 target_of(const Copies& copies, u32 stage, int pass) {
  constexpr int LINES = THREADS / S(ACROSS), PERIOD = LINES ? CEIL_DIV(8, LINES) : S(PASSES);  // of the swizzle, in passes
  return opaque(copies.to[pass % PERIOD] + stage) + pass / PERIOD * PERIOD * LINES * PITCH;
}

#if S(PLAIN)
template <bool IS_LAST>
INLINE const S(Element)* source_of(PARAMETERS, const Copies& copies, int pass, int member, Index k, int left) {
  if (IS_LAST || !SHARES_START) return S(address)(ARGUMENTS, S(place)(ARGUMENTS, &copies.lines, pass, k, left), member);
  i32 within = copies.from[pass][member];
  asm volatile("" : "+r"(within));  // or else it is widened once, and takes two registers and two instructions
  return copies.start[member] + within;
}
#endif

// Begins to bring a tile: straight into shared memory if it needs no transform, and else into registers.
// Only the last may be partial. Any other is the one that `copies` has advanced to.
template <bool IS_LAST>
INLINE void begin(PARAMETERS, Copies& copies, u32 stage, Index k, int left) {
#if S(PLAIN)
  if constexpr (ASYNC) {
    if (!S(takes_part)()) return;
    UNROLL for (int pass = 0; pass < S(PASSES); ++pass) {
      const int rest = left - (u32)S(depth_of)(pass) % TILE_K;
      const int count = !IS_LAST ? S(VECTOR) : rest <= 0 ? 0 : S(K_MAJOR) ? LESSER(rest, S(VECTOR)) : S(VECTOR);
      // Copies of the same vector are not merged on their way to L2, so past the edge lie zeros, and not the last one again.
      const bool exists = (S(K_MAJOR) ? pass * THREADS / S(ACROSS) : pass * THREADS % S(ACROSS) * S(VECTOR)) < copies.room;
      UNROLL for (int member = 0; member < S(MEMBERS); ++member) {
        const void* source = source_of<IS_LAST>(ARGUMENTS, copies, pass, member, k, left);
        copy_async<S(VECTOR) * SIZE, S(CACHED)>(target_of(copies, stage, pass) + member * MEMBER_BYTES, source, exists ? count * SIZE : 0);
      }
    }
    return;
  }
#endif
  S(fetch_tile)(ARGUMENTS, &copies.fetched, &copies.lines, k, left);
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
        piece.at[j] = left == TILE_K || k + (S(K_MAJOR) ? j : 0) < left ? S(value)(ARGUMENTS, &fetched.at[pass], first + j) : S(Element){};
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

// `tile` is where the tile lies in a stage.
template <bool IS_A>
INLINE void read(Fragment* fragments, u32 lane, u32 stage, int tile, int step) {
  UNROLL for (int i = 0; i < S(PART) / 16; ++i) {
    const auto at = [&](int outer, int k) { return moved(lane, stage, 16 * i + outer, step * STEP_K + k) + tile; };
    u32* const words = fragments[i].words;
    f64* const doubles = fragments[i].doubles;
    if constexpr (BY_MATRIX) {
      load_matrices<!K_MAJOR>(fragments[i], at(0, 0));
    } else if constexpr (SIZE == 4) {
      UNROLL for (int j = 0; j < 4; ++j)
        asm volatile("ld.shared.u32 %0, [%1];" : "=r"(words[j]) : "r"(at((IS_A ? j % 2 : j / 2) * 8, (IS_A ? j / 2 : j % 2) * 4)));
    } else if constexpr (SIZE == 8) {
      constexpr int DEPTHS = STEP_K / 4;
      UNROLL for (int j = 0; j < 2 * DEPTHS; ++j)
        asm volatile("ld.shared.f64 %0, [%1];" : "=d"(doubles[j]) : "r"(at((IS_A ? j % 2 : j / DEPTHS) * 8, (IS_A ? j / 2 : j % DEPTHS) * 4)));
    } else {
      UNROLL for (int j = 0; j < 4; j += 2)
        asm volatile("ld.shared.v2.f64 {%0, %1}, [%2];" : "=d"(doubles[j]), "=d"(doubles[j + 1]) : "r"(at(4 * j, 0)));
    }
    if constexpr (SIZE == 4) UNROLL for (int j = 0; j < 4; ++j) words[j] = to_tf32(words[j]);
  }
}

}  // namespace
