#include "bitkin/encode/layers.h"

#include "bitkin/simd/kernels.h"

namespace bitkin {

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
  scratch.resize(rows.n_values());
  kernels().subtract(rows.values, rows.n_rows, rows.dim, centre_.data(), scratch.data());
  weights_.dots({rows.n_rows, rows.dim, scratch.data()}, out);
}

}  // namespace bitkin
