#pragma once

#include "bitkin/ivf/codec.h"
#include "bitkin/search/pipeline.h"

namespace bitkin {

// Scans the codes in each query's nearest lists, and rescores the best estimates. A batch is turned
// round, so that in each round a list is read once for all the queries that probe it.
class IvfFinder final : public Finder {
 public:
  IvfFinder(const Snapshot& snapshot, const IvfCodec& codec, const Matrix& queries,
            const Stage& probing, const Stage& rescoring)
      : snapshot_(snapshot),
        codec_(codec),
        queries_(queries),
        probing_(probing),
        rescoring_(rescoring) {}

  double nanoseconds() const override;
  size_t block() const override;
  bool scans() const override { return false; }
  void find(Task& task) const override;

 private:
  class Search;

  const Snapshot& snapshot_;
  const IvfCodec& codec_;
  Matrix queries_;
  const Stage &probing_, &rescoring_;
};

}  // namespace bitkin
