#pragma once

#include "bitkin/matrix.h"
#include "bitkin/simd/kernels.h"

namespace bitkin {

// The rows that rescoring reads, dense or CSR. Under cosine, `scales` and `offsets` also bring each
// row to unit length, and a zero row has a scale of zero.
struct Vectors {
  const void* raw = nullptr;
  Scalar scalar = Scalar::kFloat32;
  size_t dim = 0;
  const float* scales = nullptr;
  const float* offsets = nullptr;
  const int64_t* starts = nullptr;
  const int32_t* columns = nullptr;
  const RowKernels* by_scalar = kernels().rows;

  bool sparse() const { return starts != nullptr; }
  size_t start(size_t row) const { return sparse() ? size_t(starts[row]) : row * dim; }
  size_t length(size_t row) const { return sparse() ? start(row + 1) - start(row) : dim; }
  size_t value_bytes() const { return size_t{4} >> size_t(scalar); }
  const RowKernels& row_kernels() const { return by_scalar[size_t(scalar)]; }

  const char* address(size_t row) const {
    return static_cast<const char*>(raw) + start(row) * value_bytes();
  }
  StoredRow row(size_t i) const {
    return {address(i), scales ? scales[i] : 1.0f, offsets ? offsets[i] : 0.0f};
  }
  RowAddress row_address(size_t i) const {
    static constexpr float kOne = 1, kZero = 0;
    return {address(i), scales ? scales + i : &kOne, offsets ? offsets + i : &kZero};
  }
  void decode(size_t i, float* out) const { row_kernels().decode(row(i), length(i), out); }

  // GCC drops calls to a function that only prefetches, unless it is inlined first.
  __attribute__((always_inline)) void prefetch(size_t i) const {
    const char* first = address(i);
    for (size_t at = 0, end = length(i) * value_bytes(); at < end && at < 4096; at += 64)
      __builtin_prefetch(first + at, 0, 2);
    if (scales) __builtin_prefetch(scales + i);
    if (offsets) __builtin_prefetch(offsets + i);
  }
};

}  // namespace bitkin
