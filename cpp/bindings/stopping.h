#pragma once

// The stages of an approximate search, and its rescorer, as Python gives them.

#include <memory>
#include <optional>

#include "bitkin/search/pipeline.h"
#include "support.h"

namespace bitkin::bindings {

class Stages {
 public:
  // `given` is None, or (the probing rule, the rescoring rule, records). Either rule may be None.
  // The records are float32 zeros, of shape (queries, 2 stages, fields), with or without the
  // features.
  Stages(py::handle given, const Snapshot& snapshot, size_t n_queries);

  // With both rules, and 2 * Stage::kFields zeros for each query in `records`.
  Stages(const StopRule& probing, const StopRule& rescoring, Metric metric, float* records);

  const Stage* probing() const { return stages_[0] ? &*stages_[0] : nullptr; }
  const Stage* rescoring() const { return stages_[1] ? &*stages_[1] : nullptr; }

 private:
  void start(size_t i, StopRule rule, Metric metric, float* records, size_t width);

  std::optional<Stage> stages_[2];
};

// Returns a rescorer that uses the snapshot's metric if `distances` is None, and otherwise calls
// distances(query number, ids). Making it needs no GIL.
std::unique_ptr<Rescorer> make_rescorer(const Snapshot& snapshot, const Matrix& queries,
                                        py::handle distances);

}  // namespace bitkin::bindings
