#include "bitkin/encode/kernel.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <stdexcept>

#include "bitkin/costs.h"
#include "bitkin/encode/encoder.h"
#include "bitkin/simd/kernels.h"

namespace bitkin {
namespace {

using enum KernelKind;
using Sums = Eigen::Map<Eigen::ArrayXf>;

template <KernelKind Kind>
constexpr bool kExponential = Kind == kRbf || Kind == kChiSquared;
template <KernelKind Kind>
constexpr bool kForHistograms = Kind == kChiSquared || Kind == kIntersection;

// Returns what one coordinate adds to the sum.
template <KernelKind Kind, class T>
T term(T x, T a) {
  if constexpr (Kind == kRbf) return (x - a) * (x - a);
  if constexpr (Kind == kPolynomial) return x * a;
  if constexpr (Kind == kChiSquared)
    return (x - a) * (x - a) / (x + a + std::numeric_limits<T>::min());
  if constexpr (Kind == kIntersection) return std::min(x, a);
}

// Returns term(x, a) - term(x, 0) - term(0, a), which is zero unless both are nonzero. So a sum is
// the two rows' sums against the origin, plus this over the coordinates that they share.
template <KernelKind Kind>
float overlap(float x, float a) {
  if constexpr (Kind == kRbf) return -2 * x * a;
  if constexpr (Kind == kChiSquared)
    return -4 * x * a / (x + a + std::numeric_limits<float>::min());
  return term<Kind>(x, a);
}

// Eight partial sums let the compiler use vectors without reordering anything.
template <class Term>
double sum_over(size_t n, Term term_at) {
  double sums[8] = {};
  size_t d = 0;
  for (; d + 8 <= n; d += 8)
    for (size_t lane = 0; lane < 8; ++lane) sums[lane] += term_at(d + lane);
  for (; d < n; ++d) sums[0] += term_at(d);
  return std::accumulate(sums, sums + 8, 0.0);
}

template <KernelKind Kind>
double sum_against_origin(const Matrix& rows, size_t i) {
  const float* x = rows.row(i);
  return sum_over(rows.length(i), [x](size_t d) { return term<Kind, double>(x[d], 0); });
}

template <KernelKind Kind>
double pair_sum(const Matrix& left, size_t i, const Matrix& right, size_t j) {
  if (!left.sparse()) {
    const float *x = left.row(i), *a = right.row(j);
    return sum_over(left.dim, [x, a](size_t d) { return term<Kind, double>(x[d], a[d]); });
  }
  double sum = 0;
  size_t p = left.start(i), q = right.start(j);
  for (const size_t p_end = left.start(i + 1), q_end = right.start(j + 1);
       p < p_end || q < q_end;) {
    const int32_t p_column = p < p_end ? left.columns[p] : INT32_MAX;
    const int32_t q_column = q < q_end ? right.columns[q] : INT32_MAX;
    const double x = p_column <= q_column ? left.values[p++] : 0;
    const double a = q_column <= p_column ? right.values[q++] : 0;
    sum += term<Kind>(x, a);
  }
  return sum;
}

template <KernelKind Kind>
void check_signs(const Matrix& rows) {
  if constexpr (kForHistograms<Kind>)
    if (std::any_of(rows.row(0), rows.row(rows.n_rows), [](float x) { return x < 0; }))
      throw NegativeValue();
}

template <class Callback>
void for_nonzeros(const Matrix& rows, size_t i, Callback callback) {
  const size_t first = rows.start(i), last = rows.start(i + 1);
  for (size_t at = first; at < last; ++at)
    if (rows.values[at] != 0)
      callback(rows.sparse() ? size_t(rows.columns[at]) : at - first, rows.values[at]);
}

// Turns sums into kernel values; a subclass says how the anchors are laid out and summed.
template <KernelKind Kind>
class KernelLayer : public Layer {
 public:
  KernelLayer(const KernelFunction& function, const Matrix& anchors)
      : function_(function),
        dim_(anchors.dim),
        n_anchors_(anchors.n_rows),
        from_origin_(Eigen::ArrayXf::Zero(round_up(n_anchors_, kPanelUnit))) {
    check_signs<Kind>(anchors);
    for (size_t j = 0; j < n_anchors_; ++j) from_origin_[j] = sum_against_origin<Kind>(anchors, j);
  }

