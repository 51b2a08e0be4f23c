#pragma once

#include "bitkin/costs.h"
#include "bitkin/search/pipeline.h"

namespace bitkin {

// True distances to the stored rows. As a Rescorer it measures some candidates, and as a Finder it
// is brute-force search.
class ExactDistances final : public Finder, public Rescorer {
 public:
  ExactDistances(const Snapshot& snapshot, const Matrix& queries);

  double nanoseconds_per_hit() const override { return costs::rescore_row(row_values_); }
  // Prefetching continues from one query's hits into the next query's.
  void rescore(size_t first_query, std::span<const size_t> ends,
               std::span<Hit> hits) const override;

  double nanoseconds() const override {
    return costs::exact_query(snapshot_.n_eligible(), row_values_);
  }
  size_t block() const override { return 128; }
  void find(Task& task) const override;
  // find_in searches only the parts that `wanted` accepts. The queries must be sparse.
  using PartFilter = std::function<bool(const Part&)>;
  void find_in(Task& task, const PartFilter& wanted) const;

 private:
  void rescore_sparse(size_t query, std::span<const size_t> ends, std::span<Hit> hits) const;

  const Snapshot& snapshot_;
  Matrix queries_;
  double row_values_;  // a row's cost, in dense values
};

}  // namespace bitkin
