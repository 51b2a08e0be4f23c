#pragma once

// Search of additive codes. A query is a point, which an affine map turns into a table of
// kCodewords costs for each byte. A row's distance is the sum of its bytes' costs, each less the
// lowest in its table.

#include <optional>

#include "bitkin/ivf/centroids.h"
#include "bitkin/search/pipeline.h"

namespace bitkin {

struct TableMap {
  Panels costs;
  // With inverted lists, a list's rows are at a mean distance of point . centroid + bias, plus a
  // constant.
  std::optional<Centroids> centroids = {};
  Eigen::RowVectorXf biases = {};
};

// Scans byte blocks. The order is exact, since the kernel's sums are lower bounds.
class TableScanFinder final : public Finder {
 public:
  TableScanFinder(const Snapshot& snapshot, const TableMap& map, const Matrix& points)
      : snapshot_(snapshot), map_(map), points_(points) {}

  double nanoseconds() const override;
  size_t block() const override { return 32; }
  void find(Task& task) const override;

 private:
  const Snapshot& snapshot_;
  const TableMap& map_;
  const Matrix points_;
};

// Probes inverted lists of codes in order of their mean distance. A query stops once the later half
// of its lists gave at most the share `tolerance` of its best rows. If `min_rows` is above 0, it
// stops instead once it has scanned that many.
class TableListFinder final : public Finder {
 public:
  TableListFinder(const Snapshot& snapshot, const TableMap& map, const Matrix& points,
                  double tolerance, size_t min_rows)
      : snapshot_(snapshot),
        map_(map),
        points_(points),
        tolerance_(tolerance),
        min_rows_(min_rows) {}

  double nanoseconds() const override;
  size_t block() const override { return 16; }
  bool scans() const override { return false; }
  void find(Task& task) const override;

 private:
  class Probing;

  const Snapshot& snapshot_;
  const TableMap& map_;
  const Matrix points_;
  const double tolerance_;
  const size_t min_rows_;
};

}  // namespace bitkin
