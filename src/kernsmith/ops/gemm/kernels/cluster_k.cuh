// Split K within a cluster. Its CLUSTER_K blocks share a tile, and each sums a stretch of K.
//
//   warp w of every block --st.async--> the inbox of block w % CLUSTER_K --> its warp w adds them up, and stores them
//
// So each block ends a share of the tile, with no workspace and no second launch. The order of adding is fixed.

// This block's stretch, in whole steps. It may be empty.
INLINE Work own_stretch(Work work, int step) {
  if (CLUSTER_K > 1) {
    const Index share = CEIL_DIV(CEIL_DIV(work.end - work.begin, step), CLUSTER_K) * step;
    work.begin += LESSER((Index)(blockIdx.x % CLUSTER_K) * share, work.end - work.begin);
    work.end = work.begin + LESSER(share, work.end - work.begin);
  }
  return work;
}

// Of the WARPS that hold a tile's sums in each block. An inbox takes less room than those sums do.
template <int WARPS>
struct ClusterSums {
  static constexpr int BARRIER_BYTES = 16;
  u32 inbox, barriers, parity;
  INLINE u32 vacant() const { return barriers; }  // every inbox of the cluster may be written
  INLINE u32 filled() const { return barriers + 8; }
  INLINE void init() const { if (CLUSTER_K > 1) barrier_init(vacant(), WARPS * CLUSTER_K), barrier_init(filled(), 1); }

  // Returns whether this warp now holds the sums of all of K. It must have done with the memory of the inbox.
  template <int ROWS, int COLUMNS>
  INLINE bool join(Sum (&sums)[ROWS][COLUMNS], u32 warp) {
    if constexpr (CLUSTER_K == 1) return true;
    else {
      constexpr int RUNS = ROWS * COLUMNS / 4, SENT_BYTES = RUNS * 32 * 16, OTHERS = CLUSTER_K - 1;
      static_assert(sizeof(Sum) == 4 && COLUMNS % 4 == 0 && WARPS % CLUSTER_K == 0, "every block gets as many whole runs");
      union Run { Sum at[4]; Words words; };
      const auto sum = [&](int run, int i) -> Sum& { return sums[4 * run / COLUMNS][4 * run % COLUMNS + i]; };
      const u32 lane = THREAD % 32, rank = blockIdx.x % CLUSTER_K, owner = warp % CLUSTER_K, phase = parity;
      const u32 first = inbox + warp / CLUSTER_K * OTHERS * SENT_BYTES + 16 * lane;
      parity ^= 1;

      if (warp == rank && lane == 0) arrive_expecting(filled(), WARPS / CLUSTER_K * OTHERS * SENT_BYTES);
      __syncwarp();
      if (lane < CLUSTER_K) arrive_at(vacant(), lane);
      await(vacant(), phase);

      if (rank != owner) {
        const u32 to = in_block(first + (rank - (rank > owner)) * SENT_BYTES, owner), counter = in_block(filled(), owner);
        UNROLL for (int n = 0; n < RUNS; ++n) {
          Run run;
          UNROLL for (int i = 0; i < 4; ++i) run.at[i] = sum(n, i);
          send_words(to + n * 32 * 16, run.words, counter);
        }
        return false;
      }
      await(filled(), phase);
      UNROLL for (int other = 0; other < OTHERS; ++other)
        UNROLL for (int n = 0; n < RUNS; ++n) {
          Run run;
          run.words = words_at(first + other * SENT_BYTES + n * 32 * 16);
          UNROLL for (int i = 0; i < 4; ++i) sum(n, i) = add(sum(n, i), run.at[i]);
        }
      return true;
    }
  }
};
