#include "bitkin/encode/short_panels.h"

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

}  // namespace

ShortPanels::ShortPanels(const Eigen::Ref<const RowMajorMatrix>& matrix)
    : width_(round_up(matrix.rows(), 2)) {
  const size_t padded = round_up(matrix.cols(), kCentroidGroup);
  pairs_.setZero(padded * width_);
  starts_.setZero(padded);
  scales_ = biases_.setZero(padded);
  std::vector<int16_t> rounded(width_);
  for (size_t c = 0; c < size_t(matrix.cols()); ++c) {
    const Eigen::VectorXf column = matrix.col(c);
    scales_[c] = round_to_shorts(column.data(), column.size(), rounded.data());
    int16_t* pairs = &pairs_[c / kCentroidGroup * kCentroidGroup * width_ + c % kCentroidGroup * 2];
    for (size_t d = 0; d < width_; ++d) pairs[d / 2 * 2 * kCentroidGroup + d % 2] = rounded[d];
  }
}

void ShortPanels::dots(const Matrix& rows, float* out, Scratch& scratch) const {
  scratch.rows.resize(rows.n_rows * width_);
  scratch.scales.resize(rows.n_rows);
  for (size_t i = 0; i < rows.n_rows; ++i)
    scratch.scales[i] = round_to_shorts(rows.row(i), rows.dim, &scratch.rows[i * width_]);
  kernels().short_dots({scratch.rows.data(), scratch.scales.data(), rows.n_rows, 2 * width_,
                        pairs_.data(), starts_.data(), scales_.data(), biases_.data(), stride(),
                        out});
}

}  // namespace bitkin
