// Hash tables, probe enumeration, and the kernels of IVF, multi-index tables and selection.

#include "bitkin/hash_tables/probes.h"
#include "bitkin/storage/hash_table.h"
#include "support.h"

namespace {

using namespace bitkin;
using namespace bitkin::micro;

constexpr size_t kRows = 1 << 18;

struct Table {
  size_t key_bits, directory_bits = HashTable::directory_bits(kRows, key_bits);
  Aligned<uint32_t> keys = noise<uint32_t>(kRows, uint64_t{1} << key_bits);
  Aligned<uint32_t> directory = Aligned<uint32_t>((1 << directory_bits) + 1), slot_keys = keys,
                    rows = keys;

  void build() {
    build_hash_table(keys.data(), kRows, key_bits, directory_bits, directory.data(),
                     slot_keys.data(), rows.data());
  }
};

void hash_table_build(State& state) {
  Table table{size_t(state.range(0))};
  measure(state, kRows, [&] { table.build(); });
}
BENCHMARK(hash_table_build)->Arg(14)->Arg(32);

void hash_table_find(State& state) {
  Table table{size_t(state.range(0))};
  table.build();
  const unsigned shift = table.key_bits - table.directory_bits;
  const HashTable view{table.directory.data(), shift ? table.slot_keys.data() : nullptr,
                       table.rows.data(), shift};
  measure(state, kRows, [&] {
    for (uint32_t key : table.keys) benchmark::DoNotOptimize(view.find(key));
  });
}
BENCHMARK(hash_table_find)->Arg(14)->Arg(32);

// Arguments: tables, and the power of p-stable costs, or 0 for sign bits.
void enumerate_probes(State& state) {
  const Keying keying{size_t(state.range(0)), 18, float(state.range(1))};
  auto projections = noise<float>(keying.n_tables * keying.n_coordinates, 1000);
  for (float& value : projections) value = value / 100 - 5;
  Prober prober(keying);
  measure(state, 1000, [&] {
    prober.start(projections.data());
    Probe probe;
    for (size_t i = 0; i < 1000; ++i) prober.next(probe);
  });
}
BENCHMARK(enumerate_probes)->Args({1, 0})->Args({4, 0})->Args({16, 2});

void hamming_rows(State& state, const Kernels* set) {
  const size_t code_bytes = state.range(0) / 8;
  const auto codes = noise<uint8_t>(256 * code_bytes);
  auto rows = noise<uint32_t>(64, 256), out = rows;
  measure(state, 64, [&] {
    set->hamming_rows(codes.data(), codes.data(), code_bytes, rows.data(), 64, out.data());
  });
}

void filter_sketches(State& state, const Kernels* set) {
  const auto size = uint32_t(state.range(0));
  const auto sketches = noise<uint32_t>(size + kSketchPadding);
  uint32_t out[kSketchRoom];
  size_t n_out;
  SketchRange range{sketches.data(), sketches.data(), size, 0, 4};
  measure(state, size, [&] { set->filter_sketches(&range, 1, out, n_out); });
}

template <auto kProduct>
void integer_dots(State& state, const Kernels* set) {
  const size_t n_lists = state.range(0), n_axes = 96, n_queries = 12;
  const auto queries = noise<uint8_t>(n_queries * n_axes, 128);
  const auto centroids = noise<int8_t>(n_lists * n_axes, 128);
  const Aligned<int32_t> starts(n_lists);
  Aligned<float> ones(n_lists, 1), out(n_queries * n_lists);
  measure(state, out.size(), [&] {
    (set->*kProduct)({queries.data(), ones.data(), n_queries, n_axes, centroids.data(),
                      starts.data(), ones.data(), ones.data(), n_lists, out.data()});
  });
}

void quantize_residual(State& state, const Kernels* set) {
  const size_t n = state.range(0);
  auto point = noise<float>(n, 8), decoded = point;
  const Aligned<float> ones(n, 1);
  Aligned<int32_t> numbers(n);
  measure(state, n, [&] {
    set->quantize_residual({point.data(), ones.data(), n, ones.data(), ones.data(), ones.data(),
                            ones.data(), float(n), numbers.data(), decoded.data()});
  });
}

void fill_lookup_tables(State& state, const Kernels* set) {
  const auto terms = noise<float>(state.range(0), 8);
  Aligned<uint8_t> tables(4 * terms.size());
  measure(state, 1, [&] { set->fill_lookup_tables(terms.data(), terms.size(), tables.data()); });
}

void scan_list(State& state, const Kernels* set) {
  const size_t code_bytes = state.range(0) / 8, n_slots = 256, n_queries = 16;
  const auto codes = noise<uint8_t>(n_slots * code_bytes),
             tables = noise<uint8_t>(n_queries * code_bytes * 32, 32);
  const Aligned<float> ones(n_slots, 1);
  std::vector<ListQuery> queries(n_queries);
  std::vector<ListProbe> probes;
  for (uint32_t q = 0; q < n_queries; ++q) {
    queries[q].lookup_tables = &tables[q * code_bytes * 32];  // no estimate is within the limit
    probes.push_back({q, 0, 0});
  }
  measure(state, n_slots * n_queries, [&] {
    set->scan_list({codes.data(), ones.data(), ones.data(), nullptr, nullptr, n_slots, code_bytes,
                    0, nullptr, 0, 0, nullptr, probes.data() + n_queries, queries.data(), nullptr},
                   probes.data(), n_queries);
  });
}

enum Selection { kMinima, kCount, kKeep, kFind, kSortFew, kPartition };

template <Selection Kind>
void select(State& state, const Kernels* set) {
  const size_t n = state.range(0);
  auto values = noise<float>(n + 16, 100), kept = values;
  Aligned<uint32_t> tags(n + 16), scratch(2 * n + 32);
  measure(state, n, [&] {
    if (Kind == kMinima) set->lane_minima(values.data(), n, kept.data());
    if (Kind == kCount) set->count_at_or_below(values.data(), n, 10);
    if (Kind == kFind) set->find_at_or_below(values.data(), n, 10, tags.data());
    if (Kind == kSortFew) set->sort_few(values.data(), tags.data(), std::min(n, kMaxFewValues));
    if (Kind == kPartition)
      set->partition(values.data(), tags.data(), n, set->nth_of_sixteen(values.data(), 7),
                     scratch.data());
    if (Kind == kKeep)
      set->keep_at_or_below(values.data(), tags.data(), n, 10, kept.data(), tags.data());
  });
}

const bool registered = [] {
  add("hamming_rows", hamming_rows);
  add("filter_sketches", filter_sketches);
  add("byte_dots", integer_dots<&Kernels::byte_dots>);
  add("short_dots", integer_dots<&Kernels::short_dots>);
  add("short_byte_dots", integer_dots<&Kernels::short_byte_dots>);
  add("quantize_residual", quantize_residual);
  add("fill_lookup_tables", fill_lookup_tables);
  add("scan_list", scan_list);
  add("lane_minima", select<kMinima>);
  add("count_at_or_below", select<kCount>);
  add("keep_at_or_below", select<kKeep>);
  add("find_at_or_below", select<kFind>);
  add("sort_few", select<kSortFew>);
  add("partition", select<kPartition>);
  return true;
}();

}  // namespace
