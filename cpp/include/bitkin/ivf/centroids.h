#pragma once

#include <vector>

#include "bitkin/encode/panels.h"
#include "bitkin/parallel/job.h"

namespace bitkin {

// The centroids of the inverted lists (Faiss's coarse quantizer), laid out to score a point against
// them all.
class Centroids {
 public:
  // With `int8`, centroids are rounded to 8 bits a value and points to 7, which is four times
  // faster.
  Centroids(const Eigen::Ref<const RowMajorMatrix>& centroids, bool int8);

  size_t size() const { return size_t(values_.rows()); }
  bool is_int8() const { return float_panels_.empty(); }
  size_t n_axes() const { return size_t(values_.cols()); }
  size_t stride() const { return size_t(squares_.size()); }
  const RowMajorMatrix& values() const { return values_; }  // after any rounding to int8

  struct Scratch {
    std::vector<uint8_t> points;
    std::vector<float> scales;
  };

  // Writes stride() scores for each point. A score is the squared distance to a centroid minus the
  // point's entry in `constants`, which this also writes. With `by_product`, it is -2 times the
  // inner product. The padding scores infinity.
  void score(const Matrix& points, bool by_product, float* scores, float* constants,
             Scratch& scratch) const;

  // Writes the number of each point's nearest centroid.
  void nearest(const Matrix& points, uint32_t* lists, Job& job) const;

 private:
  RowMajorMatrix values_;
  Eigen::RowVectorXf squares_, zeros_;
  std::vector<Panels> float_panels_;  // the centroids, and -2 times them; empty under int8
  Eigen::Matrix<int8_t, Eigen::Dynamic, 1> quads_;
  Eigen::VectorXi starts_;
  Eigen::VectorXf scales_;
};

}  // namespace bitkin
