#pragma once

#include "bitkin/routing/cell_coder.h"
#include "bitkin/search/pipeline.h"

namespace bitkin {

struct CellEffort {
  // A query visits the cells whose rank, times their lag behind its nearest, is at most this. One
  // near many borders so visits more cells, but with diminishing returns.
  float reach;
  size_t rows;  // that a typical query then scans
  size_t candidates;
};

// Scans the codes in each query's nearest cells, and rescores the best estimates. A batch is turned
// round, so that each cell is read once for all the queries that visit it.
class CellFinder final : public Finder {
 public:
  // Without `rescores`, the estimates themselves are offered.
  CellFinder(const Snapshot& snapshot, const CellCoder& coder, const Matrix& queries,
             CellEffort effort, bool rescores)
      : snapshot_(snapshot),
        coder_(coder),
        queries_(queries),
        effort_(effort),
        rescores_(rescores) {}

  double nanoseconds() const override;
  size_t block() const override;
  bool scans() const override { return false; }
  void find(Task& task) const override;

 private:
  class Search;

  const Snapshot& snapshot_;
  const CellCoder& coder_;
  Matrix queries_;
  CellEffort effort_;
  bool rescores_;
};

// For each query and cell, the least reach that visits it.
void cell_reaches(const CellCoder& coder, const Matrix& queries, float* reaches, Job& job);

}  // namespace bitkin
