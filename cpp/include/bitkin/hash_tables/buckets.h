#pragma once

#include "bitkin/hash_tables/probes.h"
#include "bitkin/hash_tables/short_codes.h"
#include "bitkin/search/pipeline.h"

namespace bitkin {

// Multi-probe search of hash tables. It probes buckets in order of rising cost (see probes.h), and
// scores each row that it finds once.
class BucketFinder final : public Finder {
 public:
  // Rows are scored by `rescorer`, or without one by their whole code's quantization distance. No
  // row of a bucket of cost c is nearer than c / stop_factor; 0 means that no such bound holds.
  // With `probing`, that stage says when to stop, and a query that needs over `max_rows` is
  // unfinished. Without it, exactly `max_rows` are scored, and rows from unprobed buckets fill the
  // count if the probes run out. With `short_codes`, only the rows that they leave in doubt are
  // rescored. A write buffer that has no hash tables is rescored whole, and is not counted.
  BucketFinder(const Snapshot& snapshot, Keying keying, const float* projections,
               size_t projection_stride, const Stage* probing, size_t max_rows,
               const Rescorer* rescorer, float stop_factor, const ShortCodes* short_codes,
               const Matrix& queries)
      : snapshot_(snapshot),
        keying_(keying),
        projections_(projections),
        stride_(projection_stride),
        probing_(probing),
        max_rows_(std::min(max_rows, snapshot.n_eligible())),
        rescorer_(rescorer),
        stop_factor_(stop_factor),
        short_codes_(short_codes),
        queries_(queries) {}

  double nanoseconds() const override;
  size_t block() const override { return 16; }
  bool scans() const override { return false; }
  void find(Task& task) const override;

 private:
  class Reader;
  class Search;

  const Snapshot& snapshot_;
  Keying keying_;
  const float* projections_;
  size_t stride_;
  const Stage* probing_;
  size_t max_rows_;
  const Rescorer* rescorer_;
  float stop_factor_;
  const ShortCodes* short_codes_;
  Matrix queries_;
};

}  // namespace bitkin
