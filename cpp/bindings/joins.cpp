// Multi-index tables, hashes of names, and the sequential steps of deduplication.

#include "bitkin/codes/groups.h"
#include "bitkin/costs.h"
#include "bitkin/hash_tables/multi_index.h"
#include "queries.h"
#include "results.h"

namespace bitkin::bindings {
namespace {

std::unique_ptr<MultiIndex> make_multi_index(const Segment& segment, py::handle given,
                                             size_t n_tables, size_t key_bits, size_t n_threads) {
  const auto array = view<uint32_t>(given, {segment.planes.n_bits}, "places");
  const std::span<const uint32_t> places(array.data(), array.size());
  require(segment.planes.words && n_tables <= MultiIndex::kMaxTables &&
              key_bits <= MultiIndex::kMaxKeyBits && std::ranges::max(places) < n_tables * key_bits,
          "the tables do not suit the segment");
  std::unique_ptr<MultiIndex> tables;
  run_job(n_threads, [&](Job& job) {
    tables = std::make_unique<MultiIndex>(segment, places, n_tables, key_bits, job);
  });
  return tables;
}

py::tuple search_multi_index(const Snapshot& snapshot, const std::vector<const MultiIndex*>& tables,
                             py::handle codes, py::handle given_goal, double guess,
                             size_t n_threads) {
  const auto queries = view<uint8_t>(codes, {kAny, snapshot.schema().code_bytes()}, "codes");
  require(tables.size() == snapshot.parts().size(), "each segment needs an entry");
  for (size_t p = 0; p < tables.size(); ++p) {
    const Segment& segment = *snapshot.parts()[p].segment;
    require(segment.planes.words && (!tables[p] || (tables[p]->n_rows() == segment.n_rows &&
                                                    tables[p]->n_bits() == segment.planes.n_bits)),
            "the tables belong to another segment");
  }
  const size_t n = queries.shape(0);
  const Goal goal = goal_from(given_goal);
  const MultiIndexFinder finder(snapshot, tables, queries.data(), goal.radius, guess);
  Results results(snapshot, n, goal, snapshot.schema().metric == Metric::kHamming);
  run_job(n_threads,
          [&](Job& job) { run_search({snapshot, finder, n, goal}, job, results.sink()); });
  return results.arrays();
}

Array<uint32_t> distinct_numbers(py::handle given) {
  const auto codes = view<uint8_t>(given, {kAny, kAny}, "codes");
  const size_t n = codes.shape(0), code_bytes = codes.shape(1);
  Array<uint32_t> numbers(n);
  uint32_t* out = numbers.mutable_data();
  run_job(1, [&](Job& job) { number_distinct(codes.data(), n, code_bytes, out, job); });
  return numbers;
}

Array<uint32_t> name_hashes(py::handle names, py::handle name_starts) {
  const auto text = view<uint8_t>(names, {kAny}, "names");
  const auto array = view<int64_t>(name_starts, {kAny}, "name_starts");
  const std::span<const int64_t> starts(array.data(), array.size());
  require(!starts.empty() && starts.front() == 0 && starts.back() == text.size() &&
              std::ranges::is_sorted(starts),
          "the names' starts are out of order");
  Array<uint32_t> hashes(starts.size() - 1);
  uint32_t* out = hashes.mutable_data();
  run_job(1, [&](Job&) { hash_names(text.data(), starts, out); });
  return hashes;
}

// `offsets` and `rows` are a range search's own results.
void join_to_kept(py::handle owners, size_t first_row, py::handle offsets, py::handle rows) {
  const auto starts = view<int64_t>(offsets, {kAny}, "offsets");
  const Neighbours near{first_row,
                        {starts.data(), size_t(starts.size())},
                        view<int64_t>(rows, {kAny}, "rows").data()};
  uint32_t* out = view<uint32_t>(owners, {kAny}, "owners").mutable_data();
  run_job(1, [&](Job&) { join_kept(near, out); });
}

// `left` and `right` are indices into `parents`.
void join_pairs(py::handle parents, py::handle left, py::handle right) {
  const auto firsts = view<int64_t>(left, {kAny}, "left");
  const size_t n = firsts.size();
  const int64_t* seconds = view<int64_t>(right, {n}, "right").data();
  uint32_t* out = view<uint32_t>(parents, {kAny}, "parents").mutable_data();
  run_job(1, [&](Job&) { join_components({firsts.data(), n}, seconds, out); });
}

}  // namespace

void bind_joins(py::module_& module) {
  py::class_<MultiIndex>(module, "MultiIndex")
      .def(py::init(&make_multi_index))
      .def_property_readonly("nbytes", &MultiIndex::bytes)
      .def_readonly_static("MAX_FLIPS", &MultiIndex::kMaxFlips)
      .def_readonly_static("MAX_KEY_BITS", &MultiIndex::kMaxKeyBits)
      .def_static("probe_nanoseconds", costs::multi_index_probes);
  module.def("scan_nanoseconds", costs::plane_scan);
  module.def("search_multi_index", search_multi_index);
  module.def("number_distinct", distinct_numbers);
  module.def("hash_names", name_hashes);
  module.def("join_kept", join_to_kept);
  module.def("join_components", join_pairs);
  module.def("check_result_size", check_result_size);
}

}  // namespace bitkin::bindings
