#include "bitkin/ivf/codec.h"

#include <cmath>
#include <cstring>

#include "bitkin/costs.h"
#include "bitkin/encode/encoder.h"
#include "bitkin/rescore/distances.h"

namespace bitkin {
namespace {

// For 0 to 4 bits, these are the steps, in standard deviations, that minimise a uniform
// quantizer's mean squared error on a Gaussian.
constexpr float kSteps[] = {0, 1.596f, 0.996f, 0.586f, 0.335f};
// Neighbours are correlated in uncoded directions too, so only this share of a row's uncoded
// squared length is added to its estimates. It was set by hand.
constexpr float kOutsideShare = 0.7f;
// An uncoded squared length of up to this many times the mean counts as no excess. Both were set by
// hand. Under "ip", an excess is multiplied by the query's whole uncoded length, and a lower
// threshold made real data sets probe up to ten times as many inverted lists.
constexpr float kUsualUncoded = 1.5f, kUsualUncodedByProduct = 4;
// Nor is this share of the coded squared length an excess. When nearly every direction is coded, it
// keeps out rounding error, and under "ip" the flat directions along which queries can be very
// long.
constexpr float kLeastUncoded = 0.01f, kLeastUncodedByProduct = 0.1f;
// Under "ip", an inverted list's best row is assumed to beat its centroid by kListOptimism standard
// deviations, and a row to beat its estimate by kRowOptimism. These values minimised the work of
// searching the inner-product sets of the benchmarks.
constexpr float kListOptimism = 1.5f, kRowOptimism = 0.5f;
constexpr float kRoundingError = 0.35f;  // a coded value's RMS error in steps, set by hand
constexpr float kMaxGroupSum = 255 - kLookupGroup;  // each entry may round up by a half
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
  if (centroids_.is_int8())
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
  const float least = metric == Metric::kInnerProduct ? kLeastUncodedByProduct : kLeastUncoded;
  usual_uncoded_ =
      usual * (outside + (spreads.squaredNorm() - coded_square)) + least * coded_square;
  // Steps are kept relative to the largest, so that a query's terms stay in range at any scale of
  // data.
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

void IvfCodec::quantize(const float* point, size_t list, Residual& residual) const {
  const size_t padded = round_up(centroids_.n_axes(), kPanelUnit);
  const ResidualSums sums = kernels().quantize_residual(
      {point, centroids_.values().row(list).data(), centroids_.n_axes(), inverse_spreads_.data(),
       per_step_.data(), half_counts_.data(), steps_.data(), n_coded_,
       residual.numbers.with_room(padded), residual.decoded.with_room(padded)});
  residual.whole_square = sums.whole_square;
  residual.coded_square = sums.coded_square;
  // This factor makes the estimate exact for a query in the direction of the residual itself. It is
  // RaBitQ's correction for the angle between a vector and its code.
  residual.factor = sums.along_decoded > 0 ? 2 * sums.coded_square / sums.along_decoded : 0;
}

float IvfCodec::uncoded_square(const float* row, const float* point,
                               const Residual& residual) const {
  const size_t width = centroids_.n_axes();
  const float outside = width < dim() ? dot(row, row, dim()) - dot(point, point, width) : 0;
  return std::max(0.0f, residual.whole_square - residual.coded_square) + std::max(0.0f, outside);
}

float IvfCodec::excess(float uncoded_square) const {
  return std::sqrt(std::max(0.0f, uncoded_square - usual_uncoded_));
}

void IvfCodec::encode(const Matrix& rows, uint8_t* codes, Job& job) const {
  const size_t width = centroids_.n_axes();
  job.for_blocks(rows.n_rows, costs::ivf_encode_row(dim(), width), [&](size_t begin, size_t end) {
    const size_t max_rows = std::min(kRowsAtOnce, end - begin);
    Eigen::VectorXf centred(max_rows * dim()), points(max_rows * point_stride());
    Residual residual;
    ShortPanels::Scratch scratch;
    Job one_thread(1);
    for (size_t first = begin; first < end; first += kRowsAtOnce) {
      const size_t n = std::min(kRowsAtOnce, end - first);
      uint32_t lists[kRowsAtOnce];
      project(rows.slice(first, first + n), true, centred.data(), points.data(), scratch);
      centroids_.nearest({n, width, points.data()}, lists, one_thread);
      for (size_t i = 0; i < n; ++i) {
        const float *point = &points[i * width], *row = &centred[i * dim()];
        quantize(point, lists[i], residual);
        const float uncoded = uncoded_square(row, point, residual);
        CodeHeader header{lists[i], 0, residual.factor, excess(uncoded)};
        if (metric_ != Metric::kInnerProduct) {
          const float along_centroid =
              dot(centroids_.values().row(lists[i]).data(), residual.decoded.data(), width);
          header.constant = residual.coded_square +
                            kOutsideShare * std::min(uncoded, usual_uncoded_) +
                            header.excess * header.excess + residual.factor * along_centroid;
        }
        uint8_t* out = codes + (first + i) * row_bytes();
        std::memcpy(out, &header, sizeof header);
        for (size_t byte = 0; byte < n_bits() / 8; ++byte) {
          unsigned value = 0;
          for (size_t j = 0; j < 8; ++j) {
            const Bit bit = bits_[8 * byte + j];
            value |= (residual.numbers.data()[bit.axis] >> bit.place % 32 & 1) << j;
          }
          out[sizeof header + byte] = uint8_t(value);
        }
      }
    }
  });
}

IvfCodec::Queries::Queries(const IvfCodec& codec, size_t max_rows, Scratch& scratch)
    : codec_(codec),
      scratch_(scratch),
      centred_(scratch.centred.with_room(max_rows * codec.dim())),
      points_(scratch.points.with_room(max_rows * codec.point_stride())),
      scores_(scratch.scores.with_room(max_rows * codec.centroids_.stride())) {}

void IvfCodec::Queries::load(const Matrix& rows) {
  check_values(rows);
  rows_ = rows;
  const bool by_product = codec_.metric_ == Metric::kInnerProduct;
  codec_.project(rows, !by_product, centred_, points_, scratch_.axes);
  codec_.centroids_.score({rows.n_rows, codec_.centroids_.n_axes(), points_}, by_product, scores_,
                          constants_, scratch_.centroids);
}

auto IvfCodec::Queries::traits_by_product(size_t i) -> Traits {
  const size_t width = codec_.centroids_.n_axes();
  Eigen::Map<Eigen::RowVectorXf> values(scratch_.terms.with_room(width), width);
  values = Row(point(i), width).cwiseProduct(codec_.coded_);
  const float whole = dot(rows_.row(i), rows_.row(i), rows_.dim);
  const float uncoded = std::max(0.0f, whole - dot(values.data(), values.data(), width));
  return {.excess_bonus = 2 * std::sqrt(uncoded),
          .factor_bonus = kListOptimism * values.cwiseProduct(codec_.code_spreads_).norm(),
          .score_offset = -2 * dot(rows_.row(i), codec_.mean_.data(), rows_.dim)};
}

auto IvfCodec::Queries::traits_by_distance(size_t i, size_t nearest_list) -> Traits {
  Residual& residual = scratch_.residual;
  codec_.quantize(point(i), nearest_list, residual);
  const float uncoded = codec_.uncoded_square(&centred_[i * rows_.dim], point(i), residual);
  const float off_axes = uncoded - std::max(0.0f, residual.whole_square - residual.coded_square);
  return {.excess_bonus = 2 * codec_.excess(uncoded),
          .own_factor = residual.factor,
          .score_offset = constants_[i] + off_axes};
}

// A lookup table's entry is the sum of its set bits' terms, minus the smallest such sum. Terms are
// scaled so that the entries of kLookupGroup code bytes add up to no more than 255.
void IvfCodec::Queries::fill_lookup_tables(size_t i, const Traits& traits, uint8_t* lookup_tables,
                                           ListQuery& query) {
  constexpr size_t kGroupBits = 8 * kLookupGroup;
  const float* values = point(i);
  Eigen::Map<Eigen::VectorXf> terms(scratch_.terms.with_room(codec_.n_bits()), codec_.n_bits());
  for (size_t bit = 0; bit < codec_.n_bits(); ++bit) terms[bit] = values[codec_.bits_[bit].axis];
  terms.array() *= codec_.bit_weights_.array();
  float total = 0, max_group = 1e-30f;
  for (size_t first = 0; first < codec_.n_bits(); first += kGroupBits) {
    const float group = terms.segment<kGroupBits>(first).cwiseAbs().sum();
    total += group;
    max_group = std::max(max_group, group);
  }
  terms *= kMaxGroupSum / max_group;
  kernels().fill_lookup_tables(terms.data(), codec_.n_bits(), lookup_tables);
  query.lookup_tables = lookup_tables;
  query.step = -2 * max_group / kMaxGroupSum;
  query.start = total;
  query.excess_bonus = traits.excess_bonus;
  if (codec_.metric_ == Metric::kInnerProduct)
    query.start -= kRowOptimism * kRoundingError *
                   Row(values, codec_.centroids_.n_axes())
                       .cwiseProduct(codec_.steps_.head(codec_.centroids_.n_axes()))
                       .norm();
}

}  // namespace bitkin
