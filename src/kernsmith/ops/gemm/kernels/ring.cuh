// What Hopper's loops share: a producer's warpgroup, some CONSUMERS, and a ring of stages in shared memory between them.
// A block takes unit after unit, and so does a CLUSTER of blocks.

// Every thread starts with an equal share of the registers, and the producer's warpgroup hands most of its own on.
constexpr int SHARE = 65536 / (THREADS * BLOCKS_PER_SM) / 8 * 8, PRODUCER_REGISTERS = SHARE == 168 ? 40 : 32;
constexpr int CONSUMER_REGISTERS = (SHARE + (SHARE - PRODUCER_REGISTERS) / CONSUMERS) / 8 * 8;
constexpr bool MOVES_REGISTERS = SHARE < CONSUMER_REGISTERS && SHARE < 256;

INLINE void become_producer() { if constexpr (MOVES_REGISTERS) give_up_registers<PRODUCER_REGISTERS>(); }
INLINE void become_consumer() { if constexpr (MOVES_REGISTERS) take_registers<CONSUMER_REGISTERS>(); }

// A thread's place in a ring of COUNT stages of so many BYTES. Each stage has two barriers.
template <int COUNT, int BYTES>
struct RingOf {
  static constexpr int BARRIER_BYTES = 16 * COUNT;
  u32 tiles, barriers, stage, parity;
  INLINE u32 tile() const { return tiles + stage * BYTES; }
  INLINE u32 full() const { return barriers + 16 * stage; }
  INLINE u32 empty() const { return full() + 8; }
  INLINE void await_full() const { await(full(), parity); }
  INLINE void await_empty() const { await(empty(), parity ^ 1); }
  INLINE void advance(u32 by = 1) { if ((stage += by) >= COUNT) stage -= COUNT, parity ^= 1; }
  INLINE void skip(u32 steps) { parity ^= (stage + steps) / COUNT % 2, stage = (stage + steps) % COUNT; }
  INLINE void init(u32 fillers, u32 readers) const {
    UNROLL for (int i = 0; i < COUNT; ++i) barrier_init(barriers + 16 * i, fillers), barrier_init(barriers + 16 * i + 8, readers);
  }
};

#define FIRST_UNIT (blockIdx.x / CLUSTER)
#define FOR_EACH_UNIT for (u32 unit = FIRST_UNIT; unit < sizes.units; unit += gridDim.x / CLUSTER)
#define FOR_EACH_TURN for (u32 turn = 0; turn < turns_of(ARGUMENTS); ++turn)
