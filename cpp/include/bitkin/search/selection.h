#pragma once

// Selecting and sorting the least of a few hundred floats, each with a tag.

#include <vector>

#include "bitkin/simd/kernels.h"

namespace bitkin {

constexpr size_t kReadPast = 16;  // the selection kernels read and write whole vectors

// A limit with `least` or more of the values at or below it, and at most `most` unless they tie.
// It lies in [low, high]. Counting against a halved interval runs in SIMD, and beats any partition
// at these sizes.
float limit_keeping(const float* values, size_t n, size_t least, size_t most, float low,
                    float high);

// Values and their tags, in the order (value, tag) once sorted.
class TaggedValues {
 public:
  size_t size() const { return size_; }
  const float* values() const { return values_.data(); }
  const uint32_t* tags() const { return tags_.data(); }
  float* values() { return values_.data(); }
  uint32_t* tags() { return tags_.data(); }

  void resize(size_t size) {
    size_ = size;
    if (values_.size() < size + kReadPast) grow();
  }
  void push(float value, uint32_t tag) {
    resize(size_ + 1);
    values_[size_ - 1] = value;
    tags_[size_ - 1] = tag;
  }

  // Becomes the least `wanted` of these, sorted. They must be readable kReadPast beyond their end,
  // and may be its own.
  void assign_least(const float* values, const uint32_t* tags, size_t n, size_t wanted);
  void keep_least(size_t wanted) { assign_least(values(), tags(), size_, wanted); }

 private:
  void grow();
  void sort();
  bool sort_by_counting();

  std::vector<float> values_;
  std::vector<uint32_t> tags_;
  size_t size_ = 0;
};

// Cuts a query's hits to the best `least` or more, and to at most `most`. Ties are cut by tag.
void keep_best(CellQuery& query, size_t least, size_t most);

}  // namespace bitkin
