// Our two top-k selections, each beside std::nth_element on the same data. Items are input values.

#include "bitkin/search/selection.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "bitkin/search/collector.h"
#include "support.h"

namespace {

using namespace bitkin;
using namespace bitkin::micro;

// Successive calls get different values, so that the branch predictor cannot learn one input.
class Inputs {
 public:
  explicit Inputs(size_t n) : n_(n), values_(noise<float>(kPoolSize, 1 << 24)) {}

  const float* next() {
    first_ = first_ + 2 * n_ <= kPoolSize ? first_ + n_ : 0;
    return &values_[first_];
  }

 private:
  static constexpr size_t kPoolSize = 1 << 18;

  size_t n_, first_ = 0;
  Aligned<float> values_;
};

// Leaves the k smallest items at the front, sorted. There must be at least k.
template <class T>
void std_sort_smallest(std::vector<T>& items, size_t k) {
  std::nth_element(items.begin(), items.begin() + (k - 1), items.end());
  std::sort(items.begin(), items.begin() + (k - 1));
}

// Every benchmark's arguments are the number of values, and k.
void sizes(benchmark::internal::Benchmark* registered) {
  registered->Args({256, 10})->Args({1024, 100})->Args({16384, 100})->Args({16384, 1000});
}

void top_k_collector(State& state) {
  const size_t n = state.range(0), k = state.range(1);
  Inputs inputs(n);
  measure(state, n, [&] {
    const float* values = inputs.next();
    Collector collector({k});
    for (uint32_t i = 0; i < n; ++i) collector.offer({values[i], i, i});
    benchmark::DoNotOptimize(collector.sorted().data());
  });
}
BENCHMARK(top_k_collector)->Apply(sizes);

// This keeps a bound and a buffer as Collector does, so that only the selection differs.
void top_k_collector_by_nth_element(State& state) {
  const size_t n = state.range(0), k = state.range(1), capacity = k + k / 2;
  Inputs inputs(n);
  measure(state, n, [&] {
    const float* values = inputs.next();
    std::vector<Hit> hits;
    hits.reserve(capacity);
    Hit bound{kInfinity, 0, 0};
    for (uint32_t i = 0; i < n; ++i) {
      const Hit hit{values[i], i, i};
      if (!(hit < bound)) continue;
      hits.push_back(hit);
      if (hits.size() < capacity) continue;
      std::nth_element(hits.begin(), hits.begin() + (k - 1), hits.end());
      hits.resize(k);
      bound = hits.back();
    }
    std_sort_smallest(hits, k);
    benchmark::DoNotOptimize(hits.data());
  });
}
BENCHMARK(top_k_collector_by_nth_element)->Apply(sizes);

void top_k_tagged(State& state) {
  const size_t n = state.range(0), k = state.range(1);
  Inputs inputs(n);
  TaggedValues items;
  measure(state, n, [&] {
    items.resize(n);
    std::copy_n(inputs.next(), n, items.values());
    std::iota(items.tags(), items.tags() + n, 0);
    items.keep_smallest(k);
    benchmark::DoNotOptimize(items.values());
  });
}
BENCHMARK(top_k_tagged)->Apply(sizes);

void top_k_tagged_by_nth_element(State& state) {
  const size_t n = state.range(0), k = state.range(1);
  Inputs inputs(n);
  std::vector<std::pair<float, uint32_t>> items(n);
  measure(state, n, [&] {
    const float* values = inputs.next();
    for (uint32_t i = 0; i < n; ++i) items[i] = {values[i], i};
    std_sort_smallest(items, k);
    benchmark::DoNotOptimize(items.data());
  });
}
BENCHMARK(top_k_tagged_by_nth_element)->Apply(sizes);

}  // namespace
