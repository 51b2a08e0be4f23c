// The IVF kernels: integer products for projecting rows and scoring centroids, quantizing
// residuals, and scanning inverted lists. The scan works as PQ fast scan does: each nibble of a
// code indexes a 16-entry lookup table in a register, by a byte shuffle.

struct FullColumns {
  static constexpr size_t kLaneBytes = 4;
  static BITKIN_INLINE Bytes columns(const uint8_t* from) { return load<Bytes>(from); }
};

struct ByteDots : FullColumns {
  static BITKIN_INLINE Ints add(Ints sums, Bytes a, Bytes b) { return add_quad_dots(sums, a, b); }
};

struct ShortDots : FullColumns {
  static BITKIN_INLINE Ints add(Ints sums, Bytes a, Bytes b) { return add_pair_dots(sums, a, b); }
};

struct ShortByteDots : ShortDots {
  static constexpr size_t kLaneBytes = 2;
  static BITKIN_INLINE Bytes columns(const uint8_t* from) { return widen_to_shorts(from); }
};

// Multiplies R rows by 64 columns.
template <class Op, size_t R>
BITKIN_INLINE void integer_tile(const IntegerProduct& product, size_t row, size_t first_column) {
  constexpr size_t C = kRegisters / 8;
  const size_t n_quads = product.row_bytes / 4;
  const auto* rows = static_cast<const uint8_t*>(product.rows) + row * product.row_bytes;
  for (size_t column = first_column; column < first_column + kCentroidGroup; column += C * kLanes) {
    const auto* quads = static_cast<const uint8_t*>(product.columns) +
                        (first_column * n_quads + column - first_column) * Op::kLaneBytes;
    Ints sums[R][C];
    BITKIN_UNROLL
    for (size_t i = 0; i < R * C; ++i)
      sums[i / C][i % C] = load<Ints>(product.starts + column + i % C * kLanes);
    for (size_t quad = 0; quad < n_quads; ++quad, quads += Op::kLaneBytes * kCentroidGroup) {
      Bytes columns[C];
      BITKIN_UNROLL
      for (size_t c = 0; c < C; ++c) columns[c] = Op::columns(quads + c * kLanes * Op::kLaneBytes);
      BITKIN_UNROLL
      for (size_t r = 0; r < R; ++r) {
        const Bits values = Bits{} + load<uint32_t>(rows + r * product.row_bytes + 4 * quad);
        BITKIN_UNROLL
        for (size_t c = 0; c < C; ++c) sums[r][c] = Op::add(sums[r][c], Bytes(values), columns[c]);
      }
    }
    BITKIN_UNROLL
    for (size_t i = 0; i < R * C; ++i) {
      const size_t r = row + i / C, at = column + i % C * kLanes;
      const Floats dots =
          __builtin_convertvector(sums[i / C][i % C], Floats) * product.row_scales[r];
      store(product.out + r * product.n_columns + at,
            fma(dots, load<Floats>(product.scales + at), load<Floats>(product.biases + at)));
    }
  }
}

template <class Op>
void integer_product(const IntegerProduct product) {
  for (size_t column = 0; column < product.n_columns; column += kCentroidGroup) {
    size_t row = 0;
    for (; row + 6 <= product.n_rows; row += 6) integer_tile<Op, 6>(product, row, column);
    for (; row < product.n_rows; ++row) integer_tile<Op, 1>(product, row, column);
  }
}

