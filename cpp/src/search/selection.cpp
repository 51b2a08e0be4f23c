#include "bitkin/search/selection.h"

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <memory>

#include "bitkin/parallel/job.h"

namespace bitkin {
namespace {

constexpr size_t kSampled = 16;  // values that a pivot is chosen from
constexpr size_t kMaxOnStack = 1024;

void insertion_sort(float* values, uint32_t* tags, size_t n) {
  for (size_t i = 1; i < n; ++i) {
    const float value = values[i];
    const uint32_t tag = tags[i];
    size_t j = i;
    for (; j > 0 && (value < values[j - 1] || (value == values[j - 1] && tag < tags[j - 1])); --j) {
      values[j] = values[j - 1];
      tags[j] = tags[j - 1];
    }
    values[j] = value;
    tags[j] = tag;
  }
}

// Returns a pivot with a little over `wanted` values at or below it, or about the median if that is
// smaller.
float choose_pivot(const float* values, size_t n, size_t wanted) {
  float sample[kSampled];
  for (size_t i = 0; i < kSampled; ++i) sample[i] = values[i * (n / kSampled)];
  return kernels().nth_of_sixteen(sample, std::min(kSampled * wanted / n + 1, kSampled / 2 - 1));
}

// A partial quicksort, which does not sort the values beyond the smallest `wanted`.
size_t sort_smallest(float* values, uint32_t* tags, size_t n, size_t wanted, uint32_t* scratch) {
  const Kernels& kernel = kernels();
  size_t n_sorted = 0;
  while (n_sorted < wanted && n - n_sorted > kMaxFewValues) {
    float* rest = values + n_sorted;
    const size_t n_rest = n - n_sorted;
    const float pivot = choose_pivot(rest, n_rest, wanted - n_sorted);
    size_t n_low = kernel.partition(rest, tags + n_sorted, n_rest, pivot, scratch);
    if (n_low == 0) return n;  // the pivot is NaN, which has no place in any order
    const bool all_low = n_low == n_rest;
    if (all_low)  // split off the values that equal the pivot
      n_low = kernel.partition(rest, tags + n_sorted, n_rest, std::nextafter(pivot, -INFINITY),
                               scratch);
    if (n_low == n_rest) n_low = 0;  // they are all minus infinity
    const size_t n_new = sort_smallest(rest, tags + n_sorted, n_low, wanted - n_sorted, scratch);
    n_sorted += n_new;
    if (n_new < n_low || n_sorted >= wanted) return n_sorted;
    if (all_low) {
      std::sort(tags + n_sorted, tags + n);
      return n;
    }
  }
  if (n_sorted >= wanted) return n_sorted;
  if (!kernel.sort_few(values + n_sorted, tags + n_sorted, n - n_sorted))
    insertion_sort(values + n_sorted, tags + n_sorted, n - n_sorted);
  return n;
}

}  // namespace

size_t sort_smallest(float* values, uint32_t* tags, size_t n, size_t wanted) {
  uint32_t on_stack[2 * (kMaxOnStack + kReadPast)];
  const std::unique_ptr<uint32_t[]> on_heap(n > kMaxOnStack ? new uint32_t[2 * (n + kReadPast)]
                                                            : nullptr);
  return n == 0 ? 0 : sort_smallest(values, tags, n, wanted, on_heap ? on_heap.get() : on_stack);
}

// This bisects on the limit. Each count is one SIMD pass, which beats partitioning at these sizes.
float limit_keeping(const float* values, size_t n, size_t min_kept, size_t max_kept) {
  const Kernels& kernel = kernels();
  const Eigen::Map<const Eigen::VectorXf> all(values, n);
  float low = all.minCoeff(), high = all.maxCoeff();
  if (kernel.count_at_or_below(values, n, low) >= min_kept) return low;
  for (float middle; middle = low / 2 + high / 2, low < middle && middle < high;) {
    const size_t count = kernel.count_at_or_below(values, n, middle);
    low = count < min_kept ? middle : low;
    high = count < min_kept ? high : middle;
    if (count - min_kept <= max_kept - min_kept) break;
  }
  return high;
}

// The scores are split into n groups.
// The largest of the groups' minima has at least n scores at or below it, and usually about n ln n.
float limit_with_at_least(const float* scores, size_t n_lists, size_t wanted) {
  alignas(64) float minima[kCentroidGroup];
  kernels().lane_minima(scores, round_up(n_lists, kCentroidGroup), minima);
  size_t n = kCentroidGroup;
  for (; n / 2 >= std::max<size_t>(16, wanted + wanted / 2); n /= 2)
    for (size_t i = 0; i < n / 2; ++i) minima[i] = std::min(minima[i], minima[i + n / 2]);
  const float limit = Eigen::Map<Eigen::VectorXf>(minima, n).maxCoeff();
  if (wanted <= n || kernels().count_at_or_below(scores, n_lists, limit) >= 2 * wanted)
    return limit;
  return 6 * wanted < n_lists ? limit_keeping(scores, n_lists, 3 * wanted, 6 * wanted) : INFINITY;
}

void keep_best(ListQuery& query, size_t min_kept, size_t max_kept) {
  if (query.size <= max_kept) return;
  query.limit = limit_keeping(query.estimates, query.size, min_kept, max_kept);
  query.size = uint32_t(kernels().keep_at_or_below(query.estimates, query.tags, query.size,
                                                   query.limit, query.estimates, query.tags));
  if (query.size <= max_kept) return;
  sort_smallest(query.estimates, query.tags, query.size, min_kept);
  query.size = uint32_t(min_kept);
}

void keep_exactly_wanted(ListQuery& query) {
  if (query.size < query.wanted) return;
  keep_best(query, query.wanted, query.wanted);
  query.limit = Eigen::Map<const Eigen::VectorXf>(query.estimates, query.size).maxCoeff();
}

void TaggedValues::grow(size_t size) {
  tags_.resize(2 * size + 4 * kReadPast);
  values_.resize(tags_.size());
}

}  // namespace bitkin
