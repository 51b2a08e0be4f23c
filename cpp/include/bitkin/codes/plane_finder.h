#pragma once

#include "bitkin/search/pipeline.h"

namespace bitkin {

// From the bits in which two codes differ, and the ones that they have between them. Division
// rounds monotonically, so these values compare as the integer fractions would.
inline double tanimoto_distance(size_t differing, size_t ones) {
  return ones > 0 ? double(2 * differing) / double(ones + differing) : 1;
}

// Roughly the time that one query of a batch takes to read this many planes.
inline double scan_nanoseconds(size_t n_rows, size_t n_planes) {
  return double(n_rows) * double(n_planes + 8) * 8e-4;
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
