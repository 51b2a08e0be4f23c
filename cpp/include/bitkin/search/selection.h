#pragma once

// Selecting and sorting the smallest of a few hundred floats, each with a tag. The order is always
// (value, tag). bench/micro/selection.cpp compares this with std::nth_element.

#include <vector>

#include "bitkin/simd/kernels.h"

namespace bitkin {

constexpr size_t kReadPast = 16;  // arrays need this much room beyond their end, for whole vectors

// Moves the smallest `wanted` or a few more to the front, sorted, and returns how many those are.
size_t sort_smallest(float* values, uint32_t* tags, size_t n, size_t wanted);

// Returns a limit that has `min_kept` or more of the values at or below it, and no more than
// `max_kept` unless they tie.
float limit_keeping(const float* values, size_t n, size_t min_kept, size_t max_kept);

// Returns a limit with at least `wanted` of the lists' scores at or below it, and not many more.
// The scores are padded with infinity to a whole kCentroidGroup.
float limit_with_at_least(const float* scores, size_t n_lists, size_t wanted);

// Cuts a query's hits to the best `min_kept` to `max_kept` of them, in no order.
void keep_best(ListQuery& query, size_t min_kept, size_t max_kept);

inline void keep_about_wanted(ListQuery& query) {
  keep_best(query, query.wanted, query.wanted + query.wanted / 4);
}

// If the query has that many hits, this also leaves the last of them as its limit.
void keep_exactly_wanted(ListQuery& query);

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

  // Leaves only the smallest `wanted`, sorted.
  void keep_smallest(size_t wanted) {
    size_ = std::min(wanted, sort_smallest(values(), tags(), size_, wanted));
  }

 private:
  void grow(size_t size);

  std::vector<float> values_;
  std::vector<uint32_t> tags_;
  size_t size_ = 0;
};

}  // namespace bitkin
