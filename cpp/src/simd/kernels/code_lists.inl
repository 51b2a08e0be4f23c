// The kernels of inverted lists of codes. As in blocks.inl, each nibble of a code finds its cost by
// a byte shuffle, but the sums are returned, since for a code query they are Hamming distances.

constexpr size_t kBlockVectors = kBlockRows / kWidth;
constexpr size_t kListQueries = kWidth == 64 ? 4 : 2;  // as many as the registers hold

// For each value of a query's byte, the Hamming distances of its low and its high nibble.
struct alignas(64) HammingTables {
  uint8_t of[256][32] = {};

  constexpr HammingTables() {
    for (unsigned byte = 0; byte < 256; ++byte)
      for (unsigned i = 0; i < 32; ++i)
        of[byte][i] = uint8_t(__builtin_popcount(((i < 16 ? byte : byte >> 4) ^ i) & 15));
  }
};
constexpr HammingTables kHammingTables;

template <size_t Q>
struct BlockSums {
  Shorts even[Q][kBlockVectors] = {}, odd[Q][kBlockVectors] = {};
};

// Sums one block's costs for Q queries, and prefetches as much as it reads, from `ahead` on.
template <bool ByCode, size_t Q>
BITKIN_INLINE BlockSums<Q> sum_block(const uint8_t* codes, size_t stride, size_t code_bytes,
                                     const BlockQuery* queries, const uint8_t* ahead) {
  constexpr size_t V = kBlockVectors, kGroup = ByCode ? 255 / 8 : kBytesPerSum;
  BlockSums<Q> out;
  for (size_t byte = 0; byte < code_bytes;) {
    Bytes sums[Q][V] = {};
    for (const size_t end = byte + kGroup < code_bytes ? byte + kGroup : code_bytes; byte < end;
         ++byte) {
      __builtin_prefetch(ahead + byte * stride, 0, 2);
      BITKIN_UNROLL
      for (size_t v = 0; v < V; ++v) {
        const Bytes bytes = load<Bytes>(codes + byte * stride + v * kWidth);
        const Bytes low = bytes & 15, high = Bytes(Shorts(bytes) >> 4) & 15;
        BITKIN_UNROLL
        for (size_t q = 0; q < Q; ++q) {
          const uint8_t* own = queries[q].lookup_tables;
          const uint8_t* tables = ByCode ? kHammingTables.of[own[byte]] : own + 32 * byte;
          sums[q][v] = add_saturated(sums[q][v], look_up(load_lookup_table(tables), low) +
                                                     look_up(load_lookup_table(tables + 16), high));
        }
      }
    }
    BITKIN_UNROLL
    for (size_t i = 0; i < Q * V; ++i) {
      out.even[i / V][i % V] += Shorts(sums[i / V][i % V]) & 255;
      out.odd[i / V][i % V] += Shorts(sums[i / V][i % V]) >> 8;
    }
  }
  return out;
}

// Scans for Q queries at a time from `first` on, and then for the rest.
template <bool ByCode, size_t Q>
CodeListReport* scan_code_queries(CodeListScan scan, const BlockQuery* queries, size_t first,
                                  size_t n_queries, CodeListReport* out) {
  for (; first + Q <= n_queries; first += Q) {
    for (size_t row = 0; row < scan.n_rows; row += kBlockRows) {
      const size_t width = scan.n_rows - row < kBlockRows ? scan.n_rows - row : kBlockRows;
      const size_t at = row * scan.code_bytes;
      const uint8_t* ahead = (row < scan.n_next_rows ? scan.next_codes : scan.codes) + at;
      const auto sums =
          sum_block<ByCode, Q>(scan.codes + at, width, scan.code_bytes, queries + first, ahead);
      BITKIN_UNROLL
      for (size_t q = 0; q < Q; ++q) {
        const uint16_t limit = queries[first + q].limit;
        uint64_t passed = 0;
        BITKIN_UNROLL
        for (size_t v = 0; v < kBlockVectors; ++v) {
          const Shorts even = sums.even[q][v], odd = sums.odd[q][v];
          store(out->sums[0] + v * kWidth / 2, even);
          store(out->sums[1] + v * kWidth / 2, odd);
          const Shorts flags = (Shorts(even <= limit) & 0x00ff) | (Shorts(odd <= limit) & 0xff00);
          passed |= byte_signs(Bytes(flags)) << v * kWidth;
        }
        passed &= ~uint64_t{0} >> (kBlockRows - width);
        out->rows = {passed, uint32_t(row), uint32_t(first + q)};
        out += passed != 0;
      }
    }
  }
  if constexpr (Q > 1)
    if (first < n_queries)
      return scan_code_queries<ByCode, Q - 1>(scan, queries, first, n_queries, out);
  return out;
}

CodeListReport* scan_code_list(CodeListScan scan, const BlockQuery* queries, size_t n_queries,
                               CodeListReport* out) {
  return scan.by_code ? scan_code_queries<true, kListQueries>(scan, queries, 0, n_queries, out)
                      : scan_code_queries<false, kListQueries>(scan, queries, 0, n_queries, out);
}

template <bool ByCode, size_t Q>
void score_plane_queries(const CentroidPlaneScan scan, size_t first) {
  for (; first + Q <= scan.n_queries; first += Q) {
    for (size_t block = 0; block < scan.n_centroids; block += kBlockRows) {
      const size_t n_bytes = scan.code_bytes, size = kBlockRows * n_bytes;
      const uint8_t* codes = scan.planes + 2 * block * n_bytes;
      const BlockQuery* own = scan.queries + first;
      const auto high = sum_block<ByCode, Q>(codes, kBlockRows, n_bytes, own, codes + size);
      const auto low = sum_block<ByCode, Q>(codes + size, kBlockRows, n_bytes, own, codes + 2 * size);
      BITKIN_UNROLL
      for (size_t i = 0; i < Q * kBlockVectors; ++i) {
        const size_t q = i / kBlockVectors, v = i % kBlockVectors;
        const Bits evens = Bits(2 * high.even[q][v] + low.even[q][v]),
                   odds = Bits(2 * high.odd[q][v] + low.odd[q][v]);
        const Bits totals[4] = {evens & 0xffff, odds & 0xffff, evens >> 16, odds >> 16};
        BITKIN_UNROLL
        for (size_t r = 0; r < 4; ++r) {
          const size_t at = block + r * kBlockRows / 4 + v * kLanes;
          const Floats total = __builtin_convertvector(Ints(totals[r]), Floats);
          store(scan.out + (first + q) * scan.n_centroids + at,
                fma(fma(total, splat(scan.step), splat(scan.starts[first + q])),
                    load<Floats>(scan.scales + at), load<Floats>(scan.biases + at)));
        }
      }
    }
  }
  if constexpr (Q > 1) score_plane_queries<ByCode, 1>(scan, first);
}

void score_centroid_planes(const CentroidPlaneScan& scan) {
  scan.by_code ? score_plane_queries<true, kListQueries>(scan, 0)
               : score_plane_queries<false, kListQueries>(scan, 0);
}
