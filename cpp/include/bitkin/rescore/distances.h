#pragma once

// Distances from queries to stored rows. Rescoring and exact search both report these values.

#include <Eigen/Core>
#include <cstdlib>
#include <memory>
#include <vector>

#include "bitkin/storage/snapshot.h"

namespace bitkin {

// The factor that brings a row to unit length; 0 for a zero row.
float inverse_norm(const float* values, size_t n);

class DenseQuery {
 public:
  DenseQuery(const Schema& schema, const float* values);

  // As the stored rows are: of unit length under cosine, and for a distance, less the centre.
  const float* values() const { return moved_.size() == 0 ? values_ : moved_.data(); }
  // Under "ip", what the centre adds to every product.
  float centre_product() const { return centre_product_; }
  float distance(const Vectors& vectors, size_t row) const;
  void distances(const Vectors& vectors, std::span<const uint32_t> rows, float* out) const;

 private:
  bool fractional() const { return metric_ == Metric::kLp && p_ != 1; }
  float fractional_distance(const Vectors& vectors, size_t row) const;
  const Reduction& reduction(const Vectors& vectors) const;
  float from_sum(float sum, const Vectors& vectors, size_t row) const;

  Metric metric_;
  float p_;
  mutable Eigen::ArrayXf gaps_;
  const float* values_;
  Eigen::VectorXf moved_;
  float centre_product_ = 0;
  bool zero_ = false;
};

// What a sparse query's values are multiplied by.
inline float query_scale(Metric metric, const Matrix& queries, size_t q) {
  return metric == Metric::kCosine ? inverse_norm(queries.row(q), queries.length(q)) : 1;
}

// From some queries' dot products with a row, their squared lengths, and the row's.
template <int Lanes, class Sums = Eigen::Array<double, Lanes, 1>>
Eigen::Array<float, Lanes, 1> sparse_distances(Metric metric, const Sums& dots, const Sums& squares,
                                               double square) {
  switch (metric) {
    case Metric::kInnerProduct:
      return (0 - dots).template cast<float>();
    case Metric::kCosine:
      return (1 - dots / (squares * square).sqrt().max(1e-300)).max(0.0).template cast<float>();
    default:
      return (squares + square - 2 * dots).max(0.0).sqrt().template cast<float>();
  }
}

// Up to Lanes sparse queries, scattered so that a stored row meets them all in one pass.
template <int Lanes>
class SparseQueries {
 public:
  using Distances = Eigen::Array<float, Lanes, 1>;

  SparseQueries(const Schema& schema, const Matrix& queries);
  Distances distances(const Vectors& vectors, size_t row);

 private:
  using Sums = Eigen::Array<double, Lanes, 1>;

  Metric metric_;
  std::unique_ptr<float[], decltype(&std::free)> scattered_;
  Sums squares_ = Sums::Zero();
  std::vector<float> decoded_;
};

constexpr int kSparseLanes = 16;

}  // namespace bitkin
