// Searches that scan every row.

#include "bitkin/codes/blocks.h"
#include "bitkin/codes/plane_finder.h"
#include "bitkin/rescore/exact.h"
#include "bitkin/rescore/postings.h"
#include "queries.h"
#include "results.h"
#include "stopping.h"

namespace bitkin::bindings {
namespace {

bool has_planes(const Segment& segment) { return segment.planes.words; }
bool has_blocks(const Segment& segment) { return segment.blocks; }

py::tuple search_codes(const Snapshot& snapshot, py::handle codes, py::handle given_goal,
                       size_t n_threads, py::handle weights) {
  const auto queries = view<uint8_t>(codes, {kAny, snapshot.schema().code_bytes()}, "codes");
  require(every_segment(snapshot, has_planes), "the index has no codes");
  const size_t n = queries.shape(0);
  const Goal goal = goal_from(given_goal);
  const PlaneFinder finder(snapshot, queries.data(), goal.radius,
                           weights.is_none() ? std::nullopt : std::optional(weights_from(weights)));
  Results results(snapshot, n, goal, snapshot.schema().metric == Metric::kHamming);
  run_job(n_threads,
          [&](Job& job) { run_search({snapshot, finder, n, goal}, job, results.sink()); });
  return results.arrays();
}

py::tuple search_exact(const Snapshot& snapshot, py::handle rows, py::handle given_goal,
                       size_t n_threads) {
  const Matrix queries = matrix_view(rows);
  require_vectors(snapshot, queries);
  const Goal goal = goal_from(given_goal);
  const ExactDistances finder(snapshot, queries);
  Results results(snapshot, queries.n_rows, goal, false);
  run_job(n_threads, [&](Job& job) {
    check_values(queries);
    run_search({snapshot, finder, queries.n_rows, goal}, job, results.sink());
  });
  return results.arrays();
}

std::unique_ptr<Postings> make_postings(const Schema& schema, const Segment& segment) {
  require(segment.vectors.sparse(), "the segment has no sparse rows");
  std::unique_ptr<Postings> postings;
  run_job(1, [&](Job& job) { postings = std::make_unique<Postings>(segment, schema.metric, job); });
  return postings;
}

py::tuple search_postings(const Snapshot& snapshot, const std::vector<const Postings*>& postings,
                          py::handle rows, py::handle given_goal, size_t n_threads) {
  const Matrix queries = matrix_view(rows);
  require_vectors(snapshot, queries);
  require(queries.sparse() && postings.size() == snapshot.parts().size(),
          "each segment needs an entry");
  for (size_t p = 0; p < postings.size(); ++p)
    require(!postings[p] || (postings[p]->squares.size() == snapshot.parts()[p].segment->n_rows &&
                             postings[p]->starts.size() > queries.dim),
            "the postings belong to another segment");
  const Goal goal = goal_from(given_goal);
  const PostingsFinder finder(snapshot, postings, queries);
  Results results(snapshot, queries.n_rows, goal, false);
  run_job(n_threads, [&](Job& job) {
    check_values(queries);
    run_search({snapshot, finder, queries.n_rows, goal}, job, results.sink());
  });
  return results.arrays();
}

py::tuple search_hashed(const Snapshot& snapshot, py::handle rows, py::handle projector,
                        bool hamming, py::handle given_goal, py::handle given_stages,
                        py::handle distances, size_t n_threads) {
  const size_t n_bits = snapshot.schema().n_bits;
  const ProjectedQueries projected(rows, projector, n_bits);
  const Matrix& queries = projected.rows;
  const size_t n = queries.n_rows;
  require(every_segment(snapshot, hamming ? has_planes : has_blocks), "the index has no codes");
  const Stages stages(given_stages, snapshot, n);
  const bool rescores = stages.rescoring();
  if (rescores) require_vectors(snapshot, queries);
  const Goal goal = goal_from(given_goal);
  Results results(snapshot, n, goal, hamming && !rescores);

  run_job(n_threads, [&](Job& job) {
    const std::vector<float> projections = projected.project(job, false);
    std::vector<uint8_t> codes(n * snapshot.schema().code_bytes());
    kernels().pack_signs(projections.data(), n_bits, n, n_bits, codes.data());

    const PlaneFinder by_hamming(snapshot, codes.data());
    const BlockFinder by_quantization(snapshot, projections.data());
    const Finder& finder = hamming ? static_cast<const Finder&>(by_hamming) : by_quantization;
    const auto rescorer = make_rescorer(snapshot, queries, distances);
    run_search({snapshot, finder, n, goal, stages.rescoring(), rescorer.get()}, job,
               results.sink());
  });
  return results.arrays();
}

}  // namespace

void bind_search(py::module_& module) {
  py::register_exception<ResultTooLarge>(module, "ResultTooLarge", PyExc_MemoryError);
  module.def("search_codes", search_codes, "snapshot"_a, "codes"_a, "goal"_a, "n_threads"_a,
             "weights"_a = py::none());
  module.def("search_exact", search_exact);
  py::class_<Postings>(module, "Postings")
      .def(py::init(&make_postings))
      .def_property_readonly("nbytes", &Postings::bytes);
  module.def("search_postings", search_postings);
  module.def("search_hashed", search_hashed);
}

}  // namespace bitkin::bindings