  size_t n_inputs() const final { return dim_; }
  size_t n_outputs() const final { return n_anchors_; }

  void apply(const Matrix& rows, float* out, Eigen::VectorXf& scratch) const final {
    check_signs<Kind>(rows);
    write_sums(rows, out);
    const float gamma = float(function_.gamma);
    for (size_t i = 0; i < rows.n_rows; ++i) {
      Sums sums = row_sums(out, i);
      if constexpr (kExponential<Kind>) {
        kernels().decays(sums.data(), sums.size(), gamma);
      } else if constexpr (Kind == kIntersection) {
        sums = (sums * gamma).min(kMaxMagnitude);
      } else if (function_.degree > 1 || gamma != 1 || function_.coef0 != 0) {
        resize(scratch, sums.size());
        scratch = sums * gamma + float(function_.coef0);
        sums.setOnes();
        for (unsigned power = 0; power < function_.degree; ++power)
          sums = (sums * scratch.array()).min(kMaxMagnitude).max(-kMaxMagnitude);
      }
    }
  }

 protected:
  virtual void write_sums(const Matrix& rows, float* out) const = 0;

  Sums row_sums(float* out, size_t i) const {
    return {out + i * from_origin_.size(), from_origin_.size()};
  }

  // Returns the sums that row i would have if it shared no nonzero coordinate with any anchor.
  auto sums_apart(const Matrix& rows, size_t i) const {
    return from_origin_ + float(sum_against_origin<Kind>(rows, i));
  }

 private:
  KernelFunction function_;
  size_t dim_, n_anchors_;
  Eigen::ArrayXf from_origin_;
};

RowMajorMatrix transposed(const Matrix& dense) {
  return Eigen::Map<const RowMajorMatrix>(dense.values, dense.n_rows, dense.dim).transpose();
}

// Dense anchors, for the kernels that come down to a matrix product.
template <KernelKind Kind>
class PanelAnchors final : public KernelLayer<Kind> {
 public:
  PanelAnchors(const KernelFunction& function, const Matrix& anchors)
      : KernelLayer<Kind>(function, anchors), panels_(transposed(anchors)) {}

 private:
  void write_sums(const Matrix& rows, float* out) const override {
    if (Kind == kRbf && !rows.sparse()) return panels_.squared_distances(rows, out);
    panels_.dots(rows, out);
    if constexpr (Kind == kRbf)
      for (size_t i = 0; i < rows.n_rows; ++i)
        this->row_sums(out, i) = this->sums_apart(rows, i) - 2 * this->row_sums(out, i);
  }

  Panels panels_;
};

// Dense anchors, transposed so that each coordinate's values are adjacent.
template <KernelKind Kind>
class ColumnAnchors final : public KernelLayer<Kind> {
 public:
  ColumnAnchors(const KernelFunction& function, const Matrix& anchors)
      : KernelLayer<Kind>(function, anchors), coordinates_(transposed(anchors)) {}
  double cost() const override { return costs::kHistogramTermMultiplyAdds * this->n_outputs(); }

 private:
  void write_sums(const Matrix& rows, float* out) const override {
    const size_t n_anchors = this->n_outputs();
    for (size_t i = 0; i < rows.n_rows; ++i) {
      float* sums = (this->row_sums(out, i) = this->sums_apart(rows, i)).data();
      for_nonzeros(rows, i, [&](size_t d, float x) {
        const float* a = coordinates_.row(d).data();
        for (size_t j = 0; j < n_anchors; ++j) sums[j] += overlap<Kind>(x, a[j]);
      });
    }
  }

  RowMajorMatrix coordinates_;
};

// Sparse anchors, stored by column: each coordinate has the anchors in which it is nonzero.
template <KernelKind Kind>
class SparseAnchors final : public KernelLayer<Kind> {
 public:
  SparseAnchors(const KernelFunction& function, const Matrix& anchors)
      : KernelLayer<Kind>(function, anchors), starts_(anchors.dim + 2) {
    for (size_t j = 0; j < anchors.n_rows; ++j)
      for_nonzeros(anchors, j, [&](size_t d, float) { ++starts_[d + 2]; });
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    entries_.resize(starts_.back());
    for (size_t j = 0; j < anchors.n_rows; ++j)
      for_nonzeros(anchors, j,
                   [&](size_t d, float a) { entries_[starts_[d + 1]++] = {uint32_t(j), a}; });
  }

