// Kernels over row-major codes: popcounts, bit transposes, packing, and multi-index sketches.

// Counts the bits in which two codes differ. Without `Against`, it counts the ones of `code`.
template <bool Against>
BITKIN_INLINE uint32_t differing_bits(const uint8_t* code, const uint8_t* other,
                                      size_t code_bytes) {
  uint64_t count = 0;
  size_t byte = 0;
  for (; byte + 8 <= code_bytes; byte += 8)
    count += __builtin_popcountll(load<uint64_t>(code + byte) ^
                                  (Against ? load<uint64_t>(other + byte) : 0));
  for (; byte < code_bytes; ++byte)
    count += __builtin_popcount(code[byte] ^ (Against ? other[byte] : 0));
  return uint32_t(count);
}

template <size_t Span = 32, uint64_t Mask = 0xffffffff>
BITKIN_INLINE void swap_blocks(uint64_t* words) {
  for (size_t i = 0; i < 64; i = (i + Span + 1) & ~Span) {
    for (size_t lane = 0; lane < kTileWords; lane += kVectorWords) {
      uint64_t *low = words + i * kTileWords + lane, *high = low + Span * kTileWords;
      const Words swapped = (load<Words>(low) >> Span ^ load<Words>(high)) & Mask;
      store(low, load<Words>(low) ^ swapped << Span);
      store(high, load<Words>(high) ^ swapped);
    }
  }
  if constexpr (Span > 1) swap_blocks<Span / 2, Mask ^ Mask << Span / 2>(words);
}

void transpose_squares(uint64_t* words) { swap_blocks(words); }

void count_ones(const uint8_t* codes, size_t n, size_t code_bytes, uint32_t* out) {
  for (size_t i = 0; i < n; ++i)
    out[i] = differing_bits<false>(codes + i * code_bytes, nullptr, code_bytes);
}

template <class Word>
BITKIN_INLINE Word reverse_each_byte(Word bits) {
  bits = (bits & 0xf0f0f0f0) >> 4 | (bits & 0x0f0f0f0f) << 4;
  bits = (bits & 0xcccccccc) >> 2 | (bits & 0x33333333) << 2;
  return (bits & 0xaaaaaaaa) >> 1 | (bits & 0x55555555) << 1;
}

void reverse_bits(uint8_t* bytes, size_t n) {
  size_t i = 0;
  for (; i + kWidth <= n; i += kWidth) store(bytes + i, reverse_each_byte(load<Bits>(bytes + i)));
  for (; i < n; ++i) bytes[i] = uint8_t(reverse_each_byte<uint32_t>(bytes[i]));
}

void pack_signs(const float* values, size_t stride, size_t n, size_t n_bits, uint8_t* out) {
  for (size_t i = 0; i < n; ++i, values += stride) {
    for (size_t first = 0; first < n_bits; first += 32) {
      const size_t count = n_bits - first < 32 ? n_bits - first : 32;
      uint32_t signs = 0;
      for (size_t bit = 0; bit < count; bit += kLanes)
        signs |= negative_lanes(load<Floats>(values + first + bit) > 0) << bit;
      signs = reverse_each_byte(signs & (~0u >> (32 - count)));
      for (size_t bit = 0; bit < count; bit += 8) *out++ = uint8_t(signs >> bit);
    }
  }
}

void hamming_rows(const uint8_t* query, const uint8_t* codes, size_t code_bytes,
                  const uint32_t* rows, size_t n, uint32_t* out) {
  for (size_t i = 0; i < n; ++i)
    out[i] = differing_bits<true>(codes + rows[i] * code_bytes, query, code_bytes);
}

void nibble_distances(const uint8_t* query, const uint8_t* codes, size_t code_bytes,
                      const uint8_t* terms, const uint32_t* rows, size_t n, float* out) {
  const Bytes table = load_lookup_table(terms), ones = Bytes{} + 1;
  const size_t ahead = 2 + 3072 / code_bytes;
  for (size_t i = 0; i < n; ++i) {
    const uint8_t* code = codes + rows[i] * code_bytes;
    const uint8_t* later = codes + rows[i + ahead < n ? i + ahead : i] * code_bytes;
    Ints low{}, high{};
    for (size_t at = 0; at < code_bytes; at += kWidth) {
      __builtin_prefetch(later + at, 0, 2);
      const Bytes a = load<Bytes>(code + at), b = load<Bytes>(query + at);
      low = add_quad_dots(low, look_up(table, (a - b) & 15), ones);
      high = add_quad_dots(high, look_up(table, Bytes(Shorts(a - (b & 0xf0)) >> 4) & 15), ones);
    }
    out[i] = sum_lanes(__builtin_convertvector(low + high, Floats));
  }
}

BITKIN_INLINE Bits ones_in_lanes(Bits bits) {
  bits -= bits >> 1 & 0x55555555;
  bits = (bits & 0x33333333) + (bits >> 2 & 0x33333333);
  bits = (bits + (bits >> 4)) & 0x0f0f0f0f;
  bits += bits >> 8;
  return (bits + (bits >> 16)) & 63;
}

size_t filter_sketches(SketchRange* ranges, size_t n_ranges, uint32_t* out, size_t& n_out) {
  constexpr size_t kAhead = 8;
  size_t n_found = 0, r = 0;
  for (size_t fetched = 0; r < n_ranges; ++r) {
    for (; fetched < n_ranges && fetched <= r + kAhead; ++fetched)
      for (size_t at = 0; at < ranges[fetched].size + 15 && at < 256; at += 16)
        __builtin_prefetch(ranges[fetched].sketches + at, 0, 2);
    SketchRange& range = ranges[r];
    for (size_t first = 0; first < range.size; first += kLanes) {
      const Bits differing = ones_in_lanes(load<Bits>(range.sketches + first) ^ range.sketch);
      uint32_t near = negative_lanes(Ints(differing) - int32_t(range.limit + 1));
      if (__builtin_expect(near == 0, 1)) continue;
      if (n_found + kLanes > kSketchRoom) {
        range = {range.sketches + first, range.rows + first, uint32_t(range.size - first),
                 range.sketch, range.limit};
        n_out = n_found;
        return r;
      }
      if (range.size - first < kLanes) near &= (1u << (range.size - first)) - 1;
      for (; near; near &= near - 1) out[n_found++] = range.rows[first + __builtin_ctz(near)];
    }
  }
  n_out = n_found;
  return r;
}
