#pragma once

// The exact scan of codes by quantization distance, and the layout that it reads.
//
// Codes are stored as byte blocks: block b holds byte 0 of rows 64b to 64b + 63, then their byte 1,
// and so on. As in PQ fast scan, each nibble of a code indexes a 16-entry lookup table that is held
// in a register.

#include <vector>

#include "bitkin/search/pipeline.h"

namespace bitkin {

// A query's quantization distance to a code: the sum of |projection| over the bits that differ
// from the projection's sign.
class QuantizationDistance {
 public:
  QuantizationDistance(const float* projection, size_t n_bits);

  // Returns, for each code byte, the 16 costs of its low nibble and the 16 of its high one.
  const std::vector<float>& costs() const { return costs_; }

  // Returns the distance to a code inside a byte block of `width` rows.
  float operator()(const uint8_t* code, size_t width = kBlockRows) const {
    float low = 0, high = 0;
    for (const float* table = costs_.data(); table != costs_.data() + costs_.size(); table += 32) {
      low += table[*code & 15];
      high += table[16 + (*code >> 4)];
      code += width;
    }
    return low + high;
  }

 private:
  std::vector<float> costs_;
};

// A query's lookup tables, in 8 bits. The entries are rounded down, so the kernel's sum is a lower
// bound and misses no row within the collector's bound. They are scaled to that bound, and scaled
// again as it falls.
class QuantizedQuery {
 public:
  QuantizedQuery(const float* projection, size_t n_bits);

  BlockQuery within(float bound);
  float exact(const uint8_t* code, size_t width = kBlockRows) const { return exact_(code, width); }

 private:
  QuantizationDistance exact_;
  std::vector<uint8_t> lookup_tables_;
  float sum_at_bound_, scale_ = 0, scaled_to_ = kInfinity;
};

// The exact scan of byte blocks by quantization distance.
class BlockFinder final : public Finder {
 public:
  BlockFinder(const Snapshot& snapshot, const float* projections)
      : snapshot_(snapshot), projections_(projections) {}

  double nanoseconds() const override;
  size_t block() const override { return 64; }
  void find(Task& task) const override;

 private:
  const Snapshot& snapshot_;
  const float* projections_;
};

}  // namespace bitkin
