#pragma once

#include <vector>

#include "bitkin/encode/panels.h"
#include "bitkin/matrix.h"

namespace bitkin {

// One step of an encoder. A row's result never depends on the rows beside it.
class Layer {
 public:
  virtual ~Layer() = default;
  virtual size_t n_inputs() const = 0;
  virtual size_t n_outputs() const = 0;
  // Multiply-adds for each input value, to decide on threads.
  virtual double cost() const { return double(n_outputs()); }
  // Writes round_up(n_outputs(), kPanelUnit) values a row, and may use `scratch` freely.
  virtual void apply(const Matrix& rows, float* out, Eigen::VectorXf& scratch) const = 0;
};

// (x - centre) * weights + bias
class Affine final : public Layer {
 public:
  Affine(const Eigen::Ref<const RowMajorMatrix>& weights, const Eigen::RowVectorXf& centre,
         const Eigen::RowVectorXf& bias);
  size_t n_inputs() const override { return weights_.dim(); }
  size_t n_outputs() const override { return weights_.columns(); }
  void apply(const Matrix& rows, float* out, Eigen::VectorXf& scratch) const override;

 private:
  Panels weights_;
  Eigen::RowVectorXf centre_;     // empty when it is zero
  Eigen::RowVectorXf projected_;  // centre * weights, since sparse rows cannot be centred
};

// cos(x), value by value.
class Cosine final : public Layer {
 public:
  explicit Cosine(size_t width) : width_(width) {}
  size_t n_inputs() const override { return width_; }
  size_t n_outputs() const override { return width_; }
  double cost() const override { return 200; }
  void apply(const Matrix& rows, float* out, Eigen::VectorXf& scratch) const override;

 private:
  size_t width_;
};

// Output j is votes[j] if x[features[j]] > thresholds[j], and otherwise -votes[j].
class Stumps final : public Layer {
 public:
  Stumps(size_t n_inputs, std::vector<int32_t> features, const Eigen::RowVectorXf& thresholds,
         const Eigen::RowVectorXf& votes);
  size_t n_inputs() const override { return n_inputs_; }
  size_t n_outputs() const override { return features_.size(); }
  double cost() const override { return 50.0 * n_outputs() / n_inputs_; }
  void apply(const Matrix& rows, float* out, Eigen::VectorXf& scratch) const override;

 private:
  size_t n_inputs_;
  std::vector<int32_t> features_;
  Eigen::RowVectorXf thresholds_, votes_;
};

}  // namespace bitkin
