#include "bitkin/routing/cell_coder.h"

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
constexpr float kLargestGroupSum = 255 - kCellTableGroup;  // each entry may round up by a half
constexpr size_t kRowsAtOnce = 48;

using Row = Eigen::Map<const Eigen::RowVectorXf>;

float dot(const float* a, const float* b, size_t n) {
  return kernels().rows[0].dot.one({a, 1, 0}, n, b);
}

}  // namespace

CellCoder::CellCoder(Metric metric, const Eigen::Ref<const RowMajorMatrix>& axes,
                     const Eigen::RowVectorXf& mean, Centres centres,
                     const Eigen::RowVectorXf& spreads, float outside, std::vector<Bit> bits)
    : metric_(metric),
      axes_(axes),
      mean_(mean),
      centres_(std::move(centres)),
      outside_(outside),
      offset_square_(spreads.squaredNorm()),
      bits_(std::move(bits)),
      bit_weights_(bits_.size()) {
  std::vector<uint32_t> depths(spreads.size());
  for (const Bit& bit : bits_)
    if (bit.place != kUnused) depths[bit.axis] = std::max(depths[bit.axis], bit.place + 1);
  inverse_spreads_ = steps_ = half_counts_ = per_step_ = Eigen::RowVectorXf::Zero(spreads.size());
  for (size_t axis = 0; axis < depths.size(); ++axis) {
    if (depths[axis] == 0) continue;
    inverse_spreads_[axis] = 1 / spreads[axis];
    steps_[axis] = kSteps[depths[axis]] * spreads[axis];
    per_step_[axis] = 1 / kSteps[depths[axis]];
    half_counts_[axis] = float(1 << depths[axis]) / 2;
  }
  coded_ = per_step_.cwiseSign();
  n_coded_ = std::max(1.0f, coded_.sum());
  // Relative to the largest, so that terms stay in range at any scale of data.
  steps_ /= std::max(steps_.maxCoeff(), 1e-30f);
  for (size_t i = 0; i < bits_.size(); ++i)
    bit_weights_[i] =
        bits_[i].place == kUnused ? 0 : steps_[bits_[i].axis] * float(1 << bits_[i].place) / 2;
}

void CellCoder::project(const Matrix& rows, bool subtract_mean, float* centred,
                        float* points) const {
  const size_t n = rows.n_rows, width = axes_.columns();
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
  axes_.dots({n, dim(), source}, points);
  for (size_t i = 1; i < n && width != axes_.stride(); ++i)
    std::memmove(points + i * width, points + i * axes_.stride(), width * sizeof(float));
}

void CellCoder::quantize(const float* point, size_t cell, Offset& offset) const {
  const size_t width = axes_.columns();
  auto& [values, decoded, numbers, whole_square, coded_square, factor] = offset;
  values = Row(point, width) - centres_.values().row(cell);
  whole_square = dot(values.data(), values.data(), width);
  values = values.cwiseProduct(coded_);
  coded_square = dot(values.data(), values.data(), width);

  // Steps scale with each offset's own size.
  decoded = values.cwiseProduct(inverse_spreads_);
  const float size = std::sqrt(dot(decoded.data(), decoded.data(), width) / n_coded_);
  const auto halves = half_counts_.array();
  const auto levels =
      decoded.array() * per_step_.array() * (1 / std::clamp(size, 1e-30f, 1e30f)) + halves;
  decoded = levels.min(2 * halves - 1).max(0.0f);
  for (size_t axis = 0; axis < width; ++axis) numbers[axis] = int(decoded[axis]);
  for (size_t axis = 0; axis < width; ++axis) decoded[axis] = float(numbers[axis]);
  decoded = (decoded.array() + 0.5f - halves) * steps_.array();

  // This factor makes the estimate exact along the offset itself, where neighbours lie.
  const float along = dot(values.data(), decoded.data(), width);
  factor = along > 0 ? 2 * coded_square / along : 0;
}

