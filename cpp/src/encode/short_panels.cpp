#include "bitkin/encode/short_panels.h"

#include <cmath>

#include "bitkin/rescore/distances.h"

namespace bitkin {
namespace {

// Vectors are scaled to this length, so that their values fit 16 bits and their products 32.
constexpr float kLength = 32000;

// Returns the factor that turns the rounded values back into the given ones.
float round_to_shorts(const float* values, size_t n, int16_t* out) {
  const float scale = std::min(kLength * inverse_norm(values, n), 1e38f);
  for (size_t i = 0; i < n; ++i) {
    // A damaged file can hold values that are not finite, and those have no integer.
    const float shifted = std::min(std::max(0.0f, values[i] * scale + 32768.5f), 65535.0f);
    out[i] = int16_t(int32_t(shifted) - 32768);
  }
  return scale > 0 ? 1 / scale : 0;
}

// Returns each column's step, or nothing unless all of its values are whole multiples of that.
Eigen::RowVectorXf byte_steps(const Eigen::Ref<const RowMajorMatrix>& matrix) {
  const Eigen::RowVectorXf steps = matrix.cwiseAbs().colwise().maxCoeff() / 127;
  const auto counts = matrix.array().rowwise() / steps.array();
  return ((counts - counts.round()).abs() < 1e-3f).all() ? steps : Eigen::RowVectorXf();
}

}  // namespace

ShortPanels::ShortPanels(const Eigen::Ref<const RowMajorMatrix>& matrix)
    : width_(round_up(matrix.rows(), 2)) {
  const size_t padded = round_up(matrix.cols(), kCentroidGroup);
  pairs_.setZero(padded * width_);
  starts_.setZero(padded);
  scales_ = biases_.setZero(padded);
  const Eigen::RowVectorXf steps = byte_steps(matrix);
  std::vector<int16_t> rounded(width_);
  for (size_t c = 0; c < size_t(matrix.cols()); ++c) {
    const Eigen::VectorXf column = matrix.col(c);
    if (steps.size() > 0) {
      scales_[c] = steps[c];
      for (Eigen::Index d = 0; d < column.size(); ++d)
        rounded[d] = int16_t(std::lround(column[d] / steps[c]));
    } else {
      scales_[c] = round_to_shorts(column.data(), column.size(), rounded.data());
    }
    int16_t* pairs = &pairs_[c / kCentroidGroup * kCentroidGroup * width_ + c % kCentroidGroup * 2];
    for (size_t d = 0; d < width_; ++d) pairs[d / 2 * 2 * kCentroidGroup + d % 2] = rounded[d];
  }
  if (steps.size() == 0) return;
  byte_pairs_ = pairs_.cast<int8_t>();
  pairs_.resize(0);
}

void ShortPanels::dots(const Matrix& rows, float* out, Scratch& scratch) const {
  scratch.rows.resize(rows.n_rows * width_);
  scratch.scales.resize(rows.n_rows);
  for (size_t i = 0; i < rows.n_rows; ++i)
    scratch.scales[i] = round_to_shorts(rows.row(i), rows.dim, &scratch.rows[i * width_]);
  const void* columns =
      is_in_bytes() ? static_cast<const void*>(byte_pairs_.data()) : pairs_.data();
  (is_in_bytes() ? kernels().short_byte_dots : kernels().short_dots)(
      {scratch.rows.data(), scratch.scales.data(), rows.n_rows, 2 * width_, columns, starts_.data(),
       scales_.data(), biases_.data(), stride(), out});
}

}  // namespace bitkin
