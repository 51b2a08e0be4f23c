#pragma once

#include "bitkin/encode/panels.h"

namespace bitkin {

// A matrix of int16 values, for products that take half the time and memory of float32's. A
// product's error is about 1e-5 times the product of the two vectors' lengths. A matrix whose
// columns are each whole multiples of a step, up to 127 steps, is held exactly in half of that
// memory.
class ShortPanels {
 public:
  explicit ShortPanels(const Eigen::Ref<const RowMajorMatrix>& matrix);

  bool is_in_bytes() const { return byte_pairs_.size() > 0; }
  size_t stride() const { return size_t(scales_.size()); }

  struct Scratch {
    std::vector<int16_t> rows;
    std::vector<float> scales;
  };

  // out = dense rows * matrix, with stride() values a row.
  void dots(const Matrix& rows, float* out, Scratch& scratch) const;

 private:
  size_t width_;  // the matrix's rows, padded to a pair
  // Exactly one of these is filled.
  Eigen::Matrix<int16_t, Eigen::Dynamic, 1> pairs_;
  Eigen::Matrix<int8_t, Eigen::Dynamic, 1> byte_pairs_;
  Eigen::VectorXi starts_;
  Eigen::VectorXf scales_, biases_;
};

}  // namespace bitkin
