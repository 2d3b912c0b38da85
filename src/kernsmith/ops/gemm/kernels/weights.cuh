// Quantised weights as the 16-bit floats that tensor cores take: (stored - zero) * scale, rounded once.
//
// A byte, read as a 16-bit float, is that many times the least subnormal. There are three methods, with the same bits:
//
//   FUSED     one instruction a pair, if the type holds the scale over that subnormal, and the zero point times the scale
//   IN_PAIRS  two: one multiplies by the greatest power of two and takes off the zero point, exactly; the other scales
//   WIDE      in float32, for any weights, scale and zero point

enum Method { FUSED, IN_PAIRS, WIDE };

// What a method multiplies by, and what it adds: pairs of 16-bit floats, or float32.
struct __align__(8) Factors { u32 scale, offset; };

// Two weights. Integers are unsigned, each in its half and so many bits up; floats are the two low bytes.
struct Stored { u32 bits; int low_shift = 0, high_shift = 0; };

INLINE u32 pick_bytes(u32 x, u32 y, u32 which) { asm("prmt.b32 %0, %0, %1, %2;" : "+r"(x) : "r"(y), "r"(which)); return x; }
INLINE u32 fma_pairs(u32 x, u32 y, u32 z) { asm("fma.rn." HALF "x2 %0, %0, %1, %2;" : "+r"(x) : "r"(y), "r"(z)); return x; }
INLINE u32 to_pair(f32 low, f32 high) { u32 x; asm("cvt.rn." HALF "x2.f32 %0, %1, %2;" : "=r"(x) : "f"(high), "f"(low)); return x; }

constexpr u32 TWICE = 0x10001, SIGNS = 0x8000 * TWICE;
constexpr u32 GREATEST_POWER = IS_BFLOAT ? 0x7f00 : 0x7800, OCTAVE = IS_BFLOAT ? 0x80 : 0x400;
constexpr f32 GREATEST = IS_BFLOAT ? 0x1p127f : 0x1p15f, SHORTFALL = IS_BFLOAT ? 64 : 512;  // the least subnormal is 1 over both
constexpr int SHIFT = WEIGHTS_SIGNED ? 128 : 0;  // makes signed bytes unsigned

INLINE bool is_held(f32 x) { return x == (IS_BFLOAT ? from_bf16(to_pair(x, x)) : from_f16(to_pair(x, x))); }

template <Method METHOD>
INLINE bool suits(f32 scale, f32 zero) {
  const bool is_near = fabs(zero + (SHIFT - (WEIGHT_BITS == 4 ? 0 : 128))) <= 128;
  const bool in_pairs = !WEIGHTS_FLOAT & is_held(scale * SHORTFALL) & (zero == rint(zero)) & is_near;
  if (METHOD == FUSED) return in_pairs & (fabs(scale) < 2 / SHORTFALL) & is_held((zero + SHIFT) * scale);
  return METHOD == WIDE || (in_pairs & (fabs(scale) < GREATEST / SHORTFALL));
}

// FUSED takes weights as `nibbles_at` leaves them, or whole bytes.
template <Method METHOD>
INLINE Factors factors_of(f32 scale, f32 zero) {
  if (METHOD == WIDE) return {as_uint(scale), as_uint(-zero)};
  const f32 raised = scale * SHORTFALL, offset = (zero + SHIFT) * (METHOD == FUSED ? -scale : -1 / SHORTFALL);
  if (METHOD == IN_PAIRS) return {to_pair(raised, raised), to_pair(offset, offset)};
  return {to_pair(raised * GREATEST, raised * (GREATEST / (WEIGHT_BITS == 4 ? 16 : 1))), to_pair(offset, offset)};
}

// The byte at `place` of a word.
INLINE Stored nibbles_at(u32 word, u32 place) { return {pick_bytes(word, 0, place * 0x101) & 0x00f0000f, 0, 4}; }

INLINE f32x2 widened(Stored stored) {
#if !WEIGHTS_FLOAT
  const auto half = [&](u32 which, int shift) {  // goes under the exponent of a number whose last place is 2^-shift
    const u32 power = (127 + 23 - shift) << 23;
    return as_float(pick_bytes(power, stored.bits, which)) - (as_float(power) + SHIFT);
  };
  return pair_f32(half(0x3254, stored.low_shift), half(0x3276, stored.high_shift));
#elif __CUDA_ARCH__ >= 890
  u32 pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"((u16)stored.bits));
  return pair_f32(from_f16(pair), from_f16(pair >> 16));
#else
  return pair_f32(from_e4m3(stored.bits), from_e4m3(stored.bits >> 8));
#endif
}

template <Method METHOD>
INLINE u32 unpacked(Stored stored, Factors factors) {
  if (METHOD == FUSED) return fma_pairs(stored.bits, factors.scale, factors.offset);
  if (METHOD == IN_PAIRS) {
    const u32 powers = GREATEST_POWER * TWICE - (stored.low_shift + (stored.high_shift << 16)) * OCTAVE;
    return fma_pairs(fma_pairs(stored.bits, powers, factors.offset), factors.scale, SIGNS);
  }
  const f32x2 wide = widened(stored);
  const f32 scale = as_float(factors.scale), offset = HAS_ZEROS ? as_float(factors.offset) : -0.0f;
  return to_pair((wide.x + offset) * scale, (wide.y + offset) * scale);
}
