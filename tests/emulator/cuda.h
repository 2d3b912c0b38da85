// All that a kernel sees: CUDA's built-ins, and the functions that `ptx.py` turns instructions into.
// It includes nothing, so that a kernel compiles quickly.

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

struct dim3 { unsigned x, y, z; };
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace ptx {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using s16 = short;
using s32 = int;
using s64 = long long;
using f32 = float;
using f64 = double;
enum Type { F16, BF16, E4M3, E5M2, TF32, F32, F64, S8, U8, S32 };

// Operands travel as the bits that their registers hold.
inline u64 bits(f32 x) { return __builtin_bit_cast(u32, x); }
inline u64 bits(f64 x) { return __builtin_bit_cast(u64, x); }
template <class T> u64 bits(T x) { return (u64)x; }
template <class T> T as(u64 x) { return (T)x; }
template <> inline f32 as(u64 x) { return __builtin_bit_cast(f32, (u32)x); }
template <> inline f64 as(u64 x) { return __builtin_bit_cast(f64, x); }
template <class T, class U> void put(T& to, U value) { to = as<T>(bits(value)); }
inline f32 flushed(f32 x) { return __builtin_fabsf(x) < __FLT_MIN__ ? 0 * x : x; }

// Those of one instruction, by address and in the order written.
struct Registers { void* const* at; int count; };
inline void store_words(u64 to, Registers from) { for (int i = 0; i < from.count; ++i) ((u32*)to)[i] = *(u32*)from.at[i]; }
inline void load_words(Registers to, u64 from) { for (int i = 0; i < to.count; ++i) *(u32*)to.at[i] = ((u32*)from)[i]; }
inline void load_doubles(Registers to, const void* from) { for (int i = 0; i < to.count; ++i) *(f64*)to.at[i] = ((f64*)from)[i]; }

[[noreturn]] void fail(const char* format, ...);
u8* shared_memory();
u8* from_shared(u32 address);
u32 to_shared(const void* pointer);
u32 cluster_rank();
u32 lane();
void await_earlier_launches();

void sync_warp(u32 mask, const char* name);
u64 shuffle(u32 mask, u64 value, u32 source);
u32 ballot(u32 mask, bool vote);
void barrier(bool waits, u32 id, u32 threads = 0);
bool all_at_barrier(bool vote, u32 id = 0, u32 threads = 0);
void cluster_arrive();
void cluster_wait();
void mbarrier_init(u32 address, u32 arrivals);
void mbarrier_update(u32 address, s32 bytes, u32 arrivals = 1);
bool mbarrier_wait(u32 address, u32 parity);

void copy_async(u32 to, u64 from, u32 bytes, u32 valid = ~0u);
void commit_copies();
void await_copies(u32 pending);
void load_bulk(u32 to, u64 from, u32 bytes, u32 mbarrier, u32 blocks = 0);
void load_box(u32 to, u64 map, Registers corner, u32 mbarrier, u32 blocks = 0);
void store_box(u64 map, Registers corner, u32 from);
void commit_stores();
void await_stores(u32 pending, bool only_reads);
void fence_proxy();

f64 decode(Type type, u64 code);
u32 encode(Type type, f64 value, bool saturates);
inline u32 fma_halves(Type type, u32 a, u32 b, u32 c) {
  const auto low = [&](u16 x, u16 y, u16 z) { return encode(type, decode(type, x) * decode(type, y) + decode(type, z), false); };
  return low(a, b, c) | low(a >> 16, b >> 16, c >> 16) << 16;
}
inline u32 look_up_bits(u32 a, u32 b, u32 c, u32 table) {
  u32 found = 0;
  for (int i = 0; i < 8; ++i) found |= table >> i & 1 ? (i & 4 ? a : ~a) & (i & 2 ? b : ~b) & (i & 1 ? c : ~c) : 0;
  return found;
}
inline u32 permute_bytes(u32 a, u32 b, u32 which) {
  u32 found = 0;
  for (int i = 0; i < 4; ++i, which >>= 4) {
    const u8 byte = ((u64)b << 32 | a) >> which % 8 * 8;
    found |= (which & 8 ? byte / 128 * 255u : byte) << 8 * i;
  }
  return found;
}
void move_matrices(bool stores, bool transposes, u32 address, Registers words);
void mma(int m, int k, Type sum, Type a, Type b, Registers all);
void wgmma_from_registers(int n, Type type, Registers all);
void wgmma(int n, Type sum, Type a, Type b, Registers sums, u64 a_descriptor, u64 b_descriptor, bool adds,
           s32 a_scale = 1, s32 b_scale = 1, bool a_transposed = false, bool b_transposed = false);
void fence_products();
void commit_products();
void await_products(u32 pending);

struct Parameter {
  void* data;
  u64 bytes;
  template <class T> operator T&() const {
    if (sizeof(T) != bytes) fail("a parameter of %zu bytes is given %llu", sizeof(T), bytes);
    return *(T*)data;
  }
};

}  // namespace ptx

inline void __syncthreads() { ptx::barrier(true, 0); }
inline bool __syncthreads_and(bool vote) { return ptx::all_at_barrier(vote); }
inline void __syncwarp(unsigned mask = ~0u) { ptx::sync_warp(mask, "__syncwarp"); }
inline unsigned __ballot_sync(unsigned mask, bool vote) { return ptx::ballot(mask, vote); }
template <class T> T __shfl_sync(unsigned mask, T x, unsigned lane, unsigned width = 32) {
  return ptx::as<T>(ptx::shuffle(mask, ptx::bits(x), ptx::lane() / width * width + lane % width));
}
template <class T> T __shfl_xor_sync(unsigned mask, T x, unsigned flip, unsigned width = 32) {
  const unsigned own = ptx::lane(), other = own ^ flip % 32;
  return __shfl_sync(mask, x, other / width > own / width ? own : other);
}
template <class T> T __shfl_up_sync(unsigned mask, T x, unsigned by, unsigned width = 32) {
  return __shfl_sync(mask, x, ptx::lane() - (ptx::lane() % width >= by ? by : 0));
}
template <class T> T __shfl_down_sync(unsigned mask, T x, unsigned by, unsigned width = 32) {
  return __shfl_sync(mask, x, ptx::lane() + (ptx::lane() % width + by < width ? by : 0));
}

inline unsigned long __cvta_generic_to_shared(const void* pointer) { return ptx::to_shared(pointer); }
inline float __uint_as_float(unsigned x) { return ptx::as<float>(x); }
inline float __int_as_float(int x) { return ptx::as<float>(x); }
inline unsigned __float_as_uint(float x) { return ptx::bits(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return (ptx::u64)a * b >> 32; }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }

#define UNARY(name) extern "C" double name(double) noexcept; inline float name(float x) { return __builtin_##name##f(x); }
#define BINARY(name, Wide, Narrow) extern "C" double name(double, Wide) noexcept; \
  inline float name(float x, Narrow y) { return __builtin_##name##f(x, y); }
#ifdef __CUDA_ARCH__
UNARY(fabs) UNARY(rint) UNARY(floor) UNARY(exp) UNARY(log) UNARY(sqrt) UNARY(tanh) UNARY(erf) UNARY(sin) UNARY(cos)
BINARY(fmod, double, float) BINARY(pow, double, float) BINARY(hypot, double, float) BINARY(ldexp, int, int)
#endif
#undef UNARY
#undef BINARY
