// The scan of additive codes. Each byte looks up its cost in a table of 256, and the sums saturate.

constexpr size_t kTableVectors = kWidth == 64 ? 4 : 1;  // rows that share the loads of a table

// Scores V vectors of rows, from `first_row` on, for Q queries.
template <size_t Q, size_t V>
BITKIN_INLINE BlockReport* score_by_tables(const TableScan& scan, const BlockQuery* queries,
                                           size_t first_query, size_t first_row, BlockReport* out) {
  static_assert(V == 1 || kWidth == kBlockRows);
  const size_t lane = first_row % kBlockRows, block = first_row - lane;
  const size_t stride =
      V == 1 && scan.n_rows - block < kBlockRows ? scan.n_rows - block : kBlockRows;
  const size_t block_bytes = kBlockRows * scan.code_bytes;
  const uint8_t* codes = scan.codes + block * scan.code_bytes + lane;
  const uint8_t* ahead = scan.ahead + block * scan.code_bytes;
  Bytes sums[Q][V] = {};
  for (size_t byte = 0; byte < scan.code_bytes; ++byte, codes += stride) {
    Bytes numbers[V];
    BITKIN_UNROLL
    for (size_t v = 0; v < V; ++v) {
      if constexpr (Q == 1) __builtin_prefetch(ahead + (byte * V + v) * kBlockRows);
      numbers[v] = load<Bytes>(codes + v * block_bytes);
    }
    BITKIN_UNROLL
    for (size_t i = 0; i < Q * V; ++i) {
      const uint8_t* table = queries[first_query + i / V].lookup_tables + byte * kCodewords;
      sums[i / V][i % V] = add_saturated(sums[i / V][i % V], look_up_bytes(table, numbers[i % V]));
    }
  }
  BITKIN_UNROLL
  for (size_t i = 0; i < Q * V; ++i) {
    const size_t query = first_query + i / V;
    const uint64_t passed = byte_signs(Bytes(sums[i / V][i % V] <= uint8_t(queries[query].limit)));
    *out = {passed, uint32_t(first_row + i % V * kWidth), uint32_t(query)};
    out += passed != 0;
  }
  return out;
}

template <size_t Q>
BlockReport* score_blocks_by_tables(const TableScan scan, const BlockQuery* queries,
                                    size_t first_query, BlockReport* out) {
  size_t row = 0;
  for (; kTableVectors > 1 && row + kTableVectors * kWidth <= scan.n_rows;
       row += kTableVectors * kWidth)
    out = score_by_tables<Q, kTableVectors>(scan, queries, first_query, row, out);
  for (; row < scan.n_rows; row += kWidth)
    out = score_by_tables<Q, 1>(scan, queries, first_query, row, out);
  return out;
}

BlockReport* scan_tables(TableScan scan, const BlockQuery* queries, size_t n_queries,
                         BlockReport* out) {
  size_t q = 0;
  for (; q + 4 <= n_queries; q += 4) out = score_blocks_by_tables<4>(scan, queries, q, out);
  for (; q < n_queries; ++q) out = score_blocks_by_tables<1>(scan, queries, q, out);
  return out;
}
