#pragma once

// Distances from queries to stored rows. Rescoring and exact search both report these values.

#include <Eigen/Core>
#include <cstdlib>
#include <memory>
#include <vector>

#include "bitkin/storage/snapshot.h"

namespace bitkin {

// Returns the factor that brings a row to unit length, or 0 for a zero row.
float inverse_norm(const float* values, size_t n);

class DenseQuery {
 public:
  DenseQuery(const Schema& schema, const float* values);

  // Returns the query transformed as the stored rows were: scaled to unit length under cosine, and,
  // except under "ip", with the schema's centre subtracted.
  const float* values() const { return moved_.size() == 0 ? values_ : moved_.data(); }
  // Under "ip", this is the query's product with the centre, which is added to every product.
  float centre_product() const { return centre_product_; }
  float distance(const Vectors& vectors, size_t row) const;
  void distances(const Vectors& vectors, std::span<const uint32_t> rows, float* out) const;
  // The rows may lie in any segments that store their values as `like` does. The `lead` rows after
  // them are prefetched.
  void distances(const Vectors& like, std::span<const RowAddress> rows, size_t lead,
                 float* out) const;

 private:
  bool fractional() const { return metric_ == Metric::kLp && p_ != 1; }
  float fractional_distance(const Vectors& like, StoredRow row) const;
  const Reduction& reduction(const Vectors& vectors) const;
  float from_sum(float sum, StoredRow row) const;

  Metric metric_;
  float p_;
  mutable Eigen::ArrayXf gaps_;
  const float* values_;
  Eigen::VectorXf moved_;
  float centre_product_ = 0;
  bool zero_ = false;
};

// Returns the factor by which a sparse query's values are multiplied.
inline float query_scale(Metric metric, const Matrix& queries, size_t q) {
  return metric == Metric::kCosine ? inverse_norm(queries.row(q), queries.length(q)) : 1;
}

// Computes distances from some queries' dot products with a row, their squared lengths, and the
// row's squared length.
template <int Lanes, class Sums = Eigen::Array<double, Lanes, 1>>
Eigen::Array<float, Lanes, 1> sparse_distances(Metric metric, const Sums& dots, const Sums& squares,
                                               double square) {
  switch (metric) {
    case Metric::kInnerProduct:
      return (0 - dots).template cast<float>();
    case Metric::kCosine:
      return (1 - dots / (squares * square).sqrt().max(1e-300)).max(0.0).template cast<float>();
    case Metric::kJaccard:  // every value is 1
      return (dots > 0)
          .select((squares + square - 2 * dots) / (squares + square - dots), 1)
          .template cast<float>();
    default:
      return (squares + square - 2 * dots).max(0.0).sqrt().template cast<float>();
  }
}

// Up to `Lanes` sparse queries, scattered into a dense array so that one pass over a stored row
// serves them all.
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
