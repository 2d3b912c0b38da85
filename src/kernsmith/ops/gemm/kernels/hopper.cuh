// Hopper's instructions, by name. Shared memory is addressed by 32-bit offsets.

typedef unsigned long long u64;
struct __align__(64) TensorMap { u8 bytes[128]; };

INLINE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }
INLINE u32 in_block(u32 address, u32 rank) { asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank)); return address; }
INLINE u32 rank_in_cluster() { u32 rank; asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank)); return rank; }
INLINE void cluster_barrier() { asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::: "memory"); }

template <int THREADS_MEETING> INLINE void named_barrier() { asm volatile("bar.sync 1, %0;" ::"n"(THREADS_MEETING) : "memory"); }
INLINE void warpgroup_barrier() { asm volatile("bar.sync %0, 128;" ::"r"(2 + THREAD / 128) : "memory"); }

// One lane of a warp. The compiler knows that it is alone, and keeps its values in uniform registers.
INLINE bool elected() {
  u32 chosen;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(chosen));
  return chosen;
}

template <int COUNT> INLINE void give_up_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT)); }
template <int COUNT> INLINE void take_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT)); }

// ---- mbarriers

INLINE void barrier_init(u32 barrier, u32 arrivals) { asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals)); }
INLINE void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::: "memory"); }
INLINE void arrive(u32 barrier) { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory"); }

INLINE void arrive_at(u32 barrier, u32 rank) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(barrier, rank)) : "memory");
}

INLINE void arrive_expecting(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

// A wait of 2^35 cycles, some twenty seconds, can only be a fault, and must not hang the GPU.
INLINE void await(u32 barrier, u32 parity) {
  asm volatile(
      "{ .reg .pred p; .reg .u64 start, now;\n"
      "  mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @p bra DONE;\n"
      "  mov.u64 start, %%clock64;\n"
      "AGAIN:\n"
      "  mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @p bra DONE;\n"
      "  mov.u64 now, %%clock64; sub.u64 now, now, start; setp.lt.u64 p, now, 0x800000000; @p bra AGAIN;\n"
      "  trap;\n"
      "DONE: }" ::"r"(barrier), "r"(parity) : "memory");
}

// ---- 16 bytes of shared memory

typedef PACKET(u32, 4, 16) Words;

INLINE Words words_at(u32 address) {
  Words words;
  asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];" : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3]) : "r"(address));
  return words;
}

// To another block of the cluster, whose barrier counts the bytes.
INLINE void send_words(u32 address, Words words, u32 barrier) {
  asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];"
               ::"r"(address), "r"(words.at[0]), "r"(words.at[1]), "r"(words.at[2]), "r"(words.at[3]), "r"(barrier) : "memory");
}

// ---- the copy engine (TMA). What lies outside the array is read as zero, and is not written.

struct Corner { int at[5]; };

#define BY_RANK(COPY) \
  if constexpr (RANK == 2) COPY("2d", "[%1, {%2, %3}]"); \
  else if constexpr (RANK == 3) COPY("3d", "[%1, {%2, %3, %4}]"); \
  else if constexpr (RANK == 4) COPY("4d", "[%1, {%2, %3, %4, %5}]"); \
  else COPY("5d", "[%1, {%2, %3, %4, %5, %6}]")
#define BOX "r"(box), "l"(&map), "r"(corner.at[0]), "r"(corner.at[1]), "r"(corner.at[2]), "r"(corner.at[3]), "r"(corner.at[4])

INLINE void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

// With TO_BOTH, the box lands at the same place in both blocks of the cluster, and counts on the barrier of each.
template <int RANK, bool TO_BOTH>
INLINE void load_box(u32 box, const TensorMap& map, Corner corner, u32 barrier) {
#define LOAD(rank, source) asm volatile("cp.async.bulk.tensor." rank ".shared::cluster.global.mbarrier::complete_tx::bytes" \
  " [%0], " source ", [%7];" ::BOX, "r"(barrier) : "memory")
#define MULTICAST(rank, source) asm volatile("cp.async.bulk.tensor." rank ".shared::cluster.global.mbarrier::complete_tx::bytes" \
  ".multicast::cluster [%0], " source ", [%7], %8;" ::BOX, "r"(barrier), "h"((u16)3) : "memory")
  if constexpr (TO_BOTH) { BY_RANK(MULTICAST); } else { BY_RANK(LOAD); }
}

// Into L2 alone. That sees every write, so a kernel may do it before the one before it has ended.
template <int RANK>
INLINE void prefetch_box(const TensorMap& map, Corner corner) {
  const u32 box = 0;
#define PREFETCH(rank, source) asm volatile("cp.async.bulk.prefetch.tensor." rank ".L2.global " source ";" ::BOX)
  BY_RANK(PREFETCH);
}

template <int RANK>
INLINE void store_box(u32 box, const TensorMap& map, Corner corner) {
#define STORE(rank, target) asm volatile("cp.async.bulk.tensor." rank ".global.shared::cta.bulk_group " target ", [%0];" ::BOX : "memory")
  BY_RANK(STORE);
}

INLINE void commit_stores() { asm volatile("cp.async.bulk.commit_group;"); }
// Until all but the latest PENDING groups of stores have read their boxes.
template <int PENDING> INLINE void await_stores() { asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory"); }
INLINE void show_to_copy_engine() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

INLINE u32 side_by_side(u16 low, u16 high) { u32 word; asm("mov.b32 %0, {%1, %2};" : "=r"(word) : "h"(low), "h"(high)); return word; }

template <bool TRANSPOSES>
INLINE void store_matrices(u32 address, const u32* words) {
#define STORE_MATRICES(how) asm volatile("stmatrix.sync.aligned.m8n8.x4" how ".shared.b16 [%0], {%1, %2, %3, %4};" \
  ::"r"(address), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]) : "memory")
  if constexpr (TRANSPOSES) STORE_MATRICES(".trans"); else STORE_MATRICES("");
}

// ---- wgmma

INLINE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> INLINE void await_products() { asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory"); }

// The compiler does not know that wgmma writes late, and must not move a use of these before the wait.
template <int COUNT> INLINE void settle(f32 (&sums)[COUNT]) { UNROLL for (int i = 0; i < COUNT; ++i) asm volatile("" : "+f"(sums[i])::"memory"); }
template <int COUNT> INLINE void settle(i32 (&sums)[COUNT]) { UNROLL for (int i = 0; i < COUNT; ++i) asm volatile("" : "+r"(sums[i])::"memory"); }

// A matrix in shared memory: swizzled lines of LINE bytes, in groups of eight, with BLOCK_BYTES between blocks of lines.
// It starts `further` times 16 bytes past the address. That is added last, so that a loop works out the rest only once.
template <int LINE, int BLOCK_BYTES>
INLINE u64 descriptor(u32 address, u32 further) {
  constexpr u64 SWIZZLE = LINE == 128 ? 1 : LINE == 64 ? 2 : 3;
  return (SWIZZLE << 62 | u64(8 * LINE / 16) << 32) | ((BLOCK_BYTES / 16 << 16 | address % (1 << 18) / 16) + further);
}

// The descriptor of what lies so many bytes on. Only the address changes, which is in the low word.
INLINE u64 moved_on(u64 described, int bytes) { return described >> 32 << 32 | (u32)described + bytes / 16; }