void CellCoder::encode(const Matrix& rows, uint8_t* codes, Job& job) const {
  const size_t width = axes_.columns();
  job.for_blocks(rows.n_rows, 1000 + 0.02 * double(dim() * width), [&](size_t begin, size_t end) {
    const size_t most = std::min(kRowsAtOnce, end - begin);
    Eigen::VectorXf centred(most * dim()), points(most * axes_.stride());
    Offset offset(width);
    Job alone(1);
    for (size_t first = begin; first < end; first += kRowsAtOnce) {
      const size_t n = std::min(kRowsAtOnce, end - first);
      uint32_t cells[kRowsAtOnce];
      project(rows.slice(first, first + n), true, centred.data(), points.data());
      centres_.nearest({n, width, points.data()}, cells, alone);
      for (size_t i = 0; i < n; ++i) {
        const float *point = &points[i * width], *row = &centred[i * dim()];
        quantize(point, cells[i], offset);
        CellHeader header{cells[i], 0, offset.factor};
        if (metric_ != Metric::kInnerProduct) {
          float uncoded = offset.whole_square - offset.coded_square;
          if (width < dim())
            uncoded += std::max(0.0f, dot(row, row, dim()) - dot(point, point, width));
          const float along_centre =
              dot(centres_.values().row(cells[i]).data(), offset.decoded.data(), width);
          header.constant =
              offset.coded_square + kOutsideShare * uncoded + offset.factor * along_centre;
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

CellCoder::Queries::Queries(const CellCoder& coder, size_t most)
    : coder_(coder),
      centred_(most * coder.dim()),
      points_(most * coder.axes_.stride()),
      scores_(most * coder.centres_.stride()),
      terms_(coder.n_bits()),
      offset_(coder.axes_.columns()) {}

float CellCoder::Queries::own_factor(size_t i, size_t cell) {
  coder_.quantize(&points_[i * coder_.axes_.columns()], cell, offset_);
  return offset_.factor;
}

void CellCoder::Queries::load(const Matrix& rows) {
  check_values(rows);
  const bool by_product = coder_.metric_ == Metric::kInnerProduct;
  coder_.project(rows, !by_product, centred_.data(), points_.data());
  coder_.centres_.score({rows.n_rows, coder_.axes_.columns(), points_.data()}, by_product,
                        scores_.data(), constants_, scratch_);
}

float CellCoder::Queries::scale(size_t i, float best) const {
  const size_t width = coder_.axes_.columns();
  const float* point = &points_[i * width];
  if (coder_.metric_ == Metric::kInnerProduct)
    return std::sqrt(dot(point, point, width)) * std::sqrt(coder_.offset_square_) + 1e-30f;
  return std::max(0.0f, best + constants_[i]) + coder_.outside_ + 0.1f * coder_.offset_square_ +
         1e-30f;
}

// A table entry is the sum of its set bits' terms, less the least such sum, in whole steps.
void CellCoder::Queries::fill(size_t i, uint8_t* tables, CellQuery& query) {
  constexpr size_t kGroupBits = 8 * kCellTableGroup;
  const float* point = &points_[i * coder_.axes_.columns()];
  for (size_t bit = 0; bit < coder_.n_bits(); ++bit) terms_[bit] = point[coder_.bits_[bit].axis];
  terms_.array() *= coder_.bit_weights_.array();
  float total = 0, heaviest = 1e-30f;
  for (size_t first = 0; first < coder_.n_bits(); first += kGroupBits) {
    const float group = terms_.segment<kGroupBits>(first).cwiseAbs().sum();
    total += group;
    heaviest = std::max(heaviest, group);
  }
  terms_ *= kLargestGroupSum / heaviest;
  kernels().fill_tables(terms_.data(), coder_.n_bits(), tables);
  query.tables = tables;
  query.step = -2 * heaviest / kLargestGroupSum;
  query.start = total;
}

}  // namespace bitkin
