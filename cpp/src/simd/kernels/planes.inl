// Hamming scans over bit planes. Planes are summed by a tree of carry-save adders, as in the
// Harley-Seal popcount. Here the counters stay as bit planes, so each bit of a register counts for
// its own row.

// Adds N values of weight 2^Level into a counter that is held as L planes.
template <size_t L, size_t Level, size_t N>
BITKIN_INLINE void add_values(Bits (&counter)[L], const Bits (&values)[N]) {
  if constexpr (Level + 1 == L) {
    BITKIN_UNROLL
    for (size_t i = 0; i < N; ++i) counter[Level] ^= values[i];
  } else if constexpr (N == 1) {
    const Bits carry[1] = {counter[Level] & values[0]};
    counter[Level] ^= values[0];
    add_values<L, Level + 1>(counter, carry);
  } else {
    // The counter is added last, which keeps it off the critical path.
    Bits queue[N + N / 2], carries[N / 2];
    BITKIN_UNROLL
    for (size_t i = 0; i < N; ++i) queue[i] = values[i];
    BITKIN_UNROLL
    for (size_t i = 0; i + 1 < N / 2; ++i)
      full_add(queue[3 * i], queue[3 * i + 1], queue[3 * i + 2], queue[N + i], carries[i]);
    full_add(queue[N + N / 2 - 3], queue[N + N / 2 - 2], counter[Level], counter[Level],
             carries[N / 2 - 1]);
    add_values<L, Level + 1>(counter, carries);
  }
}

void add_planes_to_count(const uint64_t* planes, uint64_t* count) {
  for (size_t word = 0; word < kTileWords; word += kVectorWords) {
    Bits values[kRegisters], counter[kMaxLevels];
    BITKIN_UNROLL
    for (size_t i = 0; i < kMaxLevels; ++i) counter[i] = load<Bits>(count + i * kTileWords + word);
    for (size_t first = 0; first < 64; first += kRegisters) {
      BITKIN_UNROLL
      for (size_t i = 0; i < kRegisters; ++i)
        values[i] = load<Bits>(planes + (first + i) * kTileWords + word);
      add_values<kMaxLevels, 0>(counter, values);
    }
    BITKIN_UNROLL
    for (size_t i = 0; i < kMaxLevels; ++i) store(count + i * kTileWords + word, counter[i]);
  }
}

template <size_t L>
BITKIN_INLINE void start_counter(const PlaneScan& scan, size_t word, Bits (&counter)[L]) {
  BITKIN_UNROLL
  for (size_t level = 0; level < L; ++level) {
    const size_t plane = scan.n_bits + level;
    counter[level] =
        plane < scan.n_planes ? load<Bits>(scan.words + plane * scan.stride + word) : Bits{};
  }
}

// score > limit exactly where score + ~limit carries out of the top.
template <size_t L>
BITKIN_INLINE Bits passing(const Bits (&counter)[L], const PlaneQuery& query) {
  Bits carry{};
  BITKIN_UNROLL
  for (size_t level = 0; level < L; ++level)
    carry = majority(carry, counter[level], Bits{} + query.limit_zeros[level]);
  return carry ^ query.invert;
}

// Reports the rows of one vector. The rest of the tile shows as not passed.
template <size_t L>
BITKIN_INLINE void report_rows(const PlaneScan& scan, size_t query, size_t word,
                               const Bits (&counter)[L], Bits passed) {
  TileScores scores;
  __builtin_memset(scores.passed, 0, sizeof scores.passed);
  store(scores.passed + word % kTileWords, passed);
  BITKIN_UNROLL
  for (size_t level = 0; level < L; ++level)
    store(scores.levels[level] + word % kTileWords, counter[level]);
  scan.report(scan.context, query, word / kTileWords, scores);
}

template <size_t N, size_t L>
BITKIN_INLINE void add_planes(Bits (&counter)[L], const uint64_t* words, const uint32_t* planes) {
  Bits values[N];
  BITKIN_UNROLL
  for (size_t i = 0; i < N; ++i) values[i] = load<Bits>(words + planes[i]);
  add_values<L, 1>(counter, values);
}

