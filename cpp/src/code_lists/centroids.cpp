#include "bitkin/code_lists/centroids.h"

#include <algorithm>

#include "bitkin/codes/blocks.h"
#include "bitkin/costs.h"

namespace bitkin {
namespace {

// A scaled float query is rounded to this step. A value then takes 4 steps on average, so that the
// 64 of a kernel's 8-bit sum seldom saturate it. The cap keeps a lookup table's entries below 128.
constexpr float kFloatStep = CodeCentroids::kMeanMagnitude / 4, kMaxSteps = 31;
constexpr float kMaxOverMean = 4;  // one Gaussian value in 700 is beyond this many mean magnitudes

}  // namespace

CodeCentroids::CodeCentroids(size_t n_bits, const uint8_t* planes, const Eigen::RowVectorXf& scales,
                             float spread)
    : n_bits_(n_bits), size_(scales.size()), spread_(spread) {
  scales_.setZero(round_up(size_, kBlockRows));
  scales_.head(size_) = scales;
  biases_.setConstant(stride(), kInfinity);
  planes_.setZero(2 * stride() * code_bytes());
  for (size_t list = 0; list < size_; ++list, planes += 2 * code_bytes()) {
    const size_t lane = list % kBlockRows;
    uint8_t* out = &planes_[2 * (list - lane) * code_bytes() + lane % 16 * 4 + lane / 16];
    for (size_t byte = 0; byte < 2 * code_bytes(); ++byte) out[byte * kBlockRows] = planes[byte];
    const uint32_t low = 1;
    uint32_t n_small;  // a value is 1 step from zero where the planes differ, and otherwise 3
    kernels().hamming_rows(planes, planes, code_bytes(), &low, 1, &n_small);
    const float square = scales[list] * scales[list] * float(9 * n_bits - 8 * n_small);
    biases_[list] = (float(n_bits) + square) / 4;
  }
}

void CodeCentroids::score(std::span<const uint8_t* const> codes, float* scores) const {
  BlockQuery queries[kMaxQueries];
  float starts[kMaxQueries];
  for (size_t i = 0; i < codes.size(); ++i) {
    queries[i] = {codes[i], 0};
    starts[i] = -1.5f * float(n_bits_);
  }
  kernels().score_centroid_planes({planes_.data(), stride(), code_bytes(), true, queries,
                                   codes.size(), 1, starts, scales_.data(), biases_.data(),
                                   scores});
}

float CodeCentroids::float_scale(const float* query) const {
  // A model's states often have a few huge values, which would leave no steps for the others.
  const auto sizes = Eigen::Map<const Eigen::ArrayXf>(query, n_bits_).abs();
  return kMeanMagnitude / std::max(sizes.min(kMaxOverMean * sizes.mean()).mean(), 1e-30f);
}

void CodeCentroids::score(std::span<const float* const> given, float* scores) const {
  BlockQuery queries[kMaxQueries];
  float starts[kMaxQueries];
  std::vector<uint8_t> tables(given.size() * 32 * code_bytes());
  for (size_t i = 0; i < given.size(); ++i) {
    const Eigen::Map<const Eigen::ArrayXf> values(given[i], n_bits_);
    const Eigen::ArrayXf steps =
        (values * (float_scale(given[i]) / kFloatStep)).min(kMaxSteps).max(-kMaxSteps).rint();
    uint8_t* own = &tables[i * 32 * code_bytes()];
    std::ranges::copy(QuantizationDistance(steps.data(), n_bits_).costs(), own);
    queries[i] = {own, 0};
    starts[i] = -1.5f * kFloatStep * steps.abs().sum();
  }
  kernels().score_centroid_planes({planes_.data(), stride(), code_bytes(), false, queries,
                                   given.size(), kFloatStep, starts, scales_.data(), biases_.data(),
                                   scores});
}

void CodeCentroids::nearest(const uint8_t* codes, size_t n_codes, uint16_t* lists, Job& job) const {
  const double each = costs::block_query(2 * stride(), code_bytes());
  job.for_blocks(n_codes, each, [&](size_t begin, size_t end) {
    Eigen::VectorXf scores(kMaxQueries * stride()), minima(kCentroidGroup);
    Eigen::VectorX<uint32_t> nearest(stride() + kCentroidGroup);
    for (size_t first = begin; first < end; first += kMaxQueries) {
      const uint8_t* some[kMaxQueries];
      const size_t n = std::min(kMaxQueries, end - first);
      for (size_t i = 0; i < n; ++i) some[i] = codes + (first + i) * code_bytes();
      score({some, n}, scores.data());
      for (size_t i = 0; i < n; ++i) {
        // Ties go to the first centroid, so a stored row is in the first list that it would probe.
        kernels().lane_minima(&scores[i * stride()], stride(), minima.data());
        kernels().find_at_or_below(&scores[i * stride()], size_, minima.minCoeff(), nearest.data());
        lists[first + i] = uint16_t(nearest[0]);
      }
    }
  });
}

}  // namespace bitkin
