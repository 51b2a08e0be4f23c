#include "bitkin/hash_tables/short_codes.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace bitkin {

ShortCodes::ShortCodes(std::span<const uint32_t> repeats, double step, double p)
    : dim_(repeats.size()), per_step_(1 / step), p_(p), scale_(std::floor(128 / std::pow(8, p))) {
  // Multiples of the golden ratio spread evenly, so the errors of nibbles with like values cancel.
  // Saved codes depend on these dithers, so they must never change.
  for (size_t j = 0; j < dim_; ++j)
    for (size_t i = 0; i < repeats[j]; ++i)
      nibbles_.push_back({j, per_step_ / std::pow(repeats[j], 1 / p),
                          std::fmod(double(nibbles_.size() + 1) * std::numbers::phi, 1)});
  for (int difference = 0; difference < 16; ++difference)
    terms_[difference] =
        uint8_t(std::min(127.0, scale_ * std::pow(std::min(difference, 16 - difference), p)));
}

void ShortCodes::encode(const float* values, uint8_t* code) const {
  const auto nibble = [&](size_t j) {
    const double steps = values[nibbles_[j].feature] * nibbles_[j].per_step + nibbles_[j].dither;
    if (!(std::abs(steps) < 1e18)) return int64_t{0};  // a double this large is a multiple of 16
    const auto whole = int64_t(steps);
    return (whole - (double(whole) > steps)) & 15;
  };
  for (size_t j = 0, half = bytes(), n = nibbles_.size(); j < half; ++j)
    code[j] = uint8_t((j < n ? nibble(j) : 0) | (half + j < n ? nibble(half + j) : 0) << 4);
}

// A gap of m + f steps rounds to m + 1 with chance f, and otherwise to m. Its p-th power then has a
// bias of at most (p - 1) / 4, and a variance of at most a quarter of the squared slope between the
// two. For p above 1 that square is concave in the power, so equal gaps give the largest sum.
float ShortCodes::limit(double distance, double deviations) const {
  const double n = double(nibbles_.size()), sum = std::pow(distance * per_step_, p_);
  const double slope = p_ > 1 ? std::max(1.0, p_ * std::pow(sum / n, 1 - 1 / p_)) : 1;
  const double highest =
      sum + n * std::max(0.0, p_ - 1) / 4 + deviations * slope * std::sqrt(n / 4);
  return highest < 1e30 ? float(scale_ * highest) : 1e38f;
}

}  // namespace bitkin
