#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace bitkin {

// Tversky's distance between a query and a row, as sets of their ones. With c ones in common, and a
// and b ones in only the query and only the row, it is 1 - c / (c + alpha a + beta b), or 1 where
// that is 0 / 0. Weights of 1 give Tanimoto's distance, and those of 1/2 give Dice's.
struct Tversky {
  double alpha = 1, beta = 1;

  // For those two, division rounds monotonically, so the results compare as the fractions would.
  double distance(size_t differing, size_t query_ones, size_t row_ones) const {
    const double common = double(query_ones + row_ones - differing) / 2;
    const double apart = alpha * (double(query_ones) - common) + beta * (double(row_ones) - common);
    return common + apart > 0 ? apart / (common + apart) : 1;
  }

  // Returns the largest Hamming distance of a row within `radius` that has from `min_ones` to
  // `max_ones` ones. It is negative if there can be no such row.
  int64_t max_differing(double radius, size_t query_ones, size_t min_ones, size_t max_ones) const {
    const double q = double(query_ones), s = 1 - radius;
    if (s <= 0) return int64_t(query_ones + max_ones);
    const auto min_common = [&](size_t ones) {
      return s * (alpha * q + beta * double(ones)) / (radius + s * (alpha + beta));
    };
    // Both bounds are linear in the row's ones, so they are at their loosest at an end.
    if (min_common(min_ones) > q ||
        (min_common(min_ones) > double(min_ones) && min_common(max_ones) > double(max_ones)))
      return -1;
    return int64_t(std::floor(q + std::max(double(min_ones) - 2 * min_common(min_ones),
                                           double(max_ones) - 2 * min_common(max_ones))));
  }

  // The same for a row with any number of ones. The furthest holds the whole query, or has no
  // ones of its own.
  double max_differing(double radius, size_t query_ones) const {
    const double q = double(query_ones), s = 1 - radius;
    if (s <= 0 || beta == 0 || alpha == 0) return INFINITY;
    return std::max(radius * q / (s * beta), radius * q / (radius + s * alpha));
  }
};

}  // namespace bitkin
