#pragma once

#include <vector>

#include "bitkin/encode/panels.h"
#include "bitkin/parallel/job.h"

namespace bitkin {

// The centroids of some lists, laid out to score a point against them all.
class Centroids {
 public:
  // `coarse` centroids are rounded to 8 bits a value, and points to 7, which is four times faster.
  Centroids(const Eigen::Ref<const RowMajorMatrix>& centroids, bool coarse);

  size_t size() const { return size_t(values_.rows()); }
  bool coarse() const { return exact_.empty(); }
  size_t n_axes() const { return size_t(values_.cols()); }
  size_t stride() const { return size_t(squares_.size()); }
  const RowMajorMatrix& values() const { return values_; }  // as rounded

  struct Scratch {
    std::vector<uint8_t> points;
    std::vector<float> scales;
  };

  // For each point, stride() scores: its squared distances to the centroids, less some constant; or
  // with `by_product`, -2 times its products with them. Returns through `constants` what was taken
  // off. The padding scores infinity.
  void score(const Matrix& points, bool by_product, float* scores, float* constants,
             Scratch& scratch) const;

  void nearest(const Matrix& points, uint32_t* lists, Job& job) const;

 private:
  RowMajorMatrix values_;
  Eigen::RowVectorXf squares_, zeros_;
  std::vector<Panels> exact_;  // unless coarse: the centroids, and the centroids times -2
  Eigen::Matrix<int8_t, Eigen::Dynamic, 1> quads_;
  Eigen::VectorXi starts_;
  Eigen::VectorXf scales_;
};

}  // namespace bitkin
