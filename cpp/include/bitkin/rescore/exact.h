#pragma once

#include "bitkin/search/pipeline.h"

namespace bitkin {

// True distances to the stored rows: for some candidates, or for every row.
class ExactDistances final : public Finder, public Rescorer {
 public:
  ExactDistances(const Snapshot& snapshot, const Matrix& queries);

  double nanoseconds_per_hit() const override { return 20 + 0.1 * row_values_; }
  // Memory streams on from one query's hits to the next's.
  void rescore(size_t first_query, std::span<const size_t> ends,
               std::span<Hit> hits) const override;

  double nanoseconds() const override {
    return 200 + double(snapshot_.n_eligible()) * (1 + 0.05 * row_values_);
  }
  size_t block() const override { return 128; }
  void find(Task& task) const override;
  // For sparse queries, in only some of the parts.
  using PartFilter = std::function<bool(const Part&)>;
  void find_in(Task& task, const PartFilter& wanted) const;

 private:
  const Snapshot& snapshot_;
  Matrix queries_;
  double row_values_;  // a row's cost, in dense values
};

}  // namespace bitkin
