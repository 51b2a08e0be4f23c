#pragma once

#include <cstdint>
#include <span>

#include "bitkin/parallel/reused.h"

namespace bitkin {

constexpr size_t kSketchBytes = 128;

// Rows that are sets of 64-bit members, each with its sketch (see sets/sketch.h). A row's members
// are distinct, and in no order.
struct Sets {
  const int64_t* starts = nullptr;
  const uint8_t* sketches = nullptr;
  // The members lie end to end in memory, or else in an open file.
  const uint64_t* members = nullptr;
  int file = -1;

  size_t size(size_t row) const { return size_t(starts[row + 1] - starts[row]); }
  const uint8_t* sketch(size_t row) const { return sketches + row * kSketchBytes; }
  // The result may lie in `scratch`.
  std::span<const uint64_t> read(size_t row, Buffer<uint64_t>& scratch) const;
};

}  // namespace bitkin
