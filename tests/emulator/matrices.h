// Number formats and the tensor cores. Each instruction sums in float64, and then truncates to float32.

int size_of(Type type) { return type == F64 ? 8 : type <= BF16 ? 2 : type <= E5M2 || type == S8 || type == U8 ? 1 : 4; }

struct Format { int fraction, bias; u32 largest, sign; };
constexpr Format FORMATS[] = {{10, 15, 0x7bff, 0x8000}, {7, 127, 0x7f7f, 0x8000}, {3, 7, 0x7e, 0x80}, {2, 15, 0x7b, 0x80}};

f64 decode(Type type, u64 code) {
  switch (type) {
    case F64: return as<f64>(code);
    case F32: return as<f32>(code);
    case TF32: return as<f32>(code & ~0x1fff);
    case S32: return (s32)code;
    case S8: return (signed char)code;
    case U8: return (u8)code;
    default: break;
  }
  const auto [fraction, bias, largest, sign] = FORMATS[type];
  const u32 rest = code & (sign - 1), exponent = std::max(rest >> fraction, 1u);
  const f64 unit = as<f64>(u64(1023 + exponent - bias - fraction) << 52), beyond = rest == largest + 1 && type != E4M3 ? INFINITY : NAN;
  return (code & sign ? -1 : 1) * (rest > largest ? beyond : (rest - ((exponent - 1) << fraction)) * unit);
}

// To the nearest. A tie goes to the even one, and in tf32 away from zero.
u32 encode(Type type, f64 value, bool saturates) {
  if (type == F32) return bits((f32)value);
  if (type == TF32) return std::isnan(value) ? 0x7fffe000 : (bits((f32)value) + 0x1000) & ~0x1fff;
  const auto [fraction, bias, largest, sign] = FORMATS[type];
  if (std::isnan(value)) return sign - 1;
  const int exponent = std::clamp(std::ilogb(value), 1 - bias, bias + 2);
  const f64 code = std::rint(std::ldexp(std::abs(value), fraction - exponent)) + ((exponent + bias - 1) << fraction);
  return (std::signbit(value) ? sign : 0) | (u32)std::min<f64>(code, largest + !saturates);
}

f64 element(Type type, const void* elements, int index) {
  const int size = size_of(type);
  return decode(type, size == 1 ? ((u8*)elements)[index] : size == 2 ? ((u16*)elements)[index] : size == 4 ? ((u32*)elements)[index] : ((u64*)elements)[index]);
}

void set_sum(Type type, void* sum, f64 value) {
  if (type == F64) *(f64*)sum = value;
  else if (type == S32) *(u32*)sum = (s64)value;
  else *(u32*)sum = bits((f32)value) - (std::isfinite((f32)value) && std::abs((f32)value) > std::abs(value));
}

// Lanes 8 i to 8 i + 7 give the rows of matrix i, and a lane holds two neighbours of row lane / 4.
void move_matrices(bool stores, bool transposes, u32 address, Registers words) {
  struct Operands { u32 address; Registers words; };
  as_whole_warp(stores ? "stmatrix" : "ldmatrix", Operands{address, words}, [&](Operands** lanes) {
    for (int i = 0; i < 8 * words.count; ++i) {
      u16* const line = (u16*)ordinary_shared(lanes[i]->address, 16, 16, stores);
      for (int j = 0; j < 8; ++j) {
        const int row = transposes ? j : i % 8, column = transposes ? i % 8 : j;
        u16& held = ((u16*)lanes[4 * row + column / 2]->words.at[i / 8])[column % 2];
        stores ? line[j] = held : held = line[j];
      }
    }
  });
}

// Where a lane's sum number i lies among a warp's.
int sum_row(int lane, int i) { return lane / 4 + i / 2 % 2 * 8; }
int sum_column(int lane, int i) { return i / 4 * 8 + lane % 4 * 2 + i % 2; }

void mma(int m, int k, Type sum, Type a_type, Type b_type, Registers all) {
  const int packed = std::max(4 / size_of(a_type), 1), sums = m / 4, b_count = k / packed / 4, a_count = b_count * m / 8;
  REQUIRE(all.count == 2 * sums + a_count + b_count, "mma has %d operands", all.count);
  as_whole_warp("mma", all, [&](Registers** lanes) {
    f64 a[16][32], b[8][32];
    for (int lane = 0; lane < 32; ++lane)
      for (int i = 0; i < packed; ++i) {
        const auto depth = [&](int step) { return (4 * step + lane % 4) * packed + i; };
        void* const* const words = lanes[lane]->at + sums;
        for (int r = 0; r < a_count; ++r) a[lane / 4 + r % (m / 8) * 8][depth(r / (m / 8))] = element(a_type, words[r], i);
        for (int r = 0; r < b_count; ++r) b[lane / 4][depth(r)] = element(b_type, words[a_count + r], i);
      }
    for (int lane = 0; lane < 32; ++lane)
      for (int i = 0; i < sums; ++i) {
        const f64 *row = a[sum_row(lane, i)], product = std::inner_product(row, row + k, b[sum_column(lane, i)], 0.0);
        set_sum(sum, lanes[lane]->at[i], element(sum, lanes[lane]->at[all.count - sums + i], 0) + product);
      }
  });
}

