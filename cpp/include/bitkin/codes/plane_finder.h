#pragma once

#include <optional>

#include "bitkin/search/pipeline.h"

namespace bitkin {

// The exact scan of bit planes, by Tversky's distance if the snapshot's metric is kTanimoto, and
// otherwise by Hamming distance.
class PlaneFinder final : public Finder {
 public:
  // `radius` is the search's own, before it is rounded to float32.
  // Any `weights` take the place of the schema's.
  PlaneFinder(const Snapshot& snapshot, const uint8_t* codes, double radius = kInfinity,
              std::optional<Tversky> weights = {})
      : snapshot_(snapshot),
        codes_(codes),
        radius_(radius),
        weights_(weights.value_or(snapshot.schema().weights)) {}

  double nanoseconds() const override;
  size_t block() const override { return 256; }
  void find(Task& task) const override;

 private:
  const Snapshot& snapshot_;
  const uint8_t* codes_;
  double radius_;
  Tversky weights_;
};

}  // namespace bitkin
