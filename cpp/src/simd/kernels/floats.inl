// Float arithmetic: matrix products for encoding and exact search, and distances for rescoring.

struct Dot {
  static BITKIN_INLINE Floats add(Floats sum, Floats a, Floats b) { return fma(a, b, sum); }
};

struct SquaredDistance {
  static BITKIN_INLINE Floats add(Floats sum, Floats a, Floats b) { return fma(a - b, a - b, sum); }
};

struct L1Distance {
  static BITKIN_INLINE Floats add(Floats sum, Floats a, Floats b) {
    return sum + Floats(Bits(a - b) & 0x7fffffff);
  }
};

// Multiplies R rows by C vectors of columns. Each output sums in the order of `dim`, whatever R is,
// so a single row gets the same value as it does in a batch.
template <class Op, size_t R, size_t C>
BITKIN_INLINE void panel_tile(const PanelProduct& product, size_t row, size_t column) {
  Floats sums[R][C];
  BITKIN_UNROLL
  for (size_t i = 0; i < R * C; ++i)
    sums[i / C][i % C] = load<Floats>(product.start + column + i % C * kLanes);
  const float* rows = product.rows + row * product.row_stride;
  const float* panel = product.panel + column;
  for (size_t d = 0; d < product.dim; ++d, panel += product.width) {
    Floats columns[C];
    BITKIN_UNROLL
    for (size_t c = 0; c < C; ++c) columns[c] = load<Floats>(panel + c * kLanes);
    BITKIN_UNROLL
    for (size_t r = 0; r < R; ++r) {
      const Floats value = splat(rows[r * product.row_stride + d]);
      BITKIN_UNROLL
      for (size_t c = 0; c < C; ++c) sums[r][c] = Op::add(sums[r][c], value, columns[c]);
    }
  }
  float* out = product.out + row * product.out_stride + column;
  BITKIN_UNROLL
  for (size_t i = 0; i < R * C; ++i)
    store(out + i / C * product.out_stride + i % C * kLanes, sums[i / C][i % C]);
}

template <class Op, size_t R, size_t C>
BITKIN_INLINE void panel_columns(const PanelProduct& product, size_t row, size_t column) {
  for (; column + C * kLanes <= product.width; column += C * kLanes)
    panel_tile<Op, R, C>(product, row, column);
  if constexpr (C * kLanes > kPanelUnit) panel_columns<Op, R, C / 2>(product, row, column);
}

template <class Op>
void panel_product(const PanelProduct& product) {
  size_t row = 0;
  for (; row + 6 <= product.n_rows; row += 6) panel_columns<Op, 6, kRegisters / 8>(product, row, 0);
  for (; row < product.n_rows; ++row)
    panel_columns < Op, 1, 256 / kWidth<8 ? 4 : 8>(product, row, 0);
}

void subtract(const float* rows, size_t n, size_t dim, const float* centre, float* out) {
  for (size_t i = 0; i < n; ++i, rows += dim, out += dim) {
    size_t d = 0;
    for (; d + kLanes <= dim; d += kLanes)
      store(out + d, load<Floats>(rows + d) - load<Floats>(centre + d));
    for (; d < dim; ++d) out[d] = rows[d] - centre[d];
  }
}

// As integers, float magnitudes keep their order, and NaN comes above infinity.
bool all_within(const float* values, size_t n, float limit) {
  const int32_t limit_bits = load<int32_t>(&limit);
  Ints beyond{};
  size_t i = 0;
  for (; i + kLanes <= n; i += kLanes) beyond |= limit_bits - (load<Ints>(values + i) & 0x7fffffff);
  for (; i < n; ++i) beyond |= limit_bits - (load<int32_t>(values + i) & 0x7fffffff);
  return !any(Bits(beyond) >> 31);
}

BITKIN_INLINE Floats widen(const float* raw) { return load<Floats>(raw); }

template <class Raw>
BITKIN_INLINE Floats decode_lanes(StoredRow row, size_t first) {
  const Floats raw = widen(static_cast<const Raw*>(row.raw) + first);
  return sizeof(Raw) == 1 ? fma(raw, splat(row.scale), splat(row.offset)) : raw * row.scale;
}

