// Texts and sets: shingling, sketching, and search by Jaccard distance.

#include "bitkin/costs.h"
#include "bitkin/sets/finder.h"
#include "bitkin/sets/shingles.h"
#include "bitkin/sets/sketch.h"
#include "queries.h"
#include "results.h"

namespace bitkin::bindings {
namespace {

std::span<const int64_t> starts_view(py::handle given, size_t n_items) {
  const auto array = view<int64_t>(given, {kAny}, "starts");
  const std::span<const int64_t> starts(array.data(), array.size());
  require(!starts.empty() && starts.front() >= 0 && std::ranges::is_sorted(starts) &&
              size_t(starts.back()) <= n_items,
          "the rows' starts are out of order");
  return starts;
}

Texts texts_view(py::handle starts, py::handle given) {
  const auto bytes = view<uint8_t>(given, {kAny}, "bytes");
  return {starts_view(starts, bytes.size()), bytes.data()};
}

const uint32_t* table_view(py::handle table) {
  return view<uint32_t>(table, {kCodePoints}, "table").data();
}

std::vector<uint32_t> code_points(py::handle starts, py::handle bytes) {
  const Texts texts = texts_view(starts, bytes);
  std::vector<uint32_t> points;
  run_job(1, [&](Job&) { points = distinct_code_points(texts); });
  return points;
}

std::vector<int64_t> needing_context(py::handle starts, py::handle bytes, py::handle given) {
  const Texts texts = texts_view(starts, bytes);
  const uint32_t* table = table_view(given);
  std::vector<int64_t> numbers;
  run_job(1, [&](Job&) { numbers = texts_needing_context(texts, table); });
  return numbers;
}

// Returns (starts, members).
template <class... Source>
py::tuple built_sets(size_t n_rows, size_t n_threads, const Source&... source) {
  std::optional<SetBuilder> builder;
  run_job(n_threads, [&](Job& job) { builder.emplace(source..., job); });
  Array<int64_t> starts(n_rows + 1);
  Array<uint64_t> members(builder->n_members());
  int64_t* first = starts.mutable_data();
  uint64_t* out = members.mutable_data();
  run_job(n_threads, [&](Job& job) { builder->write(first, out, job); });
  return py::make_tuple(starts, members);
}

py::tuple shingle(py::handle starts, py::handle bytes, py::handle table, size_t ngram,
                  bool by_character, size_t n_threads) {
  require(ngram > 0, "a shingle has at least one unit");
  const Texts texts = texts_view(starts, bytes);
  return built_sets(texts.size(), n_threads, texts,
                    Shingling{table_view(table), ngram, by_character});
}

py::tuple distinct_members(py::handle given_starts, py::handle given, size_t n_threads) {
  const auto members = view<uint64_t>(given, {kAny}, "members");
  const auto starts = starts_view(given_starts, members.size());
  return built_sets(starts.size() - 1, n_threads, starts, members.data());
}

// Returns `width` bytes for each row, from write(its members, `width` words of scratch, its bytes).
template <class Write>
Array<uint8_t> bytes_of_sets(py::handle given_starts, py::handle given, size_t width,
                             size_t n_threads, Write write) {
  const auto members = view<uint64_t>(given, {kAny}, "members");
  const auto starts = starts_view(given_starts, members.size());
  const size_t n_rows = starts.size() - 1;
  Array<uint8_t> result = aligned<uint8_t>({n_rows, width});
  uint8_t* out = result.mutable_data();
  const uint64_t* first = members.data();
  const double each = costs::sketch_set(members.size() / (n_rows + 1), width);
  run_job(n_threads, [&](Job& job) {
    job.for_blocks(n_rows, each, [&](size_t begin, size_t end) {
      std::vector<uint64_t> scratch(width);
      for (size_t row = begin; row < end; ++row)
        write({first + starts[row], first + starts[row + 1]}, scratch.data(),
              {out + row * width, width});
    });
  });
  return result;
}

Array<uint8_t> sketch_sets(py::handle starts, py::handle members, size_t n_bins, uint64_t seed,
                           size_t n_threads) {
  require(n_bins > 0 && n_bins <= kMaxBits, "the number of bins is out of range");
  return bytes_of_sets(starts, members, n_bins, n_threads,
                       [&](std::span<const uint64_t> set, uint64_t* bins, std::span<uint8_t> out) {
                         sketch_set(set, seed, bins, out);
                       });
}

Array<uint8_t> set_digests(py::handle starts, py::handle members, size_t n_threads) {
  return bytes_of_sets(starts, members, sizeof(SetDigest), n_threads,
                       [](std::span<const uint64_t> set, uint64_t*, std::span<uint8_t> out) {
                         std::memcpy(out.data(), digest_of(set).sums, out.size());
                       });
}

Banding banding_from(std::pair<size_t, size_t> given) {
  const Banding banding{given.first, given.second};
  require(banding.width > 0 && banding.width <= Banding::kMaxWidth &&
              banding.n_bands <= kSketchBytes / banding.width,
          "the bands exceed the sketch");
  return banding;
}

std::unique_ptr<BandTables> make_tables(const Segment& segment, std::pair<size_t, size_t> given,
                                        size_t n_threads) {
  const Banding banding = banding_from(given);
  require(segment.sets.starts && banding.n_bands > 0, "the tables do not suit the segment");
  std::unique_ptr<BandTables> tables;
  run_job(n_threads, [&](Job& job) {
    tables = std::make_unique<BandTables>(segment.sets, segment.n_rows, banding, job);
  });
  return tables;
}

py::tuple search_sets(const Snapshot& snapshot, const std::vector<const BandTables*>& tables,
                      const Segment& queries, py::handle query_rows, py::handle given_goal,
                      std::pair<size_t, size_t> given_banding, py::handle max_similarities,
                      size_t n_threads) {
  const Banding banding = banding_from(given_banding);
  require(queries.sets.starts &&
              every_segment(snapshot, [](const Segment& each) { return each.sets.starts; }),
          "the rows are not sets");
  require(std::ranges::equal(tables, snapshot.parts(),
                             [&](const BandTables* own, const Part& part) {
                               return !own || (own->n_rows() == part.segment->n_rows &&
                                               own->banding() == banding);
                             }),
          "the tables belong to other segments");
  const auto rows = view<int64_t>(query_rows, {kAny}, "query_rows");
  const size_t n = rows.size();
  require(std::all_of(rows.data(), rows.data() + n,
                      [&](int64_t row) { return size_t(row) < queries.n_rows; }),
          "a query names a missing row");
  const Goal goal = goal_from(given_goal);
  const double* limits =
      view<double>(max_similarities, {kSketchBytes + 1}, "max_similarities").data();
  const SetFinder finder(snapshot, tables, queries.sets, rows.data(),
                         {goal.radius, banding, limits});
  Results results(snapshot, n, goal, false);
  run_job(n_threads,
          [&](Job& job) { run_search({snapshot, finder, n, goal}, job, results.sink()); });
  return results.arrays();
}

}  // namespace

void bind_sets(py::module_& module) {
  module.attr("SKETCH_BYTES") = kSketchBytes;
  module.attr("CODE_POINTS") = kCodePoints;
  module.attr("STANDS_ALONE") = kStandsAlone;
  module.attr("NEEDS_CONTEXT") = kNeedsContext;
  module.def("code_points", code_points);
  module.def("texts_needing_context", needing_context);
  module.def("shingle", shingle);
  module.def("distinct_members", distinct_members);
  module.def("sketch_sets", sketch_sets);
  module.def("set_digests", set_digests);
  py::class_<BandTables>(module, "BandTables")
      .def(py::init(&make_tables))
      .def_readonly_static("MAX_WIDTH", &Banding::kMaxWidth)
      .def_property_readonly("nbytes", &BandTables::bytes);
  module.def("search_sets", search_sets);
}

}  // namespace bitkin::bindings
