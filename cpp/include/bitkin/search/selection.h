#pragma once

// Selecting and sorting the least of a few hundred floats, each with a tag. The order is always
// (value, tag).

#include <vector>

#include "bitkin/simd/kernels.h"

namespace bitkin {

constexpr size_t kReadPast = 16;  // arrays need this much room beyond their end, for whole vectors

// Moves the least `wanted` or a few more to the front, sorted, and returns how many those are.
size_t sort_least(float* values, uint32_t* tags, size_t n, size_t wanted);

// A limit with `least` or more of the values at or below it, and at most `most` unless they tie.
float limit_keeping(const float* values, size_t n, size_t least, size_t most);

// Cuts a query's hits to the best `least` or more, and to at most `most`, in no order.
void keep_best(ListQuery& query, size_t least, size_t most);

class TaggedValues {
 public:
  size_t size() const { return size_; }
  const float* values() const { return values_.data(); }
  const uint32_t* tags() const { return tags_.data(); }
  float* values() { return values_.data(); }
  uint32_t* tags() { return tags_.data(); }

  void resize(size_t size) {
    if (values_.size() < size + kReadPast) grow(size);
    size_ = size;
  }
  void push(float value, uint32_t tag) {
    resize(size_ + 1);
    values_[size_ - 1] = value;
    tags_[size_ - 1] = tag;
  }

  // Leaves only the least `wanted`, sorted.
  void keep_least(size_t wanted) {
    size_ = std::min(wanted, sort_least(values(), tags(), size_, wanted));
  }

 private:
  void grow(size_t size);

  std::vector<float> values_;
  std::vector<uint32_t> tags_;
  size_t size_ = 0;
};

}  // namespace bitkin
