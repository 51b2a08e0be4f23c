#pragma once

#include "bitkin/routing/probes.h"
#include "bitkin/search/pipeline.h"

namespace bitkin {

// Probing ends at whichever limit comes first, once there are k rows and `least_rows`.
struct Budget {
  size_t rows, probes, least_rows;
  bool whole_buckets;  // false to stop at exactly `rows`, making them up if the probes run out
};

// Visits buckets in probe order, and scores each row that it meets once.
class BucketFinder final : public Finder {
 public:
  // Rows are scored by `rescorer`, or without one by their whole code's quantization distance.
  // No row of a bucket of cost c is nearer than c / stop_factor; 0 means that no such bound holds.
  BucketFinder(const Snapshot& snapshot, Keying keying, const float* projections,
               size_t projection_stride, Budget budget, const Rescorer* rescorer, float stop_factor)
      : snapshot_(snapshot),
        keying_(keying),
        projections_(projections),
        stride_(projection_stride),
        budget_(budget),
        rescorer_(rescorer),
        stop_factor_(stop_factor) {}

  double nanoseconds() const override;
  size_t block() const override { return 16; }
  bool scans() const override { return false; }
  void find(Task& task) const override;

  // For each query's `n_targets` positions, the least budgets of rows and of probes that reach
  // them. Those beyond the budget are left as they were.
  void ranks(size_t n_queries, const int64_t* targets, size_t n_targets, float* rows, float* probes,
             Job& job) const;

 private:
  class Walk;

  const Snapshot& snapshot_;
  Keying keying_;
  const float* projections_;
  size_t stride_;
  Budget budget_;
  const Rescorer* rescorer_;
  float stop_factor_;
};

}  // namespace bitkin
