#pragma once

#include "bitkin/code_lists/centroids.h"
#include "bitkin/search/pipeline.h"

namespace bitkin {

// Searches inverted lists that hold the rows' own codes. The scan gives true distances, so nothing
// is rescored. A query probes its nearest lists until the `probing` stage ends, and without a stage
// it scans every list, which is exact. A batch reads each list once a round.
class CodeListFinder final : public Finder {
 public:
  // Queries are `codes`, for Hamming distance, or else `floats`, for quantization distance.
  struct Queries {
    const uint8_t* codes;
    const float* floats;
  };

  CodeListFinder(const Snapshot& snapshot, const CodeCentroids& centroids, Queries queries,
                 const Stage* probing)
      : snapshot_(snapshot), centroids_(centroids), queries_(queries), probing_(probing) {}

  double nanoseconds() const override;
  size_t block() const override;
  bool scans() const override { return false; }
  void find(Task& task) const override;

 private:
  const Snapshot& snapshot_;
  const CodeCentroids& centroids_;
  Queries queries_;
  const Stage* probing_;
};

}  // namespace bitkin
