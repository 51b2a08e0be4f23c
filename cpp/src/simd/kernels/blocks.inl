// The scan of byte blocks by quantization distance. As in PQ fast scan, each nibble of a code finds
// its cost in a lookup table by a byte shuffle. Sums saturate, so they never exceed the true sum,
// and the caller checks the rows that pass.

// Adds the costs of code bytes [begin, end) of V vectors of rows, for Q queries.
template <size_t Q, size_t V>
BITKIN_INLINE void add_costs(const uint8_t* const (&rows)[V], const BlockQuery* queries,
                             size_t begin, size_t end, Bytes (&sums)[Q][V]) {
  for (size_t byte = begin; byte < end; ++byte) {
    Bytes low[V], high[V];
    BITKIN_UNROLL
    for (size_t v = 0; v < V; ++v) {
      if constexpr (Q == 1) __builtin_prefetch(rows[v] + (byte + 16) * kBlockRows);
      const Bytes codes = load<Bytes>(rows[v] + byte * kBlockRows);
      low[v] = codes & 15;
      high[v] = Bytes(Shorts(codes) >> 4) & 15;
    }
    BITKIN_UNROLL
    for (size_t q = 0; q < Q; ++q) {
      const uint8_t* tables = queries[q].lookup_tables + byte * 32;
      const Bytes low_table = load_lookup_table(tables),
                  high_table = load_lookup_table(tables + 16);
      BITKIN_UNROLL
      for (size_t v = 0; v < V; ++v)
        sums[q][v] =
            add_saturated(sums[q][v], look_up(low_table, low[v]) + look_up(high_table, high[v]));
    }
  }
}

// Sums the costs of long codes in 16 bits, with the even rows and the odd rows in separate vectors.
template <size_t Q, size_t V>
BITKIN_INLINE void add_long_costs(const uint8_t* const (&rows)[V], const BlockQuery* queries,
                                  size_t code_bytes, Shorts (&even)[Q][V], Shorts (&odd)[Q][V]) {
  for (size_t group = 0; group < code_bytes; group += kBytesPerSum) {
    Bytes sums[Q][V] = {};
    add_costs(rows, queries, group,
              group + kBytesPerSum < code_bytes ? group + kBytesPerSum : code_bytes, sums);
    BITKIN_UNROLL
    for (size_t i = 0; i < Q * V; ++i) {
      even[i / V][i % V] += Shorts(sums[i / V][i % V]);  // the odd rows are taken out below
      odd[i / V][i % V] += Shorts(sums[i / V][i % V]) >> 8;
    }
  }
  BITKIN_UNROLL
  for (size_t i = 0; i < Q * V; ++i) even[i / V][i % V] -= odd[i / V][i % V] << 8;
}

// Scores V vectors of rows, `spacing` apart, and returns the end of the reports that it wrote.
template <bool Short, size_t Q, size_t V>
BITKIN_INLINE BlockReport* score_rows(const BlockScan& scan, const BlockQuery* queries,
                                      size_t first_query, size_t first_row, size_t spacing,
                                      BlockReport* out) {
  const uint8_t* rows[V];
  BITKIN_UNROLL
  for (size_t v = 0; v < V; ++v) {
    const size_t row = first_row + v * spacing;
    rows[v] = scan.blocks + row / kBlockRows * kBlockRows * scan.code_bytes + row % kBlockRows;
  }
  queries += first_query;
  Bytes sums[Q][V] = {};
  Shorts even[Q][V] = {}, odd[Q][V] = {};
  if constexpr (Short)
    add_costs(rows, queries, 0, scan.code_bytes, sums);
  else
    add_long_costs(rows, queries, scan.code_bytes, even, odd);

  // A branch on whether a vector has a hit would be mispredicted too often. So every report is
  // written, and `out` advances only past those with a hit.
  BITKIN_UNROLL
  for (size_t i = 0; i < Q * V; ++i) {
    const size_t q = i / V, v = i % V, row = first_row + v * spacing;
    const uint16_t limit = queries[q].limit;
    const Bytes flags =
        Short
            ? Bytes(sums[q][v] <= uint8_t(limit))
            : Bytes((Shorts(even[q][v] <= limit) & 0x00ff) | (Shorts(odd[q][v] <= limit) & 0xff00));
    const uint64_t passed = byte_signs(flags);
    *out = {passed, uint32_t(row), uint32_t(first_query + q)};
    out += passed != 0;
  }
  return out;
}

template <bool Short, size_t Q, size_t V>
BlockReport* score_blocks(const BlockScan scan, const BlockQuery* queries, size_t first_query,
                          BlockReport* out) {
  const size_t n_rows = scan.n_blocks * kBlockRows;
  const size_t spacing = n_rows / V / kWidth * kWidth;  // memory serves several streams faster
  for (size_t row = 0; row < spacing; row += kWidth)
    out = score_rows<Short, Q, V>(scan, queries, first_query, row, spacing, out);
  for (size_t row = V * spacing; row < n_rows; row += kWidth)
    out = score_rows<Short, Q, 1>(scan, queries, first_query, row, 0, out);
  return out;
}

template <bool Short>
BlockReport* score_queries(const BlockScan& scan, const BlockQuery* queries, size_t n_queries,
                           BlockReport* out) {
  size_t q = 0;
  for (; q + 4 <= n_queries; q += 4) out = score_blocks<Short, 4, 2>(scan, queries, q, out);
  for (; q < n_queries; ++q) out = score_blocks<Short, 1, 4>(scan, queries, q, out);
  return out;
}

BlockReport* scan_blocks(BlockScan scan, const BlockQuery* queries, size_t n_queries,
                         BlockReport* out) {
  return scan.code_bytes <= kShortCodeBytes ? score_queries<true>(scan, queries, n_queries, out)
                                            : score_queries<false>(scan, queries, n_queries, out);
}
