// Additive codes: the layer that encodes them, and their search.

#include "bitkin/additive/beam_search.h"
#include "bitkin/additive/finder.h"
#include "matrices.h"
#include "queries.h"
#include "results.h"
#include "stopping.h"

namespace bitkin::bindings {
namespace {

constexpr float kMaxCodewordValue = 1e4f, kMaxOffset = 1e12f, kMaxPenalty = 1e6f;

std::shared_ptr<Layer> beam_search(py::handle given, py::handle given_offsets,
                                   py::handle given_penalties, py::handle given_errors,
                                   float demotion, py::handle given_levels, size_t width) {
  const auto codewords = eigen_matrix(given, "codewords");
  const auto array = view<float>(given_levels, {kAny}, "levels");
  const std::vector<float> levels(array.data(), array.data() + array.size());
  require((levels.empty() || levels.size() == kCodewords) && std::ranges::is_sorted(levels),
          "the levels are impossible");
  const size_t n_books = codewords.rows() / kCodewords, n_bytes = n_books + !levels.empty();
  require(codewords.rows() % kCodewords == 0 && n_bytes <= BeamSearch::kMaxBytes &&
              codewords.cols() <= 4096 && width > 0 && width <= BeamSearch::kMaxWidth,
          "the codebooks or the beam have an impossible size");
  const auto offsets = eigen_vector(given_offsets, codewords.rows(), "offsets");
  const auto penalties = eigen_vector(given_penalties, n_books, "penalties");
  const auto errors = eigen_vector(given_errors, n_bytes, "usual_errors");
  require((errors.array() > 0).all() && std::abs(demotion) <= kMaxOffset,
          "an error is out of range");
  require((codewords.array().abs() <= kMaxCodewordValue).all() &&
              (offsets.array().abs() <= kMaxOffset).all() &&
              (penalties.array() >= 0 && penalties.array() <= kMaxPenalty).all(),
          "a codeword, an offset or a penalty is out of range");
  return std::make_shared<BeamSearch>(codewords, offsets, penalties, errors, demotion, levels,
                                      width);
}

TableMap make_map(py::handle weights, py::handle bias, py::handle centroids, py::handle biases,
                  bool int8) {
  const auto matrix = eigen_matrix(weights, "weights");
  require(matrix.cols() % kCodewords == 0 &&
              size_t(matrix.cols()) <= kCodewords * BeamSearch::kMaxBytes,
          "the tables have an impossible size");
  TableMap map{Panels(matrix, eigen_vector(bias, matrix.cols(), "bias"))};
  if (centroids.is_none()) return map;
  const auto values = eigen_matrix(centroids, "centroids");
  require(values.cols() == matrix.rows() && values.allFinite(),
          "the centroids do not suit the tables");
  map.centroids.emplace(values, int8);
  map.biases = eigen_vector(biases, values.rows(), "biases");
  return map;
}

py::tuple search_tables(const Snapshot& snapshot, const TableMap& map, py::handle rows,
                        py::handle projector, py::handle given_goal, py::handle given_stages,
                        double tolerance, size_t min_rows, py::handle distances, size_t n_threads) {
  const Schema& schema = snapshot.schema();
  const ProjectedQueries projected(rows, projector, map.costs.dim());
  const Matrix& queries = projected.rows;
  const size_t n = queries.n_rows;
  const auto has_codes = [&](const Segment& segment) -> bool {
    return map.centroids ? segment.code_lists.codes : segment.blocks;
  };
  require(map.costs.columns() == schema.code_bytes() * kCodewords &&
              schema.n_lists == (map.centroids ? map.centroids->size() : 0) &&
              every_segment(snapshot, has_codes),
          "the tables do not match the codes");
  const Stages stages(given_stages, snapshot, n);
  if (stages.rescoring()) require_vectors(snapshot, queries);
  const Goal goal = goal_from(given_goal);
  Results results(snapshot, n, goal, false);
  run_job(n_threads, [&](Job& job) {
    std::vector<float> values = projected.project(job, false);
    for (float& value : values) value = std::abs(value) <= kMaxMagnitude ? value : kMaxMagnitude;
    const Matrix points{n, map.costs.dim(), values.data()};
    const TableScanFinder by_scan(snapshot, map, points);
    const TableListFinder by_lists(snapshot, map, points, tolerance, min_rows);
    const Finder& finder = map.centroids ? static_cast<const Finder&>(by_lists) : by_scan;
    const auto rescorer = make_rescorer(snapshot, queries, distances);
    run_search({snapshot, finder, n, goal, stages.rescoring(), rescorer.get()}, job,
               results.sink());
  });
  return results.arrays();
}

}  // namespace

void bind_additive(py::module_& module) {
  module.attr("CODEWORDS") = kCodewords;
  module.attr("MAX_ADDITIVE_BYTES") = BeamSearch::kMaxBytes;
  module.def("beam_search", beam_search, "codewords"_a, "offsets"_a, "penalties"_a,
             "usual_errors"_a, "demotion"_a, "levels"_a, "width"_a);
  py::class_<TableMap>(module, "TableMap")
      .def(py::init(&make_map), "weights"_a, "bias"_a, "centroids"_a = py::none(),
           "biases"_a = py::none(), "int8"_a = false);
  module.def("search_tables", search_tables);
}

}  // namespace bitkin::bindings
