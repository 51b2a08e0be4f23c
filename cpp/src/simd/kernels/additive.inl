// Additive codes, in which each byte names one of 256 codewords.

void extend_beam(const BeamStep& step, float* out) {
  constexpr size_t kVectors = kRegisters / 2;
  for (size_t first = 0; first < kCodewords; first += kVectors * kLanes) {
    Floats cross[kVectors] = {};
    for (size_t j = 0; j < step.n_earlier; ++j) {
      BITKIN_UNROLL
      for (size_t v = 0; v < kVectors; ++v)
        cross[v] += load<Floats>(step.products[j] + first + v * kLanes);
    }
    BITKIN_UNROLL
    for (size_t v = 0; v < kVectors; ++v) {
      const size_t at = first + v * kLanes;
      const Floats excess = step.excess + cross[v] - load<Floats>(step.offsets + at);
      const Floats error = step.error + cross[v] + load<Floats>(step.own + at);
      store(out + at, error + step.penalty * excess * excess);
    }
  }
}

// Scores one vector of rows for Q queries. The even rows and the odd rows have separate sums.
template <size_t Q>
BITKIN_INLINE BlockReport* score_by_tables(const uint8_t* codes, size_t stride, size_t code_bytes,
                                           const BlockQuery* queries, size_t first_query,
                                           size_t first_row, BlockReport* out) {
  Shorts even[Q] = {}, odd[Q] = {};
  for (size_t byte = 0; byte < code_bytes; ++byte, codes += stride) {
    if constexpr (Q == 1) __builtin_prefetch(codes + 16 * kBlockRows);
    const Bytes numbers = load<Bytes>(codes);
    BITKIN_UNROLL
    for (size_t q = 0; q < Q; ++q) {
      const uint8_t* table = queries[first_query + q].lookup_tables + byte * kCodewords;
      const auto costs = Shorts(look_up_bytes(table, numbers));
      even[q] += costs;  // the odd rows are taken out below
      odd[q] += costs >> 8;
    }
  }
  BITKIN_UNROLL
  for (size_t q = 0; q < Q; ++q) {
    const uint16_t limit = queries[first_query + q].limit;
    const Shorts own = even[q] - (odd[q] << 8);
    const uint64_t passed =
        byte_signs(Bytes((Shorts(own <= limit) & 0x00ff) | (Shorts(odd[q] <= limit) & 0xff00)));
    *out = {passed, uint32_t(first_row), uint32_t(first_query + q)};
    out += passed != 0;
  }
  return out;
}

template <size_t Q>
BlockReport* score_blocks_by_tables(const TableScan scan, const BlockQuery* queries,
                                    size_t first_query, BlockReport* out) {
  for (size_t row = 0; row < scan.n_rows; row += kWidth) {
    const size_t lane = row % kBlockRows, block = row - lane, n_left = scan.n_rows - block;
    out = score_by_tables<Q>(scan.codes + block * scan.code_bytes + lane,
                             n_left < kBlockRows ? n_left : kBlockRows, scan.code_bytes, queries,
                             first_query, row, out);
  }
  return out;
}

BlockReport* scan_tables(TableScan scan, const BlockQuery* queries, size_t n_queries,
                         BlockReport* out) {
  size_t q = 0;
  for (; q + 4 <= n_queries; q += 4) out = score_blocks_by_tables<4>(scan, queries, q, out);
  for (; q < n_queries; ++q) out = score_blocks_by_tables<1>(scan, queries, q, out);
  return out;
}
