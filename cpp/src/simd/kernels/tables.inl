// A float query against stored bits: each nibble looks up its cost with a byte shuffle. Sums
// saturate, so they never exceed the true sum, and the caller checks the rows that pass.

// Scores V adjacent vectors of rows for Q queries.
template <size_t Q, size_t V>
BITKIN_INLINE void score_rows(const TableScan& scan, const TableQuery* queries, size_t first_query,
                              size_t first_row) {
  const uint8_t* rows[V];
  BITKIN_UNROLL
  for (size_t v = 0; v < V; ++v) {
    const size_t row = first_row + v * kWidth;
    rows[v] = scan.blocks + row / kBlockRows * kBlockRows * scan.code_bytes + row % kBlockRows;
  }
  Shorts even[Q][V] = {}, odd[Q][V] = {};
  for (size_t group = 0; group < scan.code_bytes; group += kTableGroup) {
    const size_t end =
        group + kTableGroup < scan.code_bytes ? group + kTableGroup : scan.code_bytes;
    Bytes sums[Q][V] = {};
    for (size_t byte = group; byte < end; ++byte) {
      Bytes low[V], high[V];
      BITKIN_UNROLL
      for (size_t v = 0; v < V; ++v) {
        const Bytes codes = load<Bytes>(rows[v] + byte * kBlockRows);
        low[v] = codes & 15;
        high[v] = Bytes(Shorts(codes) >> 4) & 15;
      }
      BITKIN_UNROLL
      for (size_t q = 0; q < Q; ++q) {
        const uint8_t* tables = queries[first_query + q].tables + byte * 32;
        const Bytes low_table = load_table(tables), high_table = load_table(tables + 16);
        BITKIN_UNROLL
        for (size_t v = 0; v < V; ++v)
          sums[q][v] =
              add_saturated(sums[q][v], look_up(low_table, low[v]) + look_up(high_table, high[v]));
      }
    }
    BITKIN_UNROLL
    for (size_t q = 0; q < Q; ++q) {
      BITKIN_UNROLL
      for (size_t v = 0; v < V; ++v) {
        even[q][v] += Shorts(sums[q][v]);  // the odd rows' share is taken out below
        odd[q][v] += Shorts(sums[q][v]) >> 8;
      }
    }
  }
  BITKIN_UNROLL
  for (size_t q = 0; q < Q; ++q) {
    // Read once: these sums belong to the tables as they were before any report.
    const Shorts limit = Shorts{} + queries[first_query + q].limit;
    BITKIN_UNROLL
    for (size_t v = 0; v < V; ++v) {
      const Shorts evens = even[q][v] - (odd[q][v] << 8);
      if (__builtin_expect(!any_at_most(evens < odd[q][v] ? evens : odd[q][v], limit), 1)) continue;
      const size_t row = first_row + v * kWidth;
      const Shorts flags =
          (Shorts(evens <= limit) & 0x00ff) | (Shorts(odd[q][v] <= limit) & 0xff00);
      const uint64_t passed =
          (byte_signs(Bytes(flags)) << row % kBlockRows) & scan.eligible[row / kBlockRows];
      if (passed) scan.report(scan.context, first_query + q, row / kBlockRows, passed);
    }
  }
}

template <size_t Q, size_t V>
void score_blocks(const TableScan& scan, const TableQuery* queries, size_t first_query) {
  const size_t n_rows = scan.n_blocks * kBlockRows;
  size_t row = 0;
  for (; row + V * kWidth <= n_rows; row += V * kWidth)
    score_rows<Q, V>(scan, queries, first_query, row);
  for (; row < n_rows; row += kWidth) score_rows<Q, 1>(scan, queries, first_query, row);
}

void scan_tables(const TableScan& scan, const TableQuery* queries, size_t n_queries) {
  size_t q = 0;
  for (; q + 4 <= n_queries; q += 4) score_blocks<4, 2>(scan, queries, q);
  for (; q < n_queries; ++q) score_blocks<1, 4>(scan, queries, q);
}
