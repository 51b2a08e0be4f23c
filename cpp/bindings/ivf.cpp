// IVF: the steps of k-means, encoding rows, building inverted lists, and searching them.

#include "bitkin/encode/encoder.h"
#include "bitkin/ivf/finder.h"
#include "matrices.h"
#include "queries.h"
#include "results.h"
#include "stopping.h"

namespace bitkin::bindings {
namespace {

Matrix dense_rows(py::handle rows, size_t dim) {
  const auto array = view<float>(rows, {kAny, dim}, "rows");
  return {size_t(array.shape(0)), dim, array.data()};
}

Array<uint32_t> nearest_centroids(py::handle given, bool int8, py::handle rows) {
  const auto values = eigen_matrix(given, "centroids");
  const Matrix points = dense_rows(rows, values.cols());
  Array<uint32_t> lists(points.n_rows);
  uint32_t* out = lists.mutable_data();
  run_job(0, [&](Job& job) { Centroids(values, int8).nearest(points, out, job); });
  return lists;
}

// Returns the sum of the rows in each cluster.
Array<float> cluster_sums(py::handle given_rows, py::handle given_clusters, size_t n_clusters) {
  const auto rows = eigen_matrix(given_rows, "rows");
  const uint32_t* clusters =
      view<uint32_t>(given_clusters, {size_t(rows.rows())}, "clusters").data();
  require(std::all_of(clusters, clusters + rows.rows(),
                      [&](uint32_t cluster) { return cluster < n_clusters; }),
          "a row names a missing cluster");
  Array<float> result({n_clusters, size_t(rows.cols())});
  Eigen::Map<RowMajorMatrix> sums(result.mutable_data(), n_clusters, rows.cols());
  run_job(1, [&](Job&) {
    sums.setZero();
    for (Eigen::Index i = 0; i < rows.rows(); ++i) sums.row(clusters[i]) += rows.row(i);
  });
  return result;
}

IvfCodec make_codec(const Schema& schema, py::handle axes, py::handle mean, py::handle centroids,
                    bool int8, py::handle spreads, float outside, py::handle bits) {
  const auto matrix = eigen_matrix(axes, "axes"), values = eigen_matrix(centroids, "centroids");
  const auto pairs = view<uint32_t>(bits, {kAny, 2}, "bits");
  require(size_t(matrix.rows()) == schema.dim && values.cols() == matrix.cols(),
          "the centroids do not match the axes");
  require(values.allFinite() && matrix.allFinite(), "a centroid or an axis is not finite");
  require(pairs.size() > 0 && pairs.shape(0) % 32 == 0 && pairs.shape(0) <= 8192,
          "the bits must be a multiple of 32");
  std::vector<IvfCodec::Bit> layout;
  for (py::ssize_t i = 0; i < pairs.shape(0); ++i) {
    layout.push_back({pairs.at(i, 0), pairs.at(i, 1)});
    require(layout.back().axis < matrix.cols() && (layout.back().place < IvfCodec::kMaxDepth ||
                                                   layout.back().place == IvfCodec::kUnused),
            "a bit names a missing axis or place");
  }
  return {schema.metric,
          matrix,
          eigen_vector(mean, schema.dim, "mean"),
          Centroids(values, int8),
          eigen_vector(spreads, matrix.cols(), "spreads"),
          outside,
          std::move(layout)};
}

Array<uint8_t> encode(const IvfCodec& codec, py::handle given) {
  const Matrix rows = dense_rows(given, codec.dim());
  Array<uint8_t> codes({rows.n_rows, codec.row_bytes()});
  uint8_t* out = codes.mutable_data();
  run_job(0, [&](Job& job) { codec.encode(rows, out, job); });
  return codes;
}

// `allocate(shape, dtype)` makes the arrays, which may have to be larger than memory.
template <class T>
Array<T> allocated(py::handle allocate, std::initializer_list<size_t> shape) {
  return view<T>(allocate(std::vector(shape), py::dtype::of<T>()), shape, "a new array");
}

py::dict lists_from_codes(const Schema& schema, py::handle given, py::handle allocate) {
  const size_t row_bytes = schema.code_bytes();
  require(schema.n_lists > 0 && row_bytes > sizeof(CodeHeader), "the layout has no lists");
  const auto codes = view<uint8_t>(given, {kAny, row_bytes}, "codes");
  const size_t n_rows = codes.shape(0);
  Array<uint32_t> starts(schema.n_lists + 1);
  count_list_slots(codes.data(), n_rows, row_bytes, schema.n_lists, starts.mutable_data());
  const size_t n_slots = starts.at(schema.n_lists), padded = n_slots + InvertedLists::kPadding;
  auto rows = allocated<uint32_t>(allocate, {padded});
  const auto floats = [&](size_t n) { return allocated<float>(allocate, {n}); };
  auto constants = floats(padded), factors = floats(padded), excesses = floats(padded);
  auto bounds = floats(2 * schema.n_lists);
  auto slot_codes = allocated<uint8_t>(
      allocate, {n_slots * (row_bytes - sizeof(CodeHeader)) + InvertedLists::kPadding});
  run_job(1, [&](Job&) {
    fill_list_slots(codes.data(), n_rows, row_bytes, schema.n_lists, starts.data(),
                    rows.mutable_data(), constants.mutable_data(), factors.mutable_data(),
                    excesses.mutable_data(), bounds.mutable_data(), slot_codes.mutable_data());
  });
  return py::dict("list_starts"_a = starts, "list_rows"_a = rows, "list_constants"_a = constants,
                  "list_factors"_a = factors, "list_excesses"_a = excesses,
                  "list_bounds"_a = bounds, "list_codes"_a = slot_codes);
}

Array<uint8_t> codes_from_lists(const Schema& schema, const Segment& segment, py::handle allocate) {
  require(segment.lists.starts, "the segment has no lists");
  auto codes = allocated<uint8_t>(allocate, {segment.n_rows, schema.code_bytes()});
  uint8_t* out = codes.mutable_data();
  run_job(1, [&](Job&) {
    std::fill_n(out, segment.n_rows * schema.code_bytes(), 0);
    read_list_slots(segment.lists, schema.n_lists, schema.code_bytes(), out);
  });
  return codes;
}

void run_ivf(const Snapshot& snapshot, const IvfCodec& codec, const Matrix& queries, Goal goal,
             const Stages& stages, size_t n_threads, const Sink& sink) {
  const Schema& schema = snapshot.schema();
  require_vectors(snapshot, queries);
  require(schema.n_lists == codec.centroids().size() && schema.code_bytes() == codec.row_bytes() &&
              std::ranges::all_of(snapshot.parts_with_lists(),
                                  [](const Part& part) { return part.segment->lists.starts; }),
          "the inverted lists do not match the codec");
  require(stages.probing() && stages.rescoring(), "a search of lists has two stages");
  run_job(n_threads, [&](Job& job) {
    const IvfFinder finder(snapshot, codec, queries, *stages.probing(), *stages.rescoring());
    // IvfFinder rescores by itself, so the pipeline is given no rescoring stage.
    run_search({snapshot, finder, queries.n_rows, goal}, job, sink);
  });
}

py::tuple search_ivf(const Snapshot& snapshot, const IvfCodec& codec, py::handle rows,
                     py::handle given_goal, py::handle given_stages, size_t n_threads) {
  const Matrix queries = dense_rows(rows, codec.dim());
  const Goal goal = goal_from(given_goal);
  Results results(snapshot, queries.n_rows, goal, false);
  run_ivf(snapshot, codec, queries, goal, Stages(given_stages, snapshot, queries.n_rows), n_threads,
          results.sink(true));
  return results.arrays();
}

// A search whose settings are fixed in advance, for a server that asks one query a call. Python's
// checks and dispatch would otherwise take a quarter of such a query's time.
struct PreparedSearch {
  const IvfCodec& codec;
  const StopRule &probing, &rescoring;

