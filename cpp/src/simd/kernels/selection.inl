// Counting, selecting and sorting floats that each have a tag.

// Returns a mask of the lanes that are among the first n.
BITKIN_INLINE uint32_t first_lanes(size_t n) { return (1u << (n < kLanes ? n : kLanes)) - 1; }

BITKIN_INLINE Bits count_from(size_t first) {
  Bits numbers;
  BITKIN_UNROLL
  for (size_t i = 0; i < kLanes; ++i) numbers[i] = uint32_t(i);
  return numbers + uint32_t(first);
}

// Returns, for each lane of `some`, how many of the n values are smaller.
BITKIN_INLINE Ints count_smaller(Floats some, const float* values, size_t n) {
  Ints even = {}, odd = {};
  size_t j = 0;
  for (; j + 1 < n; j += 2) {
    even = some > values[j] ? even + 1 : even;
    odd = some > values[j + 1] ? odd + 1 : odd;
  }
  if (j < n) even = some > values[j] ? even + 1 : even;
  return even + odd;
}

float nth_of_sixteen(const float* values, size_t nth) {
  Floats best = splat(-__builtin_inff());
  for (size_t i = 0; i < 16; i += kLanes) {
    const Floats some = load<Floats>(values + i);
    best = (count_smaller(some, values, 16) <= int32_t(nth)) & (some > best) ? some : best;
  }
  float largest = best[0];
  BITKIN_UNROLL
  for (size_t i = 1; i < kLanes; ++i) largest = best[i] > largest ? best[i] : largest;
  return largest;
}

// A rank sort: a value's place is the count of smaller values. Equal values share a place, which
// shows as a sum of places below n (n - 1) / 2.
bool sort_few(float* values, uint32_t* tags, size_t n) {
  uint32_t places[kMaxFewValues], old_values[kMaxFewValues], old_tags[kMaxFewValues];
  for (size_t i = 0; i < n; i += kLanes) {
    store(places + i, count_smaller(load<Floats>(values + i), values, n));
    store(old_values + i, load<Bits>(values + i));
    store(old_tags + i, load<Bits>(tags + i));
  }
  size_t sum = 0;
  for (size_t i = 0; i < n; ++i) {
    sum += places[i];
    store(values + places[i], old_values[i]);
    tags[places[i]] = old_tags[i];
  }
  if (2 * sum + n == n * n) return true;
  __builtin_memcpy(values, old_values, 4 * n);
  __builtin_memcpy(tags, old_tags, 4 * n);
  return false;
}

size_t partition(float* values, uint32_t* tags, size_t n, float pivot, uint32_t* scratch) {
  const Bits values_after = load<Bits>(values + n), tags_after = load<Bits>(tags + n);
  uint32_t *high_values = scratch, *high_tags = scratch + n + kLanes;
  size_t n_low = 0, n_high = 0;
  for (size_t i = 0; i < n; i += kLanes) {
    const Bits some = load<Bits>(values + i), their_tags = load<Bits>(tags + i);
    const uint32_t valid = first_lanes(n - i), low = lanes_at_or_below(Floats(some), pivot) & valid;
    store_lanes(values + n_low, some, low);
    store_lanes(tags + n_low, their_tags, low);
    store_lanes(high_values + n_high, some, low ^ valid);
    store_lanes(high_tags + n_high, their_tags, low ^ valid);
    n_low += __builtin_popcount(low);
    n_high += __builtin_popcount(low ^ valid);
  }
  for (size_t i = 0; i < n_high; i += kLanes) {
    store(values + n_low + i, load<Bits>(high_values + i));
    store(tags + n_low + i, load<Bits>(high_tags + i));
  }
  store(values + n, values_after);
  store(tags + n, tags_after);
  return n_low;
}

void lane_minima(const float* values, size_t n, float* out) {
  constexpr size_t kVectors = kCentroidGroup / kLanes;
  Floats minima[kVectors];
  BITKIN_UNROLL
  for (size_t v = 0; v < kVectors; ++v) minima[v] = load<Floats>(values + v * kLanes);
  for (size_t first = kCentroidGroup; first < n; first += kCentroidGroup) {
    BITKIN_UNROLL
    for (size_t v = 0; v < kVectors; ++v)
      minima[v] = minimum(minima[v], load<Floats>(values + first + v * kLanes));
  }
  BITKIN_UNROLL
  for (size_t v = 0; v < kVectors; ++v) store(out + v * kLanes, minima[v]);
}

size_t count_at_or_below(const float* values, size_t n, float limit) {
  size_t count = 0, i = 0;
  for (; i + kLanes < n; i += kLanes)
    count += __builtin_popcount(lanes_at_or_below(load<Floats>(values + i), limit));
  return count + __builtin_popcount(lanes_at_or_below(load<Floats>(values + i), limit) &
                                    first_lanes(n - i));
}

size_t keep_at_or_below(const float* values, const uint32_t* tags, size_t n, float limit,
                        float* kept_values, uint32_t* kept_tags) {
  size_t count = 0;
  for (size_t i = 0; i < n; i += kLanes) {
    const Floats some = load<Floats>(values + i);
    const uint32_t kept = lanes_at_or_below(some, limit) & first_lanes(n - i);
    store_lanes(kept_tags + count, load<Bits>(tags + i), kept);
    store_lanes(kept_values + count, Bits(some), kept);
    count += __builtin_popcount(kept);
  }
  return count;
}

size_t find_at_or_below(const float* values, size_t n, float limit, uint32_t* positions) {
  size_t count = 0, i = 0;
  Bits numbers = count_from(0);
  for (; i + kLanes < n; i += kLanes, numbers += kLanes) {
    const uint32_t kept = lanes_at_or_below(load<Floats>(values + i), limit);
    store_lanes(positions + count, numbers, kept);
    count += __builtin_popcount(kept);
  }
  const uint32_t kept = lanes_at_or_below(load<Floats>(values + i), limit) & first_lanes(n - i);
  store_lanes(positions + count, numbers, kept);
  return count + __builtin_popcount(kept);
}
