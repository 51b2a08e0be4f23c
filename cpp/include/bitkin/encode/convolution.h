#pragma once

#include "bitkin/encode/layers.h"

namespace bitkin {

// One block of an image network: 3 x 3 filters over zero padding, ReLU, and 2 x 2 max pooling. Rows
// in and out are (height, width, channels). At an odd edge, the partial pooling windows are kept.
class Convolution final : public Layer {
 public:
  static constexpr size_t kTaps = 9;

  // `weights` is (3, 3, channels) by filters.
  Convolution(size_t height, size_t width, const Eigen::Ref<const RowMajorMatrix>& weights,
              const Eigen::RowVectorXf& bias);
  size_t n_inputs() const override { return height_ * width_ * channels_; }
  size_t n_outputs() const override {
    return (height_ + 1) / 2 * ((width_ + 1) / 2) * filters_.columns();
  }
  double cost() const override { return double(kTaps * filters_.columns()); }
  void apply(const Matrix& rows, float* out, Eigen::VectorXf& scratch) const override;

 private:
  size_t height_, width_, channels_;
  Panels filters_;
};

}  // namespace bitkin
