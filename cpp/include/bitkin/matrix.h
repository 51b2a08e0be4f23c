#pragma once

// Views of the float rows that callers pass in.

#include <cstddef>
#include <cstdint>

namespace bitkin {

// Beyond this, squared distances could overflow float32.
constexpr float kMaxMagnitude = 1e15f;

// Dense rows, or CSR rows when `starts` is set.
struct Matrix {
  size_t n_rows = 0, dim = 0;
  const float* values = nullptr;
  const int64_t* starts = nullptr;
  const int32_t* columns = nullptr;

  bool sparse() const { return starts != nullptr; }
  size_t start(size_t row) const { return sparse() ? size_t(starts[row]) : row * dim; }
  size_t length(size_t row) const { return start(row + 1) - start(row); }
  size_t n_values() const { return start(n_rows) - start(0); }
  const float* row(size_t i) const { return values + start(i); }

  Matrix slice(size_t begin, size_t end) const {
    if (sparse()) return {end - begin, dim, values, starts + begin, columns};
    return {end - begin, dim, row(begin)};
  }
};

// When Eigen's own resize runs out of memory, it leaves a freed pointer to be freed again.
template <class Dense>
void resize(Dense& values, size_t size) {
  if (size_t(values.size()) != size) values = Dense(size);
}

}  // namespace bitkin