ResidualSums quantize_residual(const ResidualCoding& coding) {
  float* values = coding.decoded;
  const size_t n = coding.n_axes;
  store(values + (n - 1) / kLanes * kLanes, Floats{});
  size_t i = 0;
  for (; i + kLanes <= n; i += kLanes)
    store(values + i, load<Floats>(coding.point + i) - load<Floats>(coding.centroid + i));
  for (; i < n; ++i) values[i] = coding.point[i] - coding.centroid[i];

  Floats whole = {}, coded = {}, standard = {}, along = {};
  for (i = 0; i < n; i += kLanes) {
    const Floats some = load<Floats>(values + i), scales = load<Floats>(coding.inverse_spreads + i);
    whole = fma(some, some, whole);
    coded = fma(scales != 0 ? some : 0, some, coded);
    standard = fma(some * scales, some * scales, standard);
  }
  // The steps are scaled to each residual's own size.
  const float size = __builtin_sqrtf(sum_lanes(standard) / coding.n_coded);
  const float inverse_size = 1 / (size > 1e-30f ? size < 1e30f ? size : 1e30f : 1e-30f);
  for (i = 0; i < n; i += kLanes) {
    const Floats some = load<Floats>(values + i), halves = load<Floats>(coding.half_counts + i);
    const Floats in_steps =
        some * load<Floats>(coding.inverse_spreads + i) * load<Floats>(coding.per_step + i);
    const Floats level = minimum(in_steps * inverse_size + halves, 2 * halves - 1);
    const Ints numbers = __builtin_convertvector(level > 0 ? level : 0, Ints);
    const Floats middles =
        (__builtin_convertvector(numbers, Floats) + 0.5f - halves) * load<Floats>(coding.steps + i);
    store(coding.numbers + i, numbers);
    store(values + i, middles);
    along = fma(some, middles, along);
  }
  return {sum_lanes(whole), sum_lanes(coded), sum_lanes(along)};
}

void fill_lookup_tables(const float* terms, size_t n_bits, uint8_t* tables) {
  using Sixteen = float __attribute__((vector_size(64)));
  using WholeSixteen = int32_t __attribute__((vector_size(64)));
  using Entries = uint8_t __attribute__((vector_size(16)));
  const Sixteen set[4] = {{0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1},
                          {0, 0, 1, 1, 0, 0, 1, 1, 0, 0, 1, 1, 0, 0, 1, 1},
                          {0, 0, 0, 0, 1, 1, 1, 1, 0, 0, 0, 0, 1, 1, 1, 1},
                          {0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1}};
  for (size_t bit = 0; bit < n_bits; bit += 4, terms += 4, tables += 16) {
    float shift = 0.5f;  // the half makes the conversion round to nearest
    for (size_t i = 0; i < 4; ++i) shift += (__builtin_fabsf(terms[i]) - terms[i]) * 0.5f;
    const Sixteen sums =
        (set[0] * terms[0] + set[1] * terms[1]) + (set[2] * terms[2] + set[3] * terms[3]) + shift;
    store(tables, __builtin_convertvector(__builtin_convertvector(sums, WholeSixteen), Entries));
  }
}

// Prefetches a little of the next inverted list at each step of this one, to hide memory latency.
struct ListPrefetch {
  const uint8_t *codes, *codes_end;
  size_t slot, lines;

  BITKIN_INLINE void step_codes() {
    for (size_t i = 0; i < lines && codes < codes_end; ++i, codes += 64)
      __builtin_prefetch(codes, 0, 2);
  }

  BITKIN_INLINE void step_floats(const ListScan& scan) {
    for (size_t i = 0; i < lines && slot < scan.next_size; i += 4, slot += 16) {
      __builtin_prefetch(scan.constants + scan.next_first + slot, 0, 2);
      __builtin_prefetch(scan.factors + scan.next_first + slot, 0, 2);
      if (scan.next_excesses) __builtin_prefetch(scan.next_excesses + slot, 0, 2);
      if (scan.eligible) __builtin_prefetch(scan.rows + scan.next_first + slot, 0, 2);
    }
  }

  // A list with one probe is read only once, so the scan is as fast as memory. A burst of
  // prefetches would stall it, so each of its loads is matched by as many bytes of the next list.
  template <size_t kBytes>
  BITKIN_INLINE void match_load() {
    BITKIN_UNROLL
    for (size_t at = 0; at < kBytes; at += 64) __builtin_prefetch(codes + at, 0, 3);
    codes = codes + kBytes < codes_end ? codes + kBytes : codes_end;
  }
};

// The estimates of one vector of slots for one query, of which some are within its limit.
struct NearSlots {
  Floats estimates[4];  // without the probe's distance
  const ListProbe* probe;
  size_t first;
};

// Whether a vector has a hit cannot be predicted. So such vectors are queued without a branch, and
// their hits are picked out later.
constexpr size_t kMaxNearSlots = 32, kNearSlotsPerStep = 6;

