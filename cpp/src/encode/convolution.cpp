#include "bitkin/encode/convolution.h"

#include <algorithm>

#include "bitkin/parallel/job.h"
#include "bitkin/simd/kernels.h"

namespace bitkin {

Convolution::Convolution(size_t height, size_t width,
                         const Eigen::Ref<const RowMajorMatrix>& weights,
                         const Eigen::RowVectorXf& bias)
    : height_(height), width_(width), channels_(weights.rows() / kTaps), filters_(weights, bias) {}

void Convolution::apply(const Matrix& rows, float* out, Eigen::VectorXf& scratch) const {
  using Values = Eigen::Map<Eigen::ArrayXf>;
  const size_t line = width_ * channels_, padded_line = line + 2 * channels_, span = 3 * channels_;
  const size_t n_filters = filters_.columns(), stride = round_up(n_outputs(), kPanelUnit);
  const size_t n_padded = (height_ + 2) * padded_line;
  resize(scratch, n_inputs() + n_padded + width_ * (3 * span + filters_.stride()));
  scratch.setZero();
  float* const image = scratch.data();
  float* const padded = image + n_inputs();
  float* const patches = padded + n_padded;
  float* const responses = patches + width_ * 3 * span;

  std::fill_n(out, rows.n_rows * stride, 0.f);  // a maximum that starts from zero is the ReLU too
  for (size_t i = 0; i < rows.n_rows; ++i) {
    copy_dense(rows, i, image);
    for (size_t y = 0; y < height_; ++y)
      std::copy_n(image + y * line, line, padded + (y + 1) * padded_line + channels_);
    for (size_t y = 0; y < height_; ++y) {
      for (size_t x = 0; x < width_; ++x)
        for (size_t dy = 0; dy < 3; ++dy)
          std::copy_n(padded + (y + dy) * padded_line + x * channels_, span,
                      patches + (3 * x + dy) * span);
      filters_.dots({width_, 3 * span, patches}, responses);
      for (size_t x = 0; x < width_; ++x) {
        Values pooled(out + i * stride + (y / 2 * ((width_ + 1) / 2) + x / 2) * n_filters,
                      n_filters);
        pooled = pooled.max(Values(responses + x * filters_.stride(), n_filters));
      }
    }
  }
}

}  // namespace bitkin
