// Row-major codes.

void count_ones(const uint8_t* codes, size_t n, size_t code_bytes, uint32_t* out) {
  for (size_t i = 0; i < n; ++i, codes += code_bytes) {
    uint64_t ones = 0;
    size_t byte = 0;
    for (; byte + 8 <= code_bytes; byte += 8)
      ones += __builtin_popcountll(load<uint64_t>(codes + byte));
    for (; byte < code_bytes; ++byte) ones += __builtin_popcount(codes[byte]);
    out[i] = uint32_t(ones);
  }
}

BITKIN_INLINE uint32_t reverse_each_byte(uint32_t bits) {
  bits = (bits & 0xf0f0f0f0) >> 4 | (bits & 0x0f0f0f0f) << 4;
  bits = (bits & 0xcccccccc) >> 2 | (bits & 0x33333333) << 2;
  return (bits & 0xaaaaaaaa) >> 1 | (bits & 0x55555555) << 1;
}

void pack_signs(const float* values, size_t stride, size_t n, size_t n_bits, uint8_t* out) {
  for (size_t i = 0; i < n; ++i, values += stride) {
    for (size_t first = 0; first < n_bits; first += 32) {
      const size_t count = n_bits - first < 32 ? n_bits - first : 32;
      uint32_t signs = 0;
      for (size_t bit = 0; bit < count; bit += kLanes)
        signs |= positive_lanes(load<Floats>(values + first + bit)) << bit;
      signs = reverse_each_byte(signs & (~0u >> (32 - count)));
      for (size_t bit = 0; bit < count; bit += 8) *out++ = uint8_t(signs >> bit);
    }
  }
}
