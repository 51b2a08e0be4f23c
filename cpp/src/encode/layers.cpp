#include "bitkin/encode/layers.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "bitkin/parallel/job.h"
#include "bitkin/simd/kernels.h"

namespace bitkin {
namespace {

float sparse_value(const Matrix& rows, size_t i, int32_t column) {
  const int32_t* end = rows.columns + rows.start(i + 1);
  const int32_t* found = std::lower_bound(rows.columns + rows.start(i), end, column);
  return found < end && *found == column ? rows.values[found - rows.columns] : 0;
}

// out[i][j] = value(i, j), with the padding set to zero.
template <class Value>
void fill(size_t n_rows, size_t width, float* out, Value value) {
  const size_t stride = round_up(width, kPanelUnit);
  for (size_t i = 0; i < n_rows; ++i, out += stride) {
    for (size_t j = 0; j < width; ++j) out[j] = value(i, j);
    std::fill(out + width, out + stride, 0.f);
  }
}

}  // namespace

void copy_dense(const Matrix& rows, size_t i, float* out) {
  if (!rows.sparse()) return void(std::copy_n(rows.row(i), rows.dim, out));
  std::fill_n(out, rows.dim, 0.f);
  for (size_t at = rows.start(i); at < rows.start(i + 1); ++at)
    out[rows.columns[at]] = rows.values[at];
}

Affine::Affine(const Eigen::Ref<const RowMajorMatrix>& weights, const Eigen::RowVectorXf& centre,
               const Eigen::RowVectorXf& bias)
    : weights_(weights, bias) {
  if ((centre.array() == 0).all()) return;
  centre_ = centre;
  Eigen::RowVectorXd projected = Eigen::RowVectorXd::Zero(weights.cols());
  for (Eigen::Index d = 0; d < weights.rows(); ++d)
    projected += double(centre[d]) * weights.row(d).cast<double>();
  projected_ = projected.cast<float>();
}

void Affine::apply(const Matrix& rows, float* out, Eigen::VectorXf& scratch) const {
  if (centre_.size() == 0) return weights_.dots(rows, out);
  if (rows.sparse()) {
    weights_.dots(rows, out);
    Eigen::Map<RowMajorMatrix>(out, rows.n_rows, weights_.stride())
        .leftCols(n_outputs())
        .rowwise() -= projected_;
    return;
  }
  // Centring first keeps the precision of rows that lie far from the origin.
  resize(scratch, rows.n_values());
  kernels().subtract(rows.values, rows.n_rows, rows.dim, centre_.data(), scratch.data());
  weights_.dots({rows.n_rows, rows.dim, scratch.data()}, out);
}

void Activation::apply(const Matrix& rows, float* out, Eigen::VectorXf&) const {
  using Row = Eigen::Map<Eigen::ArrayXf>;
  const size_t stride = round_up(width_, kPanelUnit);
  for (size_t i = 0; i < rows.n_rows; ++i) {
    std::fill(out + i * stride + width_, out + (i + 1) * stride, 0.f);
    Row row(out + i * stride, width_);
    copy_dense(rows, i, row.data());
    switch (kind_) {
      case ActivationKind::kCosine:
        if (kernels().all_within(row.data(), stride, kMaxAngle))
          kernels().cosines(row.data(), stride);
        else
          row = row.unaryExpr([](float x) { return std::cos(x); });
        break;
      case ActivationKind::kRelu:
        row = row.max(0.f);
        break;
      case ActivationKind::kTanh:
        kernels().tanhs(row.data(), stride);
        break;
      case ActivationKind::kSigmoid:
        row *= 0.5f;
        kernels().tanhs(row.data(), stride);
        row = 0.5f + 0.5f * row;
        break;
      case ActivationKind::kUnit:
        if (const double length = std::sqrt(row.cast<double>().square().sum()); length > 0)
          row = (row.cast<double>() * (1 / length)).cast<float>();
        break;
    }
  }
}

Columns::Columns(size_t n_inputs, std::vector<int32_t> features, float centre, float scale)
    : n_inputs_(n_inputs), features_(std::move(features)), centre_(centre), scale_(scale) {
  for (int32_t feature : features_)
    if (feature < 0 || size_t(feature) >= n_inputs_)
      throw std::invalid_argument("a column or a stump reads a feature that the rows lack");
}

void Columns::apply(const Matrix& rows, float* out, Eigen::VectorXf&) const {
  const auto pick = [&](auto value_at) {
    const int32_t* features = features_.data();
    fill(rows.n_rows, n_outputs(), out, [=, centre = centre_, scale = scale_](size_t i, size_t j) {
      return (value_at(i, features[j]) - centre) * scale;
    });
  };
  if (rows.sparse())
    pick([&rows](size_t i, int32_t column) { return sparse_value(rows, i, column); });
  else
    pick([&rows](size_t i, int32_t column) { return rows.values[i * rows.dim + column]; });
}

void Spheres::apply(const Matrix& rows, float* out, Eigen::VectorXf& scratch) const {
  resize(scratch, rows.n_rows * rows.dim);
  for (size_t i = 0; i < rows.n_rows; ++i) copy_dense(rows, i, scratch.data() + i * rows.dim);
  centres_.squared_distances({rows.n_rows, rows.dim, scratch.data()}, out);
  fill(rows.n_rows, n_outputs(), out,
       [&](size_t i, size_t j) { return std::sqrt(out[i * centres_.stride() + j]) - radii_[j]; });
}

Stumps::Stumps(size_t n_inputs, std::vector<int32_t> features, const Eigen::RowVectorXf& thresholds,
               const Eigen::RowVectorXf& votes)
    : columns_(n_inputs, std::move(features)), thresholds_(thresholds), votes_(votes) {}

void Stumps::apply(const Matrix& rows, float* out, Eigen::VectorXf& scratch) const {
  columns_.apply(rows, out, scratch);
  const size_t stride = round_up(n_outputs(), kPanelUnit);
  const float *votes = votes_.data(), *thresholds = thresholds_.data();
  fill(rows.n_rows, n_outputs(), out, [=](size_t i, size_t j) {
    return votes[j] * float(2 * int(out[i * stride + j] > thresholds[j]) - 1);
  });
}

}  // namespace bitkin
