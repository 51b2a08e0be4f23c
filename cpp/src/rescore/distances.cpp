#include "bitkin/rescore/distances.h"

#include <cmath>
#include <new>

namespace bitkin {

float inverse_norm(const float* values, size_t n) {
  // Squares in float32 are much faster, and enough unless they underflow.
  const float quick = kernels().rows[0].dot.one({values, 1, 0}, n, values);
  // A unit row stays as it is, so that it gets the same code each time that it is seen.
  if (std::abs(quick - 1) < 6e-7f) return 1;
  if (quick > 1e-20f) return 1 / std::sqrt(quick);
  double sum = 0;
  for (size_t i = 0; i < n; ++i) sum += double(values[i]) * values[i];
  const double norm = std::sqrt(sum);
  return norm > 1e-37 ? float(1 / norm) : 0;
}

DenseQuery::DenseQuery(const Schema& schema, const float* values)
    : metric_(schema.metric), p_(schema.p), values_(values) {
  if (metric_ == Metric::kCosine) {
    const float scale = inverse_norm(values, schema.dim);
    zero_ = scale == 0;
    if (scale != 1) {
      moved_.resize(schema.dim);
      kernels().rows[0].decode({values, scale, 0}, schema.dim, moved_.data());
    }
  }
  if (!schema.centre) return;
  const Eigen::Map<const Eigen::VectorXf> own(this->values(), schema.dim),
      centre(schema.centre->data(), schema.dim);
  if (metric_ == Metric::kInnerProduct)
    centre_product_ = float(own.cast<double>().dot(centre.cast<double>()));
  else
    moved_ = own - centre;
}

const Reduction& DenseQuery::reduction(const Vectors& vectors) const {
  const RowKernels& kernel = vectors.row_kernels();
  return metric_ == Metric::kInnerProduct ? kernel.dot
         : metric_ == Metric::kLp         ? kernel.l1_distance
                                          : kernel.squared_distance;
}

inline float DenseQuery::from_sum(float sum, StoredRow row) const {
  switch (metric_) {
    case Metric::kInnerProduct:
      return 0 - (sum + centre_product_);
    case Metric::kLp:
      return sum;
    case Metric::kCosine:
      if (zero_ || (row.scale == 0 && row.offset == 0)) return 1;
      // For unit vectors this equals 1 - cos, without the cancellation that would blur near
      // duplicates.
      return std::min(2.0f, sum / 2);
    default:
      return std::sqrt(sum);
  }
}

float DenseQuery::fractional_distance(const Vectors& like, StoredRow row) const {
  gaps_.resize(like.dim);
  like.row_kernels().decode(row, like.dim, gaps_.data());
  gaps_ = (gaps_ - Eigen::Map<const Eigen::ArrayXf>(values(), like.dim)).abs();
  // Eigen's exp and log are several times faster than its pow. The sign keeps 0 at 0.
  gaps_ = (gaps_.max(1e-37f).log() * p_).exp() * gaps_.sign();
  return float(std::pow(double(gaps_.sum()), 1 / double(p_)));
}

float DenseQuery::distance(const Vectors& vectors, size_t row) const {
  if (fractional()) return fractional_distance(vectors, vectors.row(row));
  return from_sum(reduction(vectors).one(vectors.row(row), vectors.dim, values()),
                  vectors.row(row));
}

void DenseQuery::distances(const Vectors& vectors, std::span<const uint32_t> rows,
                           float* out) const {
  if (fractional()) {
    for (uint32_t row : rows) *out++ = fractional_distance(vectors, vectors.row(row));
    return;
  }
  reduction(vectors).each({vectors.raw, vectors.scales, vectors.offsets, rows.data(), rows.size()},
                          vectors.dim, values(), out);
  for (size_t i = 0; i < rows.size(); ++i) out[i] = from_sum(out[i], vectors.row(rows[i]));
}

void DenseQuery::distances(const Vectors& like, std::span<const RowAddress> rows, size_t lead,
                           float* out) const {
  if (fractional()) {
    for (const RowAddress& row : rows)
      *out++ = fractional_distance(like, {row.raw, *row.scale, *row.offset});
    return;
  }
  reduction(like).scattered(rows.data(), rows.size(), lead, like.dim, values(), out);
  for (size_t i = 0; i < rows.size(); ++i)
    out[i] = from_sum(out[i], {rows[i].raw, *rows[i].scale, *rows[i].offset});
}

// calloc leaves untouched pages unmapped, so a wide space costs only what the queries use.
template <int Lanes>
SparseQueries<Lanes>::SparseQueries(const Schema& schema, const Matrix& queries)
    : metric_(schema.metric),
      scattered_(static_cast<float*>(std::calloc(schema.dim * Lanes, sizeof(float))), std::free) {
  if (!scattered_) throw std::bad_alloc();
  for (size_t q = 0; q < queries.n_rows; ++q) {
    const float scale = query_scale(metric_, queries, q);
    for (size_t at = queries.start(q); at < queries.start(q + 1); ++at) {
      const float value = queries.values[at] * scale;
      scattered_[size_t(queries.columns[at]) * Lanes + q] = value;
      squares_[q] += double(value) * value;
    }
  }
}

// All three sums run in column order, so a row is at exactly 0 from itself.
template <int Lanes>
auto SparseQueries<Lanes>::distances(const Vectors& vectors, size_t row) -> Distances {
  const size_t length = vectors.length(row);
  if (decoded_.size() <= length) decoded_.resize(length + 1);
  vectors.decode(row, decoded_.data());
  const int32_t* columns = vectors.columns + vectors.start(row);
  Sums dots = Sums::Zero();
  double square = 0;
  for (size_t i = 0; i < length; ++i) {
    const double value = decoded_[i];
    const Eigen::Map<const Distances> lanes(&scattered_[size_t(columns[i]) * Lanes]);
    dots += value * lanes.template cast<double>();
    square += value * value;
  }
  return sparse_distances<Lanes>(metric_, dots, squares_, square);
}

template class SparseQueries<1>;
template class SparseQueries<kSparseLanes>;

}  // namespace bitkin
