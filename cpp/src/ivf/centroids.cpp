#include "bitkin/ivf/centroids.h"

#include <algorithm>

#include "bitkin/costs.h"
#include "bitkin/search/collector.h"
#include "bitkin/simd/kernels.h"

namespace bitkin {
namespace {

constexpr int kPointZero = 64;  // points are unsigned, and 7 bits so that AVX2 sums do not saturate
constexpr size_t kPointsAtOnce = 12;

}  // namespace

Centroids::Centroids(const Eigen::Ref<const RowMajorMatrix>& centroids, bool int8)
    : values_(centroids) {
  const size_t padded = round_up(size(), kCentroidGroup), width = round_up(n_axes(), 4);
  zeros_ = Eigen::RowVectorXf::Constant(padded, kInfinity);
  zeros_.head(size()).setZero();
  if (int8) {
    quads_.setZero(padded * width);
    starts_.setZero(padded);
    scales_.setZero(padded);
    for (size_t list = 0; list < size(); ++list) {
      const float scale = std::max(values_.row(list).cwiseAbs().maxCoeff() / 127, 1e-30f);
      const Eigen::RowVectorXf steps = (values_.row(list) / scale).array().round();
      values_.row(list) = steps * scale;
      scales_[list] = -2 * scale;
      starts_[list] = -kPointZero * int(steps.sum());
      int8_t* quads =
          &quads_[list / kCentroidGroup * kCentroidGroup * width + list % kCentroidGroup * 4];
      for (size_t axis = 0; axis < n_axes(); ++axis)
        quads[axis / 4 * 4 * kCentroidGroup + axis % 4] = int8_t(steps[axis]);
    }
  } else {
    RowMajorMatrix columns = RowMajorMatrix::Zero(n_axes(), padded);
    columns.leftCols(size()) = values_.transpose();
    float_panels_.emplace_back(columns, zeros_);
    float_panels_.emplace_back(-2 * columns, zeros_);
  }
  squares_ = zeros_;
  squares_.head(size()) = values_.rowwise().squaredNorm();
}

void Centroids::score(const Matrix& points, bool by_product, float* scores, float* constants,
                      Scratch& scratch) const {
  std::fill_n(constants, points.n_rows, 0.0f);
  if (!float_panels_.empty())
    return by_product ? float_panels_[1].dots(points, scores)
                      : float_panels_[0].squared_distances(points, scores);

  const size_t n = n_axes(), width = round_up(n, 4);
  scratch.points.resize(points.n_rows * width);
  scratch.scales.resize(points.n_rows);
  for (size_t i = 0; i < points.n_rows; ++i) {
    const float* point = points.row(i);
    const float largest = Eigen::Map<const Eigen::VectorXf>(point, n).cwiseAbs().maxCoeff();
    const float scale = scratch.scales[i] = std::max(largest / (kPointZero - 1), 1e-30f),
                inverse = 1 / scale;
    uint8_t* out = &scratch.points[i * width];
    for (size_t axis = 0; axis < n; ++axis)
      out[axis] = uint8_t(int32_t(point[axis] * inverse + (kPointZero + 0.5f)));
    if (!by_product) constants[i] = kernels().rows[0].dot.one({point, 1, 0}, n, point);
  }
  kernels().byte_dots({scratch.points.data(), scratch.scales.data(), points.n_rows, width,
                       quads_.data(), starts_.data(), scales_.data(),
                       (by_product ? zeros_ : squares_).data(), stride(), scores});
}

void Centroids::nearest(const Matrix& points, uint32_t* lists, Job& job) const {
  job.for_blocks(
      points.n_rows, costs::nearest_centroid(stride(), n_axes()), [&](size_t begin, size_t end) {
        Scratch scratch;
        Eigen::VectorXf scores(kPointsAtOnce * stride());
        for (size_t first = begin; first < end; first += kPointsAtOnce) {
          const size_t n = std::min(kPointsAtOnce, end - first);
          float constants[kPointsAtOnce], minima[kCentroidGroup];
          score(points.slice(first, first + n), false, scores.data(), constants, scratch);
          for (size_t i = 0; i < n; ++i) {
            const float* own = &scores[i * stride()];
            kernels().lane_minima(own, stride(), minima);
            const float min_score =
                Eigen::Map<Eigen::Vector<float, kCentroidGroup>>(minima).minCoeff();
            // Ties go to the first centroid, as they do for a query, so that a stored row is in the
            // first inverted list that it would probe.
            size_t nearest = size() - 1;
            for (size_t lane = 0; lane < kCentroidGroup; ++lane)
              for (size_t list = lane; minima[lane] == min_score && list < nearest;
                   list += kCentroidGroup)
                nearest = own[list] == min_score ? list : nearest;
            lists[first + i] = uint32_t(nearest);
          }
        }
      });
}

}  // namespace bitkin
