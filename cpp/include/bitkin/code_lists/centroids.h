#pragma once

#include <Eigen/Core>
#include <vector>

#include "bitkin/parallel/job.h"
#include "bitkin/simd/kernels.h"

namespace bitkin {

// The centroids of inverted lists of codes, in 2 bits a value. With each bit read as +1 or -1, a
// centroid is scale * (2 * high + low) for two codes `high` and `low`. So its distance from a query
// follows from two Hamming distances, and reads a quarter of the memory that 8 bits would.
//
// A score is a quarter of a squared distance, which between two codes is their Hamming distance.
class CodeCentroids {
 public:
  static constexpr size_t kMaxBits = 8192;  // the kernels' sums must fit 16 bits
  static constexpr size_t kMaxQueries = 8;  // in one call of `score`
  // A float query is scaled to this mean magnitude, at which a Gaussian one is as long as a code.
  static constexpr float kMeanMagnitude = 0.8f;

  // `planes` holds each centroid's high code and then its low one.
  CodeCentroids(size_t n_bits, const uint8_t* planes, const Eigen::RowVectorXf& scales,
                float spread);

  size_t n_bits() const { return n_bits_; }
  size_t code_bytes() const { return ceil_div(n_bits_, 8); }
  float spread() const { return spread_; }  // a typical row's score for its own centroid
  size_t size() const { return size_; }
  size_t stride() const { return size_t(scales_.size()); }

  // Both write stride() scores for each of the queries. The padding scores infinity.
  void score(std::span<const uint8_t* const> codes, float* scores) const;
  void score(std::span<const float* const> queries, float* scores) const;

  // Returns what a float query is multiplied by, to compare it with codes.
  float float_scale(const float* query) const;

  // Writes the number of each code's nearest centroid.
  void nearest(const uint8_t* codes, size_t n_codes, uint16_t* lists, Job& job) const;

 private:
  size_t n_bits_, size_;
  float spread_;
  Eigen::Matrix<uint8_t, Eigen::Dynamic, 1> planes_;
  Eigen::VectorXf scales_, biases_;
};

}  // namespace bitkin
