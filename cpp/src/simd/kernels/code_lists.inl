// The kernels of inverted lists of codes. As in blocks.inl, each nibble of a code finds its cost by
// a byte shuffle, but the sums are returned, since for a code query they are Hamming distances.

constexpr size_t kBlockVectors = kBlockRows / kWidth;
// The registers hold the sums of this many queries and blocks.
constexpr size_t kListQueries = kWidth == 16 ? 2 : 4, kListBlocks = kWidth == 64 ? 2 : 1;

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

// One byte block, and as much memory to prefetch while it is read.
struct CodeBlock {
  const uint8_t *codes, *ahead;
  size_t width;
};

// For each query, the sums of each block's vectors.
template <size_t Q, size_t B>
struct BlockSums {
  Shorts even[Q][B * kBlockVectors] = {}, odd[Q][B * kBlockVectors] = {};
};

// Sums the costs of B blocks for Q queries.
template <bool ByCode, size_t Q, size_t B>
BITKIN_INLINE BlockSums<Q, B> sum_blocks(const CodeBlock* blocks, size_t code_bytes,
                                         const BlockQuery* queries) {
  constexpr size_t V = B * kBlockVectors, kGroup = ByCode ? 255 / 8 : kBytesPerSum;
  BlockSums<Q, B> out;
  for (size_t byte = 0; byte < code_bytes;) {
    Bytes sums[Q][V] = {};
    for (const size_t end = byte + kGroup < code_bytes ? byte + kGroup : code_bytes; byte < end;
         ++byte) {
      Bytes low[V], high[V];
      BITKIN_UNROLL
      for (size_t v = 0; v < V; ++v) {
        const CodeBlock& block = blocks[v / kBlockVectors];
        if (v % kBlockVectors == 0) __builtin_prefetch(block.ahead + byte * block.width, 0, 2);
        const Bytes bytes = load<Bytes>(block.codes + byte * block.width + v * kWidth % kBlockRows);
        low[v] = bytes & 15;
        high[v] = Bytes(Shorts(bytes) >> 4) & 15;
      }
      BITKIN_UNROLL
      for (size_t q = 0; q < Q; ++q) {
        const uint8_t* own = queries[q].lookup_tables;
        const uint8_t* tables = ByCode ? kHammingTables.of[own[byte]] : own + 32 * byte;
        const Bytes low_table = load_lookup_table(tables),
                    high_table = load_lookup_table(tables + 16);
        BITKIN_UNROLL
        for (size_t v = 0; v < V; ++v) {
          const Bytes both = look_up(low_table, low[v]) + look_up(high_table, high[v]);
          sums[q][v] = ByCode ? sums[q][v] + both : add_saturated(sums[q][v], both);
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

// Scans B blocks from `row` on, and returns the end of the reports that it wrote.
template <bool ByCode, size_t Q, size_t B>
BITKIN_INLINE CodeListReport* scan_code_blocks(const CodeListScan& scan, const BlockQuery* queries,
                                               size_t first, size_t row, CodeListReport* out) {
  CodeBlock blocks[B];
  BITKIN_UNROLL
  for (size_t b = 0, at = row; b < B; ++b, at += kBlockRows)
    blocks[b] = {scan.codes + at * scan.code_bytes,
                 (at < scan.n_next_rows ? scan.next_codes : scan.codes) + at * scan.code_bytes,
                 scan.n_rows - at < kBlockRows ? scan.n_rows - at : kBlockRows};
  const auto sums = sum_blocks<ByCode, Q, B>(blocks, scan.code_bytes, queries + first);
  BITKIN_UNROLL
  for (size_t i = 0; i < Q * B; ++i) {
    const size_t q = i / B, b = i % B;
    const uint16_t limit = queries[first + q].limit;
    uint64_t passed = 0;
    BITKIN_UNROLL
    for (size_t v = 0; v < kBlockVectors; ++v) {
      const Shorts even = sums.even[q][b * kBlockVectors + v];
      const Shorts odd = sums.odd[q][b * kBlockVectors + v];
      store(out->sums[0] + v * kWidth / 2, even);
      store(out->sums[1] + v * kWidth / 2, odd);
      const Shorts flags = (Shorts(even <= limit) & 0x00ff) | (Shorts(odd <= limit) & 0xff00);
      passed |= byte_signs(Bytes(flags)) << v * kWidth;
    }
    passed &= ~uint64_t{0} >> (kBlockRows - blocks[b].width);
    out->rows = {passed, uint32_t(row + b * kBlockRows), uint32_t(first + q)};
    out += passed != 0;
  }
  return out;
}

// Scans for Q queries at a time from `first` on, and then for the rest.
template <bool ByCode, size_t Q>
CodeListReport* scan_code_queries(CodeListScan scan, const BlockQuery* queries, size_t first,
                                  size_t n_queries, CodeListReport* out) {
  for (; first + Q <= n_queries; first += Q) {
    size_t row = 0;
    for (; kListBlocks > 1 && row + kBlockRows < scan.n_rows; row += 2 * kBlockRows)
      out = scan_code_blocks<ByCode, Q, 2>(scan, queries, first, row, out);
    for (; row < scan.n_rows; row += kBlockRows)
      out = scan_code_blocks<ByCode, Q, 1>(scan, queries, first, row, out);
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
      const CodeBlock planes[2] = {{codes, codes + 2 * size, kBlockRows},
                                   {codes + size, codes + 3 * size, kBlockRows}};
      const auto sums = sum_blocks<ByCode, Q, 2>(planes, n_bytes, scan.queries + first);
      BITKIN_UNROLL
      for (size_t i = 0; i < Q * kBlockVectors; ++i) {
        const size_t q = i / kBlockVectors, v = i % kBlockVectors;
        const Bits evens = Bits(2 * sums.even[q][v] + sums.even[q][kBlockVectors + v]),
                   odds = Bits(2 * sums.odd[q][v] + sums.odd[q][kBlockVectors + v]);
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
  constexpr size_t Q = kListQueries * kListBlocks / 2;
  scan.by_code ? score_plane_queries<true, Q>(scan, 0) : score_plane_queries<false, Q>(scan, 0);
}