  // Returns (distances, ids), with as many dimensions as the query has. Returns None for anything
  // but one clean float32 query that finishes at its first attempt, and leaves that to search_ivf.
  py::object run(const Snapshot& snapshot, const py::array& query) const {
    const size_t dim = codec.dim();
    const auto* values = static_cast<const float*>(query.data());
    const bool is_clean = Array<float>::check_(query) && (query.ndim() == 1 || query.ndim() == 2) &&
                          size_t(query.size()) == dim &&
                          size_t(query.shape(query.ndim() - 1)) == dim &&
                          reinterpret_cast<uintptr_t>(values) % alignof(float) == 0 &&
                          kernels().all_within(values, dim, kMaxMagnitude);
    if (!is_clean) return py::none();
    float records[2][Stage::kFields] = {};
    const Goal goal{rescoring.k};
    Results results(snapshot, 1, goal, false, query.ndim() == 1);
    run_ivf(snapshot, codec, {1, dim, values}, goal,
            Stages(probing, rescoring, snapshot.schema().metric, records[0]), 1,
            results.sink(true));
    if (records[0][Stage::kUnfinished] || records[1][Stage::kUnfinished]) return py::none();
    return results.arrays();
  }
};

}  // namespace

void bind_ivf(py::module_& module) {
  py::class_<IvfCodec>(module, "IvfCodec")
      .def(py::init(&make_codec), "schema"_a, "axes"_a, "mean"_a, "centroids"_a, "int8"_a,
           "spreads"_a, "outside"_a, "bits"_a)
      .def_readonly_static("UNUSED", &IvfCodec::kUnused)
      .def_property_readonly("row_bytes", &IvfCodec::row_bytes)
      .def("encode", encode);
  py::class_<PreparedSearch>(module, "PreparedSearch")
      .def(py::init<const IvfCodec&, const StopRule&, const StopRule&>(), py::keep_alive<1, 2>(),
           py::keep_alive<1, 3>(), py::keep_alive<1, 4>())
      .def("run", &PreparedSearch::run);
  module.def("nearest_centroids", nearest_centroids);
  module.def("cluster_sums", cluster_sums);
  module.def("lists_from_codes", lists_from_codes);
  module.def("codes_from_lists", codes_from_lists);
  module.def("search_ivf", search_ivf);
}

}  // namespace bitkin::bindings
