// Quantised weights as the 16-bit floats that tensor cores take: (stored - zero) * scale, rounded once.
//
// An integer becomes a float by being put under the exponent of a number whose last place is 1. The rest is done on
// pairs of 16-bit floats if all but the last product is exact in them, and otherwise in float32. Both give the same bits.

constexpr int RUN = 8, RUN_WORDS = WEIGHT_BITS / 4;  // neighbours along K that are unpacked together
// Nibbles come most cheaply paired with those four further on. That pays unless a warp has many activations to pair alike.
constexpr bool PAIRS_APART = WEIGHT_BITS == 4 && 2 * PART_M <= MEMBERS * PART_N;

// A group's scale and its zero point, negated: each as a float32, or twice as a 16-bit float.
struct __align__(8) Factors { u32 scale, offset; };
struct Run { u32 pairs[RUN / 2]; };

INLINE u32 and_or(u32 x, u32 mask, u32 bits) { asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(x) : "r"(mask), "r"(bits)); return x; }
INLINE u32 pick_bytes(u32 x, u32 y, u32 which) { asm("prmt.b32 %0, %0, %1, %2;" : "+r"(x) : "r"(y), "r"(which)); return x; }
INLINE u32 fma_pairs(u32 x, u32 y, u32 z) { asm("fma.rn." HALF "x2 %0, %0, %1, %2;" : "+r"(x) : "r"(y), "r"(z)); return x; }
INLINE u32 to_pair(f32 low, f32 high) { u32 x; asm("cvt.rn." HALF "x2.f32 %0, %1, %2;" : "=r"(x) : "f"(high), "f"(low)); return x; }

constexpr u32 TWICE = 0x10001, SIGNS = 0x8000 * TWICE, ONES = (IS_BFLOAT ? 0x3f80 : 0x3c00) * TWICE;
constexpr u32 EXPONENTS = (IS_BFLOAT ? 0x4300 : 0x6400) * TWICE;  // 128 and 1024
constexpr int EXCESS = !IS_BFLOAT ? 1024 : WEIGHT_BITS == 4 ? 128 : -128;  // of `integer_pair` over the integers
constexpr int SHIFT = WEIGHTS_SIGNED ? 128 : 0;  // makes signed bytes unsigned

INLINE bool suits_pairs(f32 scale, f32 zero) {
  const u32 rounded = to_pair(scale, scale);
  const bool is_near = fabs(zero + (SHIFT - (WEIGHT_BITS == 4 ? 0 : 128))) <= 128;
  return !WEIGHTS_FLOAT & (scale == (IS_BFLOAT ? from_bf16(rounded) : from_f16(rounded))) & (zero == rint(zero)) & is_near;
}

INLINE Factors factors_of(f32 scale, f32 zero, bool in_pairs) {
  const f32 offset = -(SHIFT + EXCESS) - zero;
  return in_pairs ? Factors{to_pair(scale, scale), to_pair(offset, offset)} : Factors{as_uint(scale), as_uint(-zero)};
}

// Pair i of a run is its weights 2 i and 2 i + 1, or i and i + 4.
INLINE u32 integer_pair(const u32* words, int i) {
  if (WEIGHT_BITS == 4)
    return and_or(PAIRS_APART ? words[0] >> 4 * i : pick_bytes(words[0], words[0] >> 4, 0x400 + 0x101 * i), 15 * TWICE, EXPONENTS);
  const u32 pair = pick_bytes(words[i / 2] ^ SHIFT * 0x01010101u, EXPONENTS, i % 2 ? 0x5352 : 0x5150);
  if (!IS_BFLOAT) return pair;
  // bfloat16 has room for seven bits. The eighth is the last of the exponent, where it chooses what is subtracted.
  u32 top;
  asm("lop3.b32 %0, %1, %2, %3, 0xae;" : "=r"(top) : "r"(pair), "r"(0x80 * TWICE), "r"(EXPONENTS | SIGNS));
  return fma_pairs(pair & ~(0x80 * TWICE), ONES, top);
}

INLINE f32x2 float_pair(const u32* words, int i) {
#if WEIGHTS_FLOAT
  const u16 bytes = words[i / 2] >> i % 2 * 16;
#if __CUDA_ARCH__ >= 890
  u32 pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(bytes));
  return pair_f32(from_f16(pair), from_f16(pair >> 16));
#else
  return pair_f32(from_e4m3(bytes), from_e4m3(bytes >> 8));
#endif
#else
  const auto weight = [&](int n) {
    const u32 bytes = WEIGHT_BITS == 4 ? words[0] >> n % 2 * 4 & 0x0f0f0f0f : words[n / 4] ^ SHIFT * 0x01010101u;
    return as_float(pick_bytes(bytes, 0x4b000000, 0x7440 + (WEIGHT_BITS == 4 ? n / 2 : n % 4))) - (0x1p23f + SHIFT);
  };
  return PAIRS_APART ? pair_f32(weight(i), weight(i + 4)) : pair_f32(weight(2 * i), weight(2 * i + 1));
#endif
}

template <bool IN_PAIRS>
INLINE Run unpacked(const u32* words, Factors factors) {
  Run run;
  UNROLL for (int i = 0; i < RUN / 2; ++i)
    if constexpr (IN_PAIRS) {
      run.pairs[i] = fma_pairs(fma_pairs(integer_pair(words, i), ONES, factors.offset), factors.scale, SIGNS);
    } else {
      const f32x2 stored = float_pair(words, i);
      const f32 scale = as_float(factors.scale), offset = HAS_ZEROS ? as_float(factors.offset) : -0.0f;
      run.pairs[i] = to_pair((stored.x + offset) * scale, (stored.y + offset) * scale);
    }
  return run;
}

// A run of activations, paired as the weights are.
INLINE Run paired_alike(const u32* words) {
  Run run;
  UNROLL for (int i = 0; i < RUN / 2; ++i)
    run.pairs[i] = PAIRS_APART ? pick_bytes(words[i / 2], words[i / 2 + 2], i % 2 ? 0x7632 : 0x5410) : words[i];
  return run;
}