// Returns the last values of a row in one vector, with zeros in the other lanes.
template <class Raw>
BITKIN_INLINE Floats decode_tail(StoredRow row, size_t first, size_t dim) {
  Ints lane;
  BITKIN_UNROLL
  for (size_t i = 0; i < kLanes; ++i) lane[i] = int32_t(i);
  if (dim >= kLanes) {  // an overlapping load, whose first lanes are already counted
    const Floats values = decode_lanes<Raw>(row, dim - kLanes);
    return lane >= int32_t(first + kLanes - dim) ? values : Floats{};
  }
  Raw padded[kLanes] = {};
  __builtin_memcpy(padded, row.raw, dim * sizeof(Raw));
  return lane < int32_t(dim) ? decode_lanes<Raw>({padded, row.scale, row.offset}, 0) : Floats{};
}

template <class Raw>
void decode_row(StoredRow row, size_t dim, float* out) {
  if (dim < kLanes) {
    const Floats values = decode_tail<Raw>(row, 0, dim);
    for (size_t d = 0; d < dim; ++d) out[d] = values[d];
    return;
  }
  for (size_t d = 0; d + kLanes < dim; d += kLanes) store(out + d, decode_lanes<Raw>(row, d));
  store(out + dim - kLanes, decode_lanes<Raw>(row, dim - kLanes));
}

// A burst of prefetches stalls the loads, so each step prefetches as much of `ahead` as it reads.
template <class Op, class Raw, bool kPrefetches>
BITKIN_INLINE float reduce_row_before(StoredRow row, size_t dim, const float* query,
                                      const char* ahead) {
  Floats sums[4] = {};  // four sums, so that no addition waits for the one before
  size_t d = 0;
  for (; d + 4 * kLanes <= dim; d += 4 * kLanes) {
    BITKIN_UNROLL
    for (size_t at = 0; at < kPrefetches * 4 * kLanes * sizeof(Raw); at += 64)
      __builtin_prefetch(ahead + d * sizeof(Raw) + at);
    BITKIN_UNROLL
    for (size_t i = 0; i < 4; ++i)
      sums[i] =
          Op::add(sums[i], decode_lanes<Raw>(row, d + i * kLanes), widen(query + d + i * kLanes));
  }
  if (kPrefetches) {
    for (size_t at = d * sizeof(Raw); at < dim * sizeof(Raw); at += 64)
      __builtin_prefetch(ahead + at);
    __builtin_prefetch(ahead + dim * sizeof(Raw) - 1);
  }
  for (; d + kLanes <= dim; d += kLanes)
    sums[0] = Op::add(sums[0], decode_lanes<Raw>(row, d), widen(query + d));
  if (d < dim)
    sums[1] =
        Op::add(sums[1], decode_tail<Raw>(row, d, dim), decode_tail<float>({query, 1, 0}, d, dim));
  return sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

template <class Op, class Raw>
BITKIN_INLINE float reduce_row(StoredRow row, size_t dim, const float* query) {
  return reduce_row_before<Op, Raw, false>(row, dim, query, nullptr);
}

template <class Op, class Raw>
void reduce_scattered(const RowAddress* rows, size_t n, size_t lead, size_t dim, const float* query,
                      float* out) {
  for (size_t i = 0; i < n; ++i) {
    const RowAddress row = rows[i], ahead = rows[i + lead];
    __builtin_prefetch(ahead.scale);
    if (sizeof(Raw) == 1) __builtin_prefetch(ahead.offset);
    out[i] = reduce_row_before<Op, Raw, true>({row.raw, *row.scale, *row.offset}, dim, query,
                                              static_cast<const char*>(ahead.raw));
  }
}

template <class Op, class Raw>
void reduce_rows(ChosenRows chosen, size_t dim, const float* query, float* out) {
  for (size_t i = 0; i < chosen.n; ++i) {
    const size_t row = chosen.rows[i];
    const StoredRow stored{static_cast<const Raw*>(chosen.raw) + row * dim,
                           chosen.scales ? chosen.scales[row] : 1.0f,
                           chosen.offsets ? chosen.offsets[row] : 0.0f};
    out[i] = reduce_row<Op, Raw>(stored, dim, query);
  }
}

template <class Op, class Raw>
constexpr Reduction kReduction{reduce_row<Op, Raw>, reduce_rows<Op, Raw>,
                               reduce_scattered<Op, Raw>};

template <class Raw>
constexpr RowKernels kRowKernels{decode_row<Raw>, kReduction<Dot, Raw>,
                                 kReduction<SquaredDistance, Raw>, kReduction<L1Distance, Raw>};
