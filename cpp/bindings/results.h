#pragma once

#include <optional>

#include "bitkin/search/pipeline.h"
#include "support.h"

namespace bitkin::bindings {

// A search's results as arrays: (distances, ids) for a goal with a k, and otherwise
// (offsets, distances, ids).
class Results {
 public:
  // With `is_flat`, the arrays of a single query's top k are 1-D.
  Results(const Snapshot& snapshot, size_t n_queries, Goal goal, bool integer_distances,
          bool is_flat = false);

  // The sink needs no GIL. If `may_be_unfinished`, a query may have fewer than k hits, and the rest
  // of its row is padding.
  Sink sink(bool may_be_unfinished = false);
  py::tuple arrays();

 private:
  void allocate(const std::vector<size_t>& shape);
  void write(size_t at, std::span<const Hit> hits);

  bool ragged_, integer_distances_;
  size_t width_;
  std::vector<std::vector<Hit>> gathered_;
  py::object distances_, ids_;
  void* distance_data_ = nullptr;
  int64_t* id_data_ = nullptr;
};

// Converts a bitkin.search.results.Goal.
Goal goal_from(py::handle goal);

}  // namespace bitkin::bindings
