#pragma once

// Short codes, which rule out most rows of p-stable buckets before they are rescored.
//
// A code has four bits a feature: floor(value / step + dither), modulo 16. Two codes' difference,
// taken the short way round, is the rows' difference in steps with a rounding error, or else less.
// So the codes estimate a lower bound on the l_p distance for any p and any range of values. A step
// that suits the rows badly rules out fewer of them, but does not rule out a near one.

#include <vector>

#include "bitkin/parallel/job.h"
#include "bitkin/simd/kernels.h"

namespace bitkin {

class ShortCodes {
 public:
  // Feature j gets repeats[j] nibbles, each of its value over repeats[j]^(1/p). That keeps every
  // distance, and brings a feature with far wider gaps than the others into the range of a nibble.
  ShortCodes(std::span<const uint32_t> repeats, double step, double p);

  size_t dim() const { return dim_; }
  // A code is whole cache lines. Byte i holds nibble i low, and nibble bytes() + i high.
  size_t bytes() const { return round_up(ceil_div(nibbles_.size(), 2), kNibbleUnit); }

  void encode(const float* values, uint8_t* code) const;

  // Writes an estimate for each of these rows of `codes`.
  void estimate(const uint8_t* query, const uint8_t* codes, std::span<const uint32_t> rows,
                float* estimates) const {
    kernels().nibble_distances(query, codes, bytes(), terms_, rows.data(), rows.size(), estimates);
  }

  // Returns the mean estimate of a row at this distance, plus so many standard deviations. Both
  // are as high as any row can make them.
  float limit(double distance, double deviations) const;

 private:
  struct Nibble {
    size_t feature;
    double per_step, dither;
  };

  size_t dim_;
  std::vector<Nibble> nibbles_;
  double per_step_, p_, scale_;
  uint8_t terms_[16];  // for each difference, its p-th power times scale_, rounded down
};

}  // namespace bitkin
