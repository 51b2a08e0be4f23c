#pragma once

#include "bitkin/ivf/codec.h"
#include "bitkin/search/pipeline.h"

namespace bitkin {

// IVF search. It probes each query's nearest inverted lists, estimates distances from their codes,
// and rescores the best estimates on the stored rows. No nprobe is fixed: the `probing` and
// `rescoring` stages tell each query when to stop. A batch is searched in rounds, and a round reads
// each inverted list once for all the queries that probe it.
//
// This finder rescores by itself, in IvfFinder::Search::rescore, and offers true distances to the
// collectors. It does not use the pipeline's rescoring stage, so Search::rescoring is null. The two
// share ShortlistRescorer.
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
