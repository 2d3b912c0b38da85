// Measures each line along K of an emulated product's operand, for emulation.py.
//
//   LINES lines a block --each thread takes every DEEP-th vector--> shared Ranges --merged in order--> four numbers a line

constexpr int ALONG_K = a_K_MAJOR ? a_VECTOR : 1, OWN = a_VECTOR / ALONG_K, ACROSS = LINES / OWN, DEEP = THREADS / ACROSS;

// A NaN is passed over, since it reaches the sums through its parts.
struct Range {
  f64 squares;
  f32 greatest, least;  // of the magnitudes other than zero
  INLINE void merge(Range other) { squares += other.squares, greatest = other.greatest > greatest ? other.greatest : greatest, least = other.least < least ? other.least : least; }
  INLINE void take(f32 x) { merge({(f64)x * x, fabs(x), x != 0 ? fabs(x) : INFINITE}); }
  INLINE void take(f32x2 x) { take(x.x), take(x.y); }
};

KERNEL kernsmith_ranges(KERNEL_PARAMETERS) {
  SHARED(Range, shares);
  const Index batch = BLOCK / (u32)sizes.blocks, first = (Index)(BLOCK % (u32)sizes.blocks) * LINES;
  const int line = (a_K_MAJOR ? THREAD / DEEP : THREAD % ACROSS) * OWN, lane = a_K_MAJOR ? THREAD % DEEP : THREAD / ACROSS;
  const a_Place origin = a_sum(a_batch(ARGUMENTS, batch), a_outer(ARGUMENTS, first + line < sizes.lines ? first + line : 0));
  Range own[OWN];
  UNROLL for (int i = 0; i < OWN; ++i) own[i] = {0, 0, INFINITE};
  AWAIT_INPUTS();
  ROLLED for (Index k = lane * ALONG_K; k < sizes.depth; k += AT_ONCE * DEEP * ALONG_K) {
    a_Raw raws[AT_ONCE];
    UNROLL for (int n = 0; n < AT_ONCE; ++n) {
      const Index at = k + n * DEEP * ALONG_K;
      raws[n] = a_fetch(ARGUMENTS, a_sum(origin, a_depth(ARGUMENTS, at < sizes.depth ? at : k)));
    }
    UNROLL for (int n = 0; n < AT_ONCE; ++n)
      UNROLL for (int i = 0; i < a_VECTOR; ++i)
        own[i % OWN].take(k + n * DEEP * ALONG_K < sizes.depth ? a_value(ARGUMENTS, &raws[n], i) : a_Element{});
  }
  UNROLL for (int i = 0; i < OWN; ++i) shares[lane * LINES + line + i] = own[i];
  BARRIER();
  if (THREAD >= LINES || first + THREAD >= sizes.lines) return;

  Range whole = shares[THREAD];
  for (int i = 1; i < DEEP; ++i) whole.merge(shares[i * LINES + THREAD]);
  // The greatest lands from 2^15 up to 65504, unless the scale or its inverse would then not be a normal number.
  const u32 exponent = GREATER(as_uint(whole.greatest * (1 + 0x1p-11f)) >> 23, 16);
  const f32 scale = as_float((269 - exponent) << 23);
  const Index at = batch * sizes.pitch + first + THREAD;
  SCALE[at] = scale, INVERSE[at] = as_float((exponent - 15) << 23);
  NORM[at] = sqrt((f32)(whole.squares * scale * scale));
  LOSS[at] = whole.least * scale < LEAST_WHOLE ? LOSS_OF_SMALL : 0;
}
