#include "bitkin/ivf/codec.h"

#include <cmath>
#include <cstring>

#include "bitkin/encode/encoder.h"
#include "bitkin/rescore/distances.h"

namespace bitkin {
namespace {

// The step, in standard deviations, that cuts a Gaussian evenly with the least error.
constexpr float kSteps[] = {0, 1.596f, 0.996f, 0.586f, 0.335f};
// Neighbours also agree somewhat off the axes, so only this share of a row's length there counts.
constexpr float kOutsideShare = 0.7f;
// An uncoded square of up to this many times the mean is no excess. Under "ip" the query's whole
// uncoded part counts against it, so a lower bar made real sets probe up to ten times the lists.
constexpr float kUsualUncoded = 1.5f, kUsualUncodedByProduct = 4;
// Under "ip", a list's best row is taken to beat its centroid by this many standard deviations, and
// a row its estimate. These gave the least work on the inner-product sets of the benchmarks.
constexpr float kListOptimism = 1.5f, kRowOptimism = 0.5f;
constexpr float kRoundingError = 0.35f;  // the standard deviation of a coded value, in steps
constexpr float kLargestGroupSum = 255 - kLookupGroup;  // each entry may round up by a half
constexpr size_t kRowsAtOnce = 48;

using Row = Eigen::Map<const Eigen::RowVectorXf>;

float dot(const float* a, const float* b, size_t n) {
  return kernels().rows[0].dot.one({a, 1, 0}, n, b);
}

}  // namespace

IvfCodec::IvfCodec(Metric metric, const Eigen::Ref<const RowMajorMatrix>& axes,
                   const Eigen::RowVectorXf& mean, Centroids centroids,
                   const Eigen::RowVectorXf& spreads, float outside, std::vector<Bit> bits)
    : metric_(metric),
      mean_(mean),
      centroids_(std::move(centroids)),
      bits_(std::move(bits)),
      bit_weights_(bits_.size()) {
  if (centroids_.coarse())
    short_axes_.emplace(axes);
  else
    axes_.emplace(axes);
  std::vector<uint32_t> depths(spreads.size());
  for (const Bit& bit : bits_)
    if (bit.place != kUnused) depths[bit.axis] = std::max(depths[bit.axis], bit.place + 1);
  inverse_spreads_ = steps_ = half_counts_ = per_step_ =
      Eigen::RowVectorXf::Zero(round_up(spreads.size(), kPanelUnit));
  for (size_t axis = 0; axis < depths.size(); ++axis) {
    if (depths[axis] == 0) continue;
    inverse_spreads_[axis] = 1 / spreads[axis];
    steps_[axis] = kSteps[depths[axis]] * spreads[axis];
    per_step_[axis] = 1 / kSteps[depths[axis]];
    half_counts_[axis] = float(1 << depths[axis]) / 2;
  }
  coded_ = per_step_.head(spreads.size()).cwiseSign();
  n_coded_ = std::max(1.0f, coded_.sum());
  const float coded_square = spreads.cwiseProduct(coded_).squaredNorm();
  const float usual = metric == Metric::kInnerProduct ? kUsualUncodedByProduct : kUsualUncoded;
  // The last term keeps rounding from passing for an excess where every direction is coded.
  usual_uncoded_ =
      usual * (outside + (spreads.squaredNorm() - coded_square)) + 0.01f * coded_square;
  // Relative to the largest, so that terms stay in range at any scale of data.
  const float largest = std::max(steps_.maxCoeff(), 1e-30f);
  steps_ /= largest;
  code_spreads_ = spreads.cwiseProduct(coded_) / largest;
  for (size_t i = 0; i < bits_.size(); ++i)
    bit_weights_[i] =
        bits_[i].place == kUnused ? 0 : steps_[bits_[i].axis] * float(1 << bits_[i].place) / 2;
}

void IvfCodec::project(const Matrix& rows, bool subtract_mean, float* centred, float* points,
                       ShortPanels::Scratch& scratch) const {
  const size_t n = rows.n_rows, width = centroids_.n_axes();
  const float* source = rows.values;
  if (metric_ == Metric::kCosine) {
    for (size_t i = 0; i < n; ++i)
      kernels().rows[0].decode({rows.row(i), inverse_norm(rows.row(i), dim()), 0}, dim(),
                               centred + i * dim());
    source = centred;
  }
  if (subtract_mean) {
    kernels().subtract(source, n, dim(), mean_.data(), centred);
    source = centred;
  }
  if (axes_)
    axes_->dots({n, dim(), source}, points);
  else
    short_axes_->dots({n, dim(), source}, points, scratch);
  const size_t stride = axes_ ? axes_->stride() : short_axes_->stride();
  for (size_t i = 1; i < n && width != stride; ++i)
    std::memmove(points + i * width, points + i * stride, width * sizeof(float));
}

void IvfCodec::quantize(const float* point, size_t list, Offset& offset) const {
  const OffsetSums sums = kernels().code_offset(
      {point, centroids_.values().row(list).data(), centroids_.n_axes(), inverse_spreads_.data(),
       per_step_.data(), half_counts_.data(), steps_.data(), n_coded_, offset.numbers.data(),
       offset.decoded.data()});
  offset.whole_square = sums.whole_square;
  offset.coded_square = sums.coded_square;
  // This factor makes the estimate exact along the offset itself, where neighbours lie.
  offset.factor = sums.along_decoded > 0 ? 2 * sums.coded_square / sums.along_decoded : 0;
}

float IvfCodec::uncoded_square(const float* row, const float* point, const Offset& offset) const {
  const size_t width = centroids_.n_axes();
  const float outside = width < dim() ? dot(row, row, dim()) - dot(point, point, width) : 0;
  return std::max(0.0f, offset.whole_square - offset.coded_square) + std::max(0.0f, outside);
}

float IvfCodec::excess(float uncoded_square) const {
  return std::sqrt(std::max(0.0f, uncoded_square - usual_uncoded_));
}

void IvfCodec::encode(const Matrix& rows, uint8_t* codes, Job& job) const {
  const size_t width = centroids_.n_axes();
  job.for_blocks(rows.n_rows, 1000 + 0.02 * double(dim() * width), [&](size_t begin, size_t end) {
    const size_t most = std::min(kRowsAtOnce, end - begin);
    Eigen::VectorXf centred(most * dim()), points(most * point_stride());
    Offset offset(width);
    ShortPanels::Scratch scratch;
    Job alone(1);
    for (size_t first = begin; first < end; first += kRowsAtOnce) {
      const size_t n = std::min(kRowsAtOnce, end - first);
      uint32_t lists[kRowsAtOnce];
      project(rows.slice(first, first + n), true, centred.data(), points.data(), scratch);
      centroids_.nearest({n, width, points.data()}, lists, alone);
      for (size_t i = 0; i < n; ++i) {
        const float *point = &points[i * width], *row = &centred[i * dim()];
        quantize(point, lists[i], offset);
        const float uncoded = uncoded_square(row, point, offset);
        CodeHeader header{lists[i], 0, offset.factor, excess(uncoded)};
        if (metric_ != Metric::kInnerProduct) {
          const float along_centroid =
              dot(centroids_.values().row(lists[i]).data(), offset.decoded.data(), width);
          header.constant = offset.coded_square +
                            kOutsideShare * std::min(uncoded, usual_uncoded_) +
                            header.excess * header.excess + offset.factor * along_centroid;
        }
        uint8_t* out = codes + (first + i) * row_bytes();
        std::memcpy(out, &header, sizeof header);
        for (size_t byte = 0; byte < n_bits() / 8; ++byte) {
          unsigned value = 0;
          for (size_t j = 0; j < 8; ++j) {
            const Bit bit = bits_[8 * byte + j];
            value |= (offset.numbers[bit.axis] >> bit.place % 32 & 1) << j;
          }
          out[sizeof header + byte] = uint8_t(value);
        }
      }
    }
  });
}

IvfCodec::Queries::Queries(const IvfCodec& codec, size_t most)
    : codec_(codec),
      centred_(most * codec.dim()),
      points_(most * codec.point_stride()),
      scores_(most * codec.centroids_.stride()),
      terms_(codec.n_bits()),
      offset_(codec.centroids_.n_axes()) {}

void IvfCodec::Queries::load(const Matrix& rows) {
  check_values(rows);
  rows_ = rows;
  const bool by_product = codec_.metric_ == Metric::kInnerProduct;
  codec_.project(rows, !by_product, centred_.data(), points_.data(), short_scratch_);
  codec_.centroids_.score({rows.n_rows, codec_.centroids_.n_axes(), points_.data()}, by_product,
                          scores_.data(), constants_, scratch_);
}

auto IvfCodec::Queries::traits_by_product(size_t i) -> Traits {
  const size_t width = codec_.centroids_.n_axes();
  auto values = offset_.decoded.head(width);
  values = Row(point(i), width).cwiseProduct(codec_.coded_);
  const float whole = dot(rows_.row(i), rows_.row(i), rows_.dim);
  const float uncoded = std::max(0.0f, whole - dot(values.data(), values.data(), width));
  return {.excess_bonus = 2 * std::sqrt(uncoded),
          .factor_bonus = kListOptimism * values.cwiseProduct(codec_.code_spreads_).norm(),
          .score_offset = -2 * dot(rows_.row(i), codec_.mean_.data(), rows_.dim)};
}

auto IvfCodec::Queries::traits_by_distance(size_t i, size_t nearest_list) -> Traits {
  codec_.quantize(point(i), nearest_list, offset_);
  const float uncoded = codec_.uncoded_square(&centred_[i * rows_.dim], point(i), offset_);
  const float off_axes = uncoded - std::max(0.0f, offset_.whole_square - offset_.coded_square);
  return {.excess_bonus = 2 * codec_.excess(uncoded),
          .own_factor = offset_.factor,
          .score_offset = constants_[i] + off_axes};
}

// A table entry is the sum of its set bits' terms, less the least such sum, in whole steps.
void IvfCodec::Queries::fill(size_t i, const Traits& traits, uint8_t* tables, ListQuery& query) {
  constexpr size_t kGroupBits = 8 * kLookupGroup;
  const float* values = point(i);
  for (size_t bit = 0; bit < codec_.n_bits(); ++bit) terms_[bit] = values[codec_.bits_[bit].axis];
  terms_.array() *= codec_.bit_weights_.array();
  float total = 0, heaviest = 1e-30f;
  for (size_t first = 0; first < codec_.n_bits(); first += kGroupBits) {
    const float group = terms_.segment<kGroupBits>(first).cwiseAbs().sum();
    total += group;
    heaviest = std::max(heaviest, group);
  }
  terms_ *= kLargestGroupSum / heaviest;
  kernels().fill_tables(terms_.data(), codec_.n_bits(), tables);
  query.tables = tables;
  query.step = -2 * heaviest / kLargestGroupSum;
  query.start = total;
  query.excess_bonus = traits.excess_bonus;
  if (codec_.metric_ == Metric::kInnerProduct)
    query.start -= kRowOptimism * kRoundingError *
                   Row(values, codec_.centroids_.n_axes())
                       .cwiseProduct(codec_.steps_.head(codec_.centroids_.n_axes()))
                       .norm();
}

}  // namespace bitkin