// Turns one vector of sums into estimates, and returns the end of the queue.
template <bool kHasExcess>
BITKIN_INLINE NearSlots* queue_if_near(const ListScan& scan, const ListProbe& probe, size_t first,
                                       Shorts even, Shorts odd, NearSlots* end) {
  const ListQuery& query = scan.queries[probe.query];
  const size_t quarter = scan.n_slots / 4;
  const Bits evens = Bits(even - (odd << 8)), odds = Bits(odd);
  const Bits sums[4] = {evens & 0xffff, odds & 0xffff, evens >> 16, odds >> 16};
  Floats estimates[4];
  BITKIN_UNROLL
  for (size_t r = 0; r < 4; ++r) {
    const size_t slot = r * quarter + first;
    const Floats dots =
        fma(__builtin_convertvector(Ints(sums[r]), Floats), splat(query.step), splat(query.start));
    estimates[r] =
        fma(dots, load<Floats>(scan.factors + slot), load<Floats>(scan.constants + slot));
    if (kHasExcess)
      estimates[r] =
          fma(load<Floats>(scan.excesses + slot), splat(-query.excess_bonus), estimates[r]);
    end->estimates[r] = estimates[r];
  }
  const Floats smallest =
      minimum(minimum(estimates[0], estimates[1]), minimum(estimates[2], estimates[3]));
  end->probe = &probe;
  end->first = first;
  return end + bool(lanes_at_or_below(smallest + probe.distance, query.limit) &
                    first_lanes(quarter - first));
}

// Appends the queued estimates that are within their query's limit to its hits.
template <bool kIsFiltered>
void keep_near(const ListScan& scan, const NearSlots* near, const NearSlots* end) {
  const size_t quarter = scan.n_slots / 4;
  for (; near != end; ++near) {
    const ListProbe probe = *near->probe;
    ListQuery& query = scan.queries[probe.query];
    float* const estimates = query.estimates;
    uint32_t* const tags = query.tags;
    const float limit = query.limit;
    const size_t first = near->first, first_tag = probe.first_tag + scan.first_tag;
    size_t size = query.size;
    BITKIN_UNROLL
    for (size_t r = 0; r < 4; ++r) {
      const size_t slot = r * quarter + first;
      const Floats some = near->estimates[r] + probe.distance;
      uint32_t kept = lanes_at_or_below(some, limit) & first_lanes(quarter - first);
      for (uint32_t lanes = kIsFiltered ? kept : 0; lanes; lanes &= lanes - 1) {
        const uint32_t lane = __builtin_ctz(lanes), row = scan.rows[slot + lane];
        kept ^= uint32_t(~scan.eligible[row / 64] >> row % 64 & 1) << lane;
      }
      store_lanes(estimates + size, Bits(some), kept);
      store_lanes(tags + size, count_from(first_tag + slot), kept);
      size += __builtin_popcount(kept);
    }
    query.size = uint32_t(size);
    if (size > query.room) scan.shrink(query);
  }
}

struct NearQueue {
  NearSlots *const begin, *end;

  BITKIN_INLINE void flush(const ListScan& scan) {
    if (end != begin) (scan.eligible ? keep_near<true> : keep_near<false>)(scan, begin, end);
    end = begin;
  }
};

