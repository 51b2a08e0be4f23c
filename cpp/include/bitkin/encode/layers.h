#pragma once

#include <vector>

#include "bitkin/costs.h"
#include "bitkin/encode/panels.h"
#include "bitkin/matrix.h"

namespace bitkin {

// Writes all rows.dim values of row i, whether it is dense or sparse.
void copy_dense(const Matrix& rows, size_t i, float* out);

// One step of an encoder. A row's result never depends on the rows beside it.
class Layer {
 public:
  virtual ~Layer() = default;
  virtual size_t n_inputs() const = 0;
  virtual size_t n_outputs() const = 0;
  // Returns the work for each input value in multiply-adds, which decides the number of threads.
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

enum class ActivationKind {
  kCosine,
  kRelu,
  kTanh,
  kSigmoid,
  kUnit,  // scales the row to length one; a zero row stays zero
};

// A function of a row that has no weights, and keeps its width.
class Activation final : public Layer {
 public:
  Activation(ActivationKind kind, size_t width) : kind_(kind), width_(width) {}
  size_t n_inputs() const override { return width_; }
  size_t n_outputs() const override { return width_; }
  double cost() const override { return costs::kActivationMultiplyAdds; }
  void apply(const Matrix& rows, float* out, Eigen::VectorXf& scratch) const override;

 private:
  ActivationKind kind_;
  size_t width_;
};

// Output j is (x[features[j]] - centre) * scale.
class Columns final : public Layer {
 public:
  Columns(size_t n_inputs, std::vector<int32_t> features, float centre = 0, float scale = 1);
  size_t n_inputs() const override { return n_inputs_; }
  size_t n_outputs() const override { return features_.size(); }
  double cost() const override { return costs::kGatherMultiplyAdds * n_outputs() / n_inputs_; }
  void apply(const Matrix& rows, float* out, Eigen::VectorXf& scratch) const override;

 private:
  size_t n_inputs_;
  std::vector<int32_t> features_;
  float centre_, scale_;
};

// Output j is |x - column j of centres| - radii[j].
class Spheres final : public Layer {
 public:
  Spheres(const Eigen::Ref<const RowMajorMatrix>& centres, const Eigen::RowVectorXf& radii)
      : centres_(centres), radii_(radii) {}
  size_t n_inputs() const override { return centres_.dim(); }
  size_t n_outputs() const override { return centres_.columns(); }
  void apply(const Matrix& rows, float* out, Eigen::VectorXf& scratch) const override;

 private:
  Panels centres_;
  Eigen::RowVectorXf radii_;
};

// Output j is votes[j] if x[features[j]] > thresholds[j], and otherwise -votes[j].
class Stumps final : public Layer {
 public:
  Stumps(size_t n_inputs, std::vector<int32_t> features, const Eigen::RowVectorXf& thresholds,
         const Eigen::RowVectorXf& votes);
  size_t n_inputs() const override { return columns_.n_inputs(); }
  size_t n_outputs() const override { return columns_.n_outputs(); }
  double cost() const override { return columns_.cost(); }
  void apply(const Matrix& rows, float* out, Eigen::VectorXf& scratch) const override;

 private:
  Columns columns_;
  Eigen::RowVectorXf thresholds_, votes_;
};

}  // namespace bitkin
