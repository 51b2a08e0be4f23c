// Inverted lists of codes: assigning codes to them, filling and reading them, and searching them.

#include "bitkin/code_lists/finder.h"
#include "matrices.h"
#include "queries.h"
#include "results.h"
#include "stopping.h"

namespace bitkin::bindings {
namespace {

CodeCentroids make_centroids(size_t n_bits, py::handle given_planes, py::handle given_scales,
                             float spread) {
  require(n_bits > 0 && n_bits <= CodeCentroids::kMaxBits, "n_bits is out of range");
  const auto planes = view<uint8_t>(given_planes, {kAny, 2, ceil_div(n_bits, 8)}, "planes");
  require(planes.shape(0) > 0 && planes.shape(0) <= UINT16_MAX, "the lists are impossible");
  const auto scales = eigen_vector(given_scales, planes.shape(0), "scales");
  require((scales.array().abs() <= 2).all(), "a centroid's scale is out of range");
  return {n_bits, planes.data(), scales, spread};
}

Array<uint16_t> nearest(const CodeCentroids& centroids, py::handle given) {
  const auto codes = view<uint8_t>(given, {kAny, centroids.code_bytes()}, "codes");
  const size_t n = codes.shape(0);
  Array<uint16_t> lists(n);
  uint16_t* out = lists.mutable_data();
  run_job(0, [&](Job& job) { centroids.nearest(codes.data(), n, out, job); });
  return lists;
}

// `given_codes` are in order of slot.
Array<uint8_t> fill_code_lists(py::handle given_starts, py::handle given_codes) {
  const auto starts = view<uint32_t>(given_starts, {kAny}, "starts");
  const auto codes = view<uint8_t>(given_codes, {kAny, kAny}, "codes");
  const size_t n_starts = starts.size(), code_bytes = codes.shape(1), n_bytes = codes.size();
  const CodeLists lists{{starts.data()}};
  require(n_starts > 0 && lists.starts[n_starts - 1] == codes.shape(0) && lists.starts[0] == 0 &&
              std::is_sorted(lists.starts, lists.starts + n_starts),
          "the lists do not match the codes");
  auto blocks = aligned<uint8_t>({n_bytes + kBlockRows});
  uint8_t* out = blocks.mutable_data();
  run_job(1, [&](Job&) {
    std::fill_n(out + n_bytes, kBlockRows, 0);
    const uint8_t* byte = codes.data();
    for (size_t list = 0; list + 1 < n_starts; ++list) {
      for (size_t slot = lists.starts[list]; slot < lists.starts[list + 1]; ++slot) {
        const auto [first, stride] = lists.place(list, slot, code_bytes);
        for (size_t j = 0; j < code_bytes; ++j) out[first + j * stride] = *byte++;
      }
    }
  });
  return blocks;
}

// Returns the row-major codes in these slots.
Array<uint8_t> read_code_lists(const Schema& schema, const Segment& segment, py::handle given) {
  const auto array = view<uint32_t>(given, {kAny}, "slots");
  const std::span slots(array.data(), array.size());
  const CodeLists& lists = segment.code_lists;
  require(lists.starts, "the segment has no lists");
  for (uint32_t slot : slots) require(slot < segment.n_rows, "a slot is out of range");
  const size_t code_bytes = schema.code_bytes();
  Array<uint8_t> codes({slots.size(), code_bytes});
  uint8_t* out = codes.mutable_data();
  run_job(1, [&](Job&) {
    for (uint32_t slot : slots) {
      const size_t list =
          std::upper_bound(lists.starts, lists.starts + schema.n_lists, slot) - lists.starts - 1;
      const auto [first, stride] = lists.place(list, slot, code_bytes);
      for (size_t j = 0; j < code_bytes; ++j) *out++ = lists.codes[first + j * stride];
    }
  });
  return codes;
}

void require_lists(const Snapshot& snapshot, const CodeCentroids& centroids) {
  const Schema& schema = snapshot.schema();
  require(schema.n_lists == centroids.size() && schema.n_bits == centroids.n_bits() &&
              every_segment(snapshot, [](const Segment& each) { return each.code_lists.starts; }),
          "the inverted lists do not match the centroids");
}

// Calibration searches for stored codes, and loosens the tolerance by what the easy ones do not
// miss. So a float query's is tightened, and most at a small k. The factor was set by hand.
py::object for_floats(const py::object& stages) {
  if (stages.is_none() || stages[py::int_(0)].is_none()) return stages;
  auto rule = stages[py::int_(0)].cast<StopRule>();
  rule.tolerance -= std::log(1.3f + 1 / float(rule.k));
  return py::make_tuple(rule, py::none(), stages[py::int_(2)]);
}

py::tuple search_code_lists(const Snapshot& snapshot, const CodeCentroids& centroids,
                            const py::array& rows, py::handle given_goal,
                            const py::object& given_stages, size_t n_threads) {
  const Schema& schema = snapshot.schema();
  require_lists(snapshot, centroids);
  CodeListFinder::Queries queries = {};
  if (rows.itemsize() == 1)
    queries.codes = view<uint8_t>(rows, {kAny, schema.code_bytes()}, "codes").data();
  else
    queries.floats = view<float>(rows, {kAny, schema.n_bits}, "queries").data();
  const size_t n = rows.shape(0);
  const Goal goal = goal_from(given_goal);
  const Stages stages(queries.floats ? for_floats(given_stages) : given_stages, snapshot, n);
  const Stage* probing = stages.probing();
  require(!probing || goal.k < probing->rule.n_hits || snapshot.n_eligible() < probing->rule.n_hits,
          "the stop rule is for a smaller k");
  Results results(snapshot, n, goal, rows.itemsize() == 1);
  run_job(n_threads, [&](Job& job) {
    if (queries.floats) check_values({n, schema.n_bits, queries.floats});
    const CodeListFinder finder(snapshot, centroids, queries, probing);
    run_search({snapshot, finder, n, goal}, job, results.sink(probing));
  });
  return results.arrays();
}

// The counterpart of PreparedSearch in ivf.cpp, for one packed code.
struct PreparedCodeSearch {
  const CodeCentroids& centroids;
  const StopRule& rule;