// Lines `first` and on of the matrix that a descriptor stands for, as [line][k], where k spans 32 bytes.
std::vector<f64> read_matrix(AsyncReads& reads, Type type, u64 descriptor, bool is_transposed, int first, int lines) {
  const auto field = [&](int bit) { return (u32)(descriptor >> bit & 0x3fff) * 16; };
  const u32 start = cluster_rank() * RANK + field(0), leading = field(16), stride = field(32);
  const u32 span = descriptor >> 62 ? 256 >> (descriptor >> 62) : 0, pitch = span ? span : 16;
  REQUIRE(!(descriptor & 0x3fffc000c000c000), "the descriptor %llx has reserved bits, or a base offset, which is not emulated", descriptor);
  const int run = 16 / size_of(type), depth = 2 * run;
  std::vector<f64> matrix(lines * depth);
  for (int line = first; line < first + lines; line += is_transposed ? run : 1)
    for (int k = 0; k < depth; k += is_transposed ? 1 : run) {
      const u32 along = line / run * 16;
      const u32 offset = !is_transposed ? line / 8 * stride + line % 8 * pitch + k / run * (span ? 16 : leading)
                         : along / pitch * (span ? leading : stride) + along % pitch + k / 8 * (span ? stride : leading) + k % 8 * pitch;
      const u8* const piece = reads.sixteen_bytes(swizzled(start + offset, span));
      for (int i = 0; i < run; ++i) matrix[(line - first) * depth + k + i * (is_transposed ? depth : 1)] = element(type, piece, i);
    }
  return matrix;
}

// Each warp multiplies its own 16 rows at once, but its registers change only when it waits.
// If `a_words` has any, they hold A as they do for mma.
void start_products(int n, Type sum, Type a_type, Type b_type, Registers sums, Registers a_words, u64 a_descriptor, u64 b_descriptor,
                    bool adds, s32 a_scale, s32 b_scale, bool a_transposed, bool b_transposed) {
  REQUIRE(sums.count == n / 2, "wgmma has %d sums for %d columns", sums.count, n);
  struct Operands { Registers sums, a_words; u64 signature; };
  const u64 signature = (a_descriptor * 1000003 + b_descriptor) * 2 + adds;
  as_whole_warp("wgmma", Operands{sums, a_words, signature}, [&](Operands** lanes) {
    Warp& warp = *self->warp;
    REQUIRE(warp.has_fenced_products, "wgmma with no wgmma.fence since its registers were free");
    std::vector<u64>& issued = warp.block->wgmmas[warp.index / 4];
    if (issued.size() == warp.wgmmas) issued.push_back(signature);
    for (int lane = 0; lane < 32; ++lane) REQUIRE(lanes[lane]->signature == issued[warp.wgmmas], "a warpgroup's threads disagree on a wgmma");
    ++warp.wgmmas;

    AsyncReads reads = {"wgmma"};
    const int k = 32 / size_of(a_type);
    auto a = a_words.count ? std::vector<f64>(16 * k) : read_matrix(reads, a_type, a_descriptor, a_transposed, warp.index % 4 * 16, 16);
    for (int lane = 0; lane < 32; ++lane)
      for (int i = 0; i < 2 * a_words.count; ++i) a[sum_row(lane, i) * k + sum_column(lane, i)] = element(a_type, lanes[lane]->a_words.at[i / 2], i % 2);
    const auto b = read_matrix(reads, b_type, b_descriptor, b_transposed, 0, n);
    std::vector<std::pair<void*, f64>> products;
    for (int lane = 0; lane < 32; ++lane)
      for (int i = 0; i < sums.count; ++i) {
        const f64 *row = &a[sum_row(lane, i) * k], *column = &b[sum_column(lane, i) * k];
        products.emplace_back(lanes[lane]->sums.at[i], a_scale * b_scale * std::transform_reduce(row, row + k, column, 0.0));
      }
    warp.products.add(std::move(reads));
    warp.products.add([=, products = std::move(products)] {
      for (auto [held, product] : products) set_sum(sum, held, adds ? element(sum, held, 0) + product : product);
    });
  });
}

void wgmma(int n, Type sum, Type a_type, Type b_type, Registers sums, u64 a_descriptor, u64 b_descriptor, bool adds,
           s32 a_scale, s32 b_scale, bool a_transposed, bool b_transposed) {
  start_products(n, sum, a_type, b_type, sums, {}, a_descriptor, b_descriptor, adds, a_scale, b_scale, a_transposed, b_transposed);
}

void wgmma_from_registers(int n, Type type, Registers all) {
  REQUIRE(all.count == n / 2 + 9, "wgmma has %d operands for %d columns", all.count, n);
  const auto rest = [&](int i) { return *(u64*)all.at[n / 2 + 4 + i]; };
  start_products(n, F32, type, type, {all.at, n / 2}, {all.at + n / 2, 4}, 0, rest(0), rest(1), rest(2), rest(3), false, rest(4));
}

void fence_products() { as_whole_warp("wgmma.fence", 0, [](int**) { self->warp->has_fenced_products = true; }); }
void commit_products() { as_whole_warp("wgmma.commit_group", 0, [](int**) { self->warp->products.commit(); }); }
void await_products(u32 pending) {
  as_whole_warp("wgmma.wait_group", 0, [&](int**) {
    self->warp->products.await(pending);
    if (self->warp->products.is_empty()) self->warp->has_fenced_products = false;
  });
}
