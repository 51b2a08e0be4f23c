#pragma once

// The built-in kernel functions, in the sense of kernel methods; SIMD kernels are in simd/. Each is
// a function of one sum over the coordinates of two rows.

#include <memory>
#include <stdexcept>

#include "bitkin/encode/layers.h"
#include "bitkin/parallel/job.h"

namespace bitkin {

enum class KernelKind {
  kRbf,           // exp(-gamma * sum (x - a)^2)
  kPolynomial,    // (gamma * sum x a + coef0)^degree
  kChiSquared,    // exp(-gamma * sum (x - a)^2 / (x + a)), for values that are not negative
  kIntersection,  // gamma * sum min(x, a), for values that are not negative
};

constexpr unsigned kMaxDegree = 32;

struct KernelFunction {
  KernelKind kind;
  double gamma;
  unsigned degree;
  double coef0;
};

struct NegativeValue : std::domain_error {
  NegativeValue()
      : std::domain_error("the chi2 and intersection kernels take no negative values") {}
};

// x -> k(x, anchor) for each anchor. Sparse anchors stay sparse.
std::shared_ptr<Layer> kernel_layer(const KernelFunction& function, const Matrix& anchors);

// out[i][j] = sqrt(k(q, q) + k(x, x) - 2 k(q, x)) for query i and row j, worked out in double
// precision because the terms nearly cancel. Both matrices are dense, or both are sparse.
void kernel_distances(const KernelFunction& function, const Matrix& queries, const Matrix& rows,
                      float* out, Job& job);

}  // namespace bitkin
