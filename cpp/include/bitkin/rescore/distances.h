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

  // Of unit length under cosine.
  const float* values() const { return unit_.empty() ? values_ : unit_.data(); }
  float distance(const Vectors& vectors, size_t row) const;

 private:
  Metric metric_;
  float p_;
  mutable Eigen::ArrayXf gaps_;
  const float* values_;
  std::vector<float> unit_;
  bool zero_ = false;
};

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
