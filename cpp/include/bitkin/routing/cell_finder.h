#pragma once

#include "bitkin/routing/cell_coder.h"
#include "bitkin/search/pipeline.h"

namespace bitkin {

// Scans the codes in each query's nearest cells, and rescores the best estimates. A batch is turned
// round, so that in each round a cell is read once for all the queries that probe it.
class CellFinder final : public Finder {
 public:
  CellFinder(const Snapshot& snapshot, const CellCoder& coder, const Matrix& queries,
             const Stage& probing, const Stage& rescoring)
      : snapshot_(snapshot),
        coder_(coder),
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
  const CellCoder& coder_;
  Matrix queries_;
  const Stage &probing_, &rescoring_;
};

}  // namespace bitkin