// Scans V vectors of slots for Q queries. It prefetches the next list if kIsOnlyProbe, and
// otherwise the lookup tables in `ahead`.
template <size_t Q, size_t V, bool kIsOnlyProbe>
BITKIN_INLINE void scan_slots(const ListScan& scan, const ListProbe* probes, size_t first,
                              const uint8_t* const (&tables)[Q], const uint8_t* const (&ahead)[Q],
                              ListPrefetch& next, NearQueue& near) {
  static_assert(Q * V <= kNearSlotsPerStep);
  if (!kIsOnlyProbe) next.step_codes();
  next.step_floats(scan);
  Shorts even[Q][V] = {}, odd[Q][V] = {};
  const uint8_t* codes = scan.codes + 4 * first;
  for (size_t at = 0; at < 32 * scan.code_bytes; at += 32 * kLookupGroup) {
    Bytes sums[Q][V];
    BITKIN_UNROLL
    for (size_t i = 0; i < kLookupGroup; ++i, codes += scan.n_slots) {
      Bytes low[V], high[V];
      if (kIsOnlyProbe) next.match_load<V * kWidth>();
      BITKIN_UNROLL
      for (size_t v = 0; v < V; ++v) {
        const Bytes bytes = load<Bytes>(codes + v * kWidth);
        low[v] = bytes & 15;
        high[v] = Bytes(Shorts(bytes) >> 4) & 15;
      }
      BITKIN_UNROLL
      for (size_t q = 0; q < Q; ++q) {
        if (!kIsOnlyProbe && i % 2 == 0) __builtin_prefetch(ahead[q] + at + 32 * i);
        const Bytes low_table = load_lookup_table(tables[q] + at + 32 * i),
                    high_table = load_lookup_table(tables[q] + at + 32 * i + 16);
        BITKIN_UNROLL
        for (size_t v = 0; v < V; ++v) {
          const Bytes both = look_up(low_table, low[v]) + look_up(high_table, high[v]);
          // No sum saturates. Saturating adds are used because compilers reorder plain ones until
          // the registers spill.
          sums[q][v] = i == 0 ? both : add_saturated(sums[q][v], both);
        }
      }
    }
    BITKIN_UNROLL
    for (size_t i = 0; i < Q * V; ++i) {
      even[i / V][i % V] += Shorts(sums[i / V][i % V]);
      odd[i / V][i % V] += Shorts(sums[i / V][i % V]) >> 8;
    }
  }
  if (scan.excesses) {
    BITKIN_UNROLL
    for (size_t i = 0; i < Q * V; ++i)
      near.end = queue_if_near<true>(scan, probes[i / V], first + i % V * kLanes,
                                     even[i / V][i % V], odd[i / V][i % V], near.end);
  } else {
    BITKIN_UNROLL
    for (size_t i = 0; i < Q * V; ++i)
      near.end = queue_if_near<false>(scan, probes[i / V], first + i % V * kLanes,
                                      even[i / V][i % V], odd[i / V][i % V], near.end);
  }
  if (near.end > near.begin + kMaxNearSlots - kNearSlotsPerStep) near.flush(scan);
}

template <size_t Q, bool kIsOnlyProbe = false>
BITKIN_INLINE void scan_list_queries(const ListScan& scan, const ListProbe* probes,
                                     ListPrefetch& next, NearQueue& near) {
  const uint8_t *tables[Q], *ahead[Q];
  BITKIN_UNROLL
  for (size_t q = 0; q < Q; ++q) {
    const size_t later = probes[probes + Q + q < scan.probes_end ? Q + q : q].query;
    tables[q] = scan.queries[0].lookup_tables + probes[q].query * scan.code_bytes * 32;
    ahead[q] = scan.queries[0].lookup_tables + later * scan.code_bytes * 32;
    __builtin_prefetch(scan.queries + later);
  }
  size_t first = 0;
  for (; 4 * (first + kLanes) < scan.n_slots; first += 2 * kLanes)
    scan_slots<Q, 2, kIsOnlyProbe>(scan, probes, first, tables, ahead, next, near);
  if (4 * first < scan.n_slots)
    scan_slots<Q, 1, kIsOnlyProbe>(scan, probes, first, tables, ahead, next, near);
}

void scan_list(const ListScan scan, const ListProbe* probes, size_t n_probes) {
  constexpr size_t Q = kRegisters == 32 ? 3 : 2;
  const size_t n_steps = (n_probes + Q - 1) / Q * ((scan.n_slots + 2 * kWidth - 1) / (2 * kWidth));
  const size_t next_bytes = scan.next_size * scan.code_bytes;
  const uint8_t* next_codes = scan.codes + scan.next_first * ptrdiff_t(scan.code_bytes);
  ListPrefetch next{next_codes, next_codes + next_bytes, 0,
                    uint32_t(next_bytes / 64) / uint32_t(n_steps) + 1};
  NearSlots queue[kMaxNearSlots];
  NearQueue near{queue, queue};
  if (n_probes == 1) {
    scan_list_queries<1, true>(scan, probes, next, near);
    next.step_codes();
    return near.flush(scan);
  }
  for (; n_probes >= Q; n_probes -= Q, probes += Q) scan_list_queries<Q>(scan, probes, next, near);
  if (Q > 2 && n_probes == 2) scan_list_queries<2>(scan, probes, next, near);
  if (n_probes == 1) scan_list_queries<1>(scan, probes, next, near);
  near.flush(scan);
}
