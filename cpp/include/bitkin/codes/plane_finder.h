#pragma once

#include "bitkin/search/pipeline.h"

namespace bitkin {

// `differing` is the Hamming distance between two codes, and `ones` is the sum of their popcounts.
// Division rounds monotonically, so these values compare as the integer fractions would.
inline double tanimoto_distance(size_t differing, size_t ones) {
  return ones > 0 ? double(2 * differing) / double(ones + differing) : 1;
}

// The exact scan of bit planes, by Tanimoto distance if that is the snapshot's metric, and
// otherwise by Hamming distance.
class PlaneFinder final : public Finder {
 public:
  // `radius` is the search's own, before it is rounded to float32.
  PlaneFinder(const Snapshot& snapshot, const uint8_t* codes, double radius = kInfinity)
      : snapshot_(snapshot), codes_(codes), radius_(radius) {}

  double nanoseconds() const override;
  size_t block() const override { return 256; }
  void find(Task& task) const override;

 private:
  const Snapshot& snapshot_;
  const uint8_t* codes_;
  double radius_;
};

}  // namespace bitkin
