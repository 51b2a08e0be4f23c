#pragma once

#include <Eigen/Core>
#include <vector>

#include "bitkin/matrix.h"

namespace bitkin {

using RowMajorMatrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

// A (dim x columns) matrix cut into the narrow, zero-padded panels that the kernels read.
// Results have stride() values a row, of which the first columns() mean something.
class Panels {
 public:
  // Results start from `start`, one value a column; empty means zero.
  explicit Panels(const Eigen::Ref<const RowMajorMatrix>& matrix,
                  const Eigen::RowVectorXf& start = {});

  size_t dim() const { return dim_; }
  size_t columns() const { return columns_; }
  size_t stride() const { return size_t(start_.size()); }

  // out = rows * matrix + start
  void dots(const Matrix& rows, float* out) const;
  // out[i][j] = |dense row i - column j|^2 + start[j]
  void squared_distances(const Matrix& rows, float* out) const;
  void l1_distances(const Matrix& rows, float* out) const;

 private:
  template <class Kernel>
  void apply(Kernel kernel, const Matrix& rows, float* out) const;

  size_t dim_, columns_;
  std::vector<RowMajorMatrix> panels_;
  Eigen::RowVectorXf start_;
};

}  // namespace bitkin