template <size_t L>
void scan_tile_levels(const PlaneScan& scan, const PlaneQuery* queries, size_t n_queries) {
  constexpr size_t kGroup = kRegisters;
  for (size_t word = 0; word < kTileWords; word += kVectorWords) {
    const Bits eligible = load<Bits>(scan.eligible + word);
    if (!any(eligible)) continue;
    const uint64_t* words = scan.words + word;
    Bits start[L];
    start_counter(scan, word, start);
    for (size_t q = 0; q < n_queries; ++q) {
      const PlaneQuery& query = queries[q];
      Bits counter[L];
      BITKIN_UNROLL
      for (size_t level = 0; level < L; ++level) counter[level] = start[level];
      const uint32_t* planes = query.planes;
      const uint32_t* end = planes + query.n_planes;
      for (; size_t(end - planes) >= kGroup; planes += kGroup)
        add_planes<kGroup>(counter, words, planes);
      for (; planes != end; planes += kPlaneGroup) add_planes<kPlaneGroup>(counter, words, planes);
      const Bits passed = passing(counter, query) & eligible;
      if (__builtin_expect(any(passed), 0)) report_rows(scan, q, word, counter, passed);
    }
  }
}

alignas(64) constexpr uint64_t kZeroPlane[kStreamTiles * kTileWords] = {};

template <size_t N, size_t L>
BITKIN_INLINE void stream_group(const PlaneScan& scan, const uint32_t* group, size_t n_vectors,
                                Bits (*counters)[L]) {
  const uint64_t* planes[N];
  for (size_t i = 0; i < N; ++i) {
    const size_t plane = group[i] / kTileWords;
    planes[i] = plane < scan.n_planes ? scan.words + plane * scan.stride : kZeroPlane;
  }
  for (size_t v = 0; v < n_vectors; ++v) {
    Bits values[N], counter[L];
    BITKIN_UNROLL
    for (size_t i = 0; i < N; ++i) {
      values[i] = load<Bits>(planes[i] + v * kVectorWords);
      __builtin_prefetch(planes[i] + v * kVectorWords + 3 * kTileWords);
    }
    BITKIN_UNROLL
    for (size_t level = 1; level < L; ++level) counter[level] = counters[v][level];
    add_values<L, 1>(counter, values);
    BITKIN_UNROLL
    for (size_t level = 1; level < L; ++level) counters[v][level] = counter[level];
  }
}

// This scan is limited by memory speed, so it reads a few planes at a time in long runs.
template <size_t L>
void stream_planes_levels(const PlaneScan& scan, const PlaneQuery& query, size_t n_tiles) {
  constexpr size_t kGroup = kRegisters;
  const size_t n_vectors = n_tiles * kTileWords / kVectorWords;
  Bits counters[kStreamTiles * kTileWords / kVectorWords][L];
  for (size_t v = 0; v < n_vectors; ++v) start_counter(scan, v * kVectorWords, counters[v]);

  size_t first = 0;
  for (; first + kGroup <= query.n_planes; first += kGroup)
    stream_group<kGroup>(scan, query.planes + first, n_vectors, counters);
  for (; first < query.n_planes; first += kPlaneGroup)
    stream_group<kPlaneGroup>(scan, query.planes + first, n_vectors, counters);

  for (size_t v = 0; v < n_vectors; ++v) {
    const size_t word = v * kVectorWords;
    const Bits passed = passing(counters[v], query) & load<Bits>(scan.eligible + word);
    if (__builtin_expect(any(passed), 0)) report_rows(scan, 0, word, counters[v], passed);
  }
}

#define BITKIN_BY_LEVELS(function, scan, ...)         \
  switch (scan.n_levels) {                            \
    case 7:                                           \
      return function<7>(scan, __VA_ARGS__);          \
    case 9:                                           \
      return function<9>(scan, __VA_ARGS__);          \
    case 11:                                          \
      return function<11>(scan, __VA_ARGS__);         \
    case 13:                                          \
      return function<13>(scan, __VA_ARGS__);         \
    default:                                          \
      return function<kMaxLevels>(scan, __VA_ARGS__); \
  }

void scan_tile(const PlaneScan& scan, const PlaneQuery* queries, size_t n_queries) {
  BITKIN_BY_LEVELS(scan_tile_levels, scan, queries, n_queries)
}

void stream_planes(const PlaneScan& scan, const PlaneQuery& query, size_t n_tiles) {
  BITKIN_BY_LEVELS(stream_planes_levels, scan, query, n_tiles)
}