 private:
  struct Entry {
    uint32_t anchor;
    float value;
  };

  void write_sums(const Matrix& rows, float* out) const override {
    for (size_t i = 0; i < rows.n_rows; ++i) {
      float* sums = (this->row_sums(out, i) = this->sums_apart(rows, i)).data();
      for_nonzeros(rows, i, [&](size_t d, float x) {
        const Entry* end = entries_.data() + starts_[d + 1];
        for (const Entry* entry = entries_.data() + starts_[d]; entry < end; ++entry)
          sums[entry->anchor] += overlap<Kind>(x, entry->value);
      });
    }
  }

  std::vector<size_t> starts_;
  std::vector<Entry> entries_;
};

template <KernelKind Kind>
std::shared_ptr<Layer> make_layer(const KernelFunction& function, const Matrix& anchors) {
  if (anchors.sparse()) return std::make_shared<SparseAnchors<Kind>>(function, anchors);
  using Dense = std::conditional_t<kForHistograms<Kind>, ColumnAnchors<Kind>, PanelAnchors<Kind>>;
  return std::make_shared<Dense>(function, anchors);
}

template <KernelKind Kind>
void write_distances(const KernelFunction& function, const Matrix& queries, const Matrix& rows,
                     float* out, Job& job) {
  check_signs<Kind>(queries);
  check_signs<Kind>(rows);
  // This is the kernel's value minus a constant, which cancels in the distance. expm1 keeps the
  // precision of close pairs.
  const auto value = [&](const Matrix& left, size_t i, const Matrix& right, size_t j) {
    const double scaled = function.gamma * pair_sum<Kind>(left, i, right, j);
    if constexpr (kExponential<Kind>) return std::expm1(-scaled);
    return Kind == kPolynomial ? std::pow(scaled + function.coef0, function.degree) : scaled;
  };
  const auto own_value = [&](const Matrix& matrix, size_t i) {
    return kExponential<Kind> ? 0 : value(matrix, i, matrix, i);
  };
  std::vector<double> of_queries(queries.n_rows);
  for (size_t i = 0; i < queries.n_rows; ++i) of_queries[i] = own_value(queries, i);
  const double nanoseconds = costs::kernel_distances(queries.n_rows, queries.n_values());
  job.for_blocks(rows.n_rows, nanoseconds, [&](size_t begin, size_t end) {
    for (size_t j = begin; j < end; ++j) {
      const double of_row = own_value(rows, j);
      for (size_t i = 0; i < queries.n_rows; ++i) {
        const double squared = of_queries[i] + of_row - 2 * value(queries, i, rows, j);
        out[i * rows.n_rows + j] = float(std::sqrt(std::max(0.0, squared)));
      }
    }
  });
}

template <class Run>
auto with_kind(KernelKind kind, Run run) {
  if (kind == kRbf) return run.template operator()<kRbf>();
  if (kind == kPolynomial) return run.template operator()<kPolynomial>();
  if (kind == kChiSquared) return run.template operator()<kChiSquared>();
  return run.template operator()<kIntersection>();
}

}  // namespace

std::shared_ptr<Layer> kernel_layer(const KernelFunction& function, const Matrix& anchors) {
  if (anchors.n_rows == 0 || anchors.dim == 0)
    throw std::invalid_argument("a kernel layer needs an anchor");
  check_values(anchors);
  return with_kind(function.kind,
                   [&]<KernelKind Kind>() { return make_layer<Kind>(function, anchors); });
}

void kernel_distances(const KernelFunction& function, const Matrix& queries, const Matrix& rows,
                      float* out, Job& job) {
  if (queries.dim != rows.dim || queries.sparse() != rows.sparse())
    throw std::invalid_argument("queries and rows differ in width or in layout");
  check_values(queries);
  check_values(rows);
  with_kind(function.kind,
            [&]<KernelKind Kind>() { write_distances<Kind>(function, queries, rows, out, job); });
}

}  // namespace bitkin