  py::object run(const Snapshot& snapshot, const py::array& query) const {
    const size_t width = centroids.code_bytes(), padding = (1 << -centroids.n_bits() % 8) - 1;
    const auto* code = static_cast<const uint8_t*>(query.data());
    const bool is_clean =
        Array<uint8_t>::check_(query) && (query.ndim() == 1 || query.ndim() == 2) &&
        size_t(query.size()) == width && size_t(query.shape(query.ndim() - 1)) == width &&
        !(code[width - 1] & padding);
    if (!is_clean) return py::none();
    require_lists(snapshot, centroids);
    float record[Stage::kFields] = {};
    const Stage probing(rule, record, Stage::kFields, false);
    Results results(snapshot, 1, {rule.k}, true, query.ndim() == 1);
    run_job(1, [&](Job& job) {
      const CodeListFinder finder(snapshot, centroids, {code, nullptr}, &probing);
      run_search({snapshot, finder, 1, {rule.k}}, job, results.sink(true));
    });
    if (record[Stage::kUnfinished]) return py::none();
    return results.arrays();
  }
};

}  // namespace

void bind_code_lists(py::module_& module) {
  py::class_<CodeCentroids>(module, "CodeCentroids")
      .def(py::init(&make_centroids), "n_bits"_a, "planes"_a, "scales"_a, "spread"_a)
      .def_readonly_static("MAX_BITS", &CodeCentroids::kMaxBits)
      .def("nearest", nearest);
  py::class_<PreparedCodeSearch>(module, "PreparedCodeSearch")
      .def(py::init<const CodeCentroids&, const StopRule&>(), py::keep_alive<1, 2>(),
           py::keep_alive<1, 3>())
      .def("run", &PreparedCodeSearch::run);
  module.def("fill_code_lists", fill_code_lists);
  module.def("read_code_lists", read_code_lists);
  module.def("search_code_lists", search_code_lists);
}

}  // namespace bitkin::bindings
