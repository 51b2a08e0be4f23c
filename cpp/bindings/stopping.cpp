#include "stopping.h"

#include "bitkin/costs.h"
#include "bitkin/rescore/exact.h"
#include "bitkin/rescore/shortlist.h"
#include "matrices.h"

namespace bitkin::bindings {
namespace {

class PythonRescorer final : public Rescorer {
 public:
  PythonRescorer(const Snapshot& snapshot, py::handle distances)
      : snapshot_(snapshot), distances_(distances) {}

  double nanoseconds_per_hit() const override { return costs::kRescoreRowInPython; }

  void rescore(size_t query, std::span<const size_t> ends, std::span<Hit> hits) const override {
    const py::gil_scoped_acquire gil;
    for (size_t i = 0, begin = 0; i < ends.size(); begin = ends[i++]) {
      const std::span<Hit> own = hits.subspan(begin, ends[i] - begin);
      if (own.empty()) continue;
      Array<int64_t> ids(own.size());
      for (size_t j = 0; j < own.size(); ++j) {
        const Part& part = snapshot_.part_at(own[j].position);
        ids.mutable_at(j) = part.segment->id(own[j].position - part.first);
      }
      const auto values = view<float>(distances_(query + i, ids), {own.size()}, "distances");
      for (size_t j = 0; j < own.size(); ++j) own[j].distance = values.at(j);
    }
  }

 private:
  const Snapshot& snapshot_;
  py::handle distances_;
};

MissPredictor make_predictor(py::handle weights, py::handle biases, py::handle output_weights,
                             float output_bias, float distance_unit) {
  constexpr size_t kHidden = MissPredictor::kHidden;
  view<float>(weights, {kEvidenceFeatures, kHidden}, "weights");
  return {eigen_matrix(weights, "weights"), eigen_vector(biases, kHidden, "biases"),
          eigen_vector(output_weights, kHidden, "output_weights"), output_bias, distance_unit};
}

StopRule make_rule(const MissPredictor* predictor, size_t k, size_t n_hits, size_t min_units,
                   size_t max_units, float tolerance, float give_up, float growth,
                   size_t usual_units, float usual_nearest, float usual_furthest) {
  require(0 < k && k <= n_hits && 0 < min_units && min_units <= max_units &&
              max_units <= UINT32_MAX && growth >= 0 && usual_units > 0,
          "the stop rule is impossible");
  return {predictor, k,      n_hits,      min_units,     max_units,     tolerance,
          give_up,   growth, usual_units, usual_nearest, usual_furthest};
}

}  // namespace

Stages::Stages(py::handle given, const Snapshot& snapshot, size_t n_queries) {
  if (given.is_none()) return;
  const auto parts = given.cast<py::tuple>();
  auto records = view<float>(parts[2], {n_queries, 2, kAny}, "records");
  const size_t width = records.shape(2);
  require(width == Stage::kFields || width == Stage::kFields + kEvidenceFeatures,
          "the records have the wrong width");
  for (size_t i = 0; i < 2; ++i)
    if (!parts[i].is_none())
      start(i, parts[i].cast<const StopRule&>(), snapshot.schema().metric, records.mutable_data(),
            width);
}

Stages::Stages(const StopRule& probing, const StopRule& rescoring, Metric metric, float* records) {
  start(0, probing, metric, records, Stage::kFields);
  start(1, rescoring, metric, records, Stage::kFields);
}

void Stages::start(size_t i, StopRule rule, Metric metric, float* records, size_t width) {
  for (float* distance : {&rule.usual_nearest, &rule.usual_furthest})
    *distance = on_score_scale(metric, *distance);
  stages_[i].emplace(rule, records + i * width, 2 * width, width > Stage::kFields);
}

std::unique_ptr<Rescorer> make_rescorer(const Snapshot& snapshot, const Matrix& queries,
                                        py::handle distances) {
  if (distances.is_none()) return std::make_unique<ExactDistances>(snapshot, queries);
  return std::make_unique<PythonRescorer>(snapshot, distances);
}

void bind_stopping(py::module_& module) {
  module.attr("RECORD_FIELDS") = size_t{Stage::kFields};
  module.attr("EVIDENCE_FEATURES") = kEvidenceFeatures;
  py::class_<MissPredictor>(module, "MissPredictor")
      .def(py::init(&make_predictor), "weights"_a, "biases"_a, "output_weights"_a, "output_bias"_a,
           "distance_unit"_a)
      .def_readonly_static("HIDDEN", &MissPredictor::kHidden);
  py::class_<StopRule>(module, "StopRule")
      .def(py::init(&make_rule), py::keep_alive<1, 2>(), "predictor"_a, "k"_a, "n_hits"_a,
           "min_units"_a, "max_units"_a, "tolerance"_a = 0, "give_up"_a = 0, "growth"_a = 0,
           "usual_units"_a = UINT32_MAX, "usual_nearest"_a = 0, "usual_furthest"_a = kInfinity);
}

}  // namespace bitkin::bindings
