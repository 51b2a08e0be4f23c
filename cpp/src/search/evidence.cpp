#include "bitkin/search/evidence.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace bitkin {
namespace {

using Four = float __attribute__((vector_size(16)));
using WholeFour = int32_t __attribute__((vector_size(16)));

constexpr double kTiny = 1e-150;  // keeps ties from dividing zero by zero

// Exact at powers of two and linear between them, which is all that a learned predictor needs.
float rough_log2(double value) {
  const auto bounded = float(value > 1e-9 ? std::min(value, 1e9) : 1e-9);
  return float(std::bit_cast<int32_t>(bounded)) * 0x1p-23f - 127;
}

float log_ratio(double part, double whole) { return rough_log2(part / (whole + kTiny) + 0.01); }

// part / whole while that is small, and never beyond 1 either way.
float soft_ratio(double part, double whole) {
  const double ratio = part / (std::abs(part) + whole + kTiny);
  return std::abs(ratio) <= 1 ? float(ratio) : 0;
}

// Totals over the first hits. A residual is a hit's distance less its unit's score.
struct Sums {
  // The hits from beyond 3/4, 1/2, 1/4 and 1/8 of the examined units.
  WholeFour n_late = {};
  double n = 0, score = 0, distance = 0, distance_square = 0, residual = 0, residual_square = 0,
         step_square = 0;
};

double deviation(double sum, double square, double n) {
  return std::sqrt(std::max(0.0, square / n - (sum / n) * (sum / n)));
}

}  // namespace

void describe(const Evidence& evidence, size_t k, float distance_unit, float* features) {
  const float *distances = evidence.hits.values(), *scores = evidence.scores.data();
  const size_t n = evidence.n_examined, n_hits = evidence.hits.size(), middle = (k + n_hits) / 2;
  const double kth = distances[k - 1], first_score = scores[0], last_score = scores[n - 1];
  const WholeFour late_ranks = {int32_t(n - (n + 3) / 4), int32_t(n / 2), int32_t((n + 3) / 4),
                                int32_t((n + 7) / 8)};

  Sums sums, of_prefix[3];
  size_t i = 0, first_late = n_hits - 1;
  const size_t prefixes[3] = {k, middle, n_hits};
  for (size_t prefix = 0; prefix < 3; ++prefix) {
    for (; i < prefixes[prefix]; ++i) {
      const uint32_t rank = evidence.hits.tags()[i] >> evidence.tag_shift;
      const double distance = distances[i] - kth, score = scores[rank] - first_score;
      const double step = distances[i] - double(distances[i - (i > 0)]);
      sums.n_late -= int32_t(rank) >= late_ranks;
      first_late = std::min(first_late, rank >= n / 2 ? i : n_hits);
      sums.score += score;
      sums.distance += distance;
      sums.distance_square += distance * distance;
      sums.residual += distance - score;
      sums.residual_square += (distance - score) * (distance - score);
      sums.step_square += step * step;
    }
    sums.n = double(i);
    of_prefix[prefix] = sums;
  }
  const Sums& top = of_prefix[0];
  const auto add = [&](float value) { *features++ = value; };

  add(rough_log2(double(k)));
  add(rough_log2(double(n)));
  add(rough_log2(double(n) / double(evidence.n_units)));
  add(rough_log2(sums.n / double(k)));

  // Where the hits came from.
  for (const Sums& some : of_prefix) {
    const Four shares = (__builtin_convertvector(some.n_late, Four) + 0.25f) / float(some.n);
    for (size_t level = 0; level < 4; ++level) add(rough_log2(shares[level]));
  }

  // The scores alone.
  const double score_range = std::abs(last_score - first_score);
  const size_t ahead = std::min(evidence.scores.size() - 1, n + n / 2);
  add(soft_ratio(top.score / top.n, score_range));
  add(soft_ratio(sums.score / sums.n, score_range));
  add(log_ratio(scores[ahead] - last_score, score_range));
  add(log_ratio(last_score - scores[n / 2], score_range));

  // The distances alone.
  const double range = distances[n_hits - 1] - double(distances[0]);
  const double spread = deviation(sums.distance, sums.distance_square, sums.n);
  add(log_ratio(kth - distances[0], range));
  add(log_ratio(distances[std::min(n_hits - 1, k + k / 4 + 1)] - kth, range));
  add(soft_ratio(distances[first_late] - kth, range / 2));
  add(soft_ratio(sums.distance / sums.n, 2 * spread));
  add(rough_log2(sums.n * sums.step_square / (range * range + kTiny) + 1));  // high for copies
  const bool has_zero = !std::isnan(evidence.offset);
  add(has_zero ? log_ratio(range, std::abs(kth + evidence.offset) + range) : 0);

  // Scores against distances, which means something only where they have one unit.
  const double error = deviation(sums.residual, sums.residual_square, sums.n);
  add(4 * soft_ratio(score_range - range, score_range + range));
  add(log_ratio(error, score_range + range));
  add(4 * soft_ratio(last_score - first_score + sums.residual / sums.n, 4 * error));
  add(4 * soft_ratio(top.residual / top.n - sums.residual / sums.n, 4 * error));
  add(4 * soft_ratio(last_score - kth, 2 * (score_range + range)));

  add(has_zero && distance_unit > 0 ? log_ratio(kth + evidence.offset, distance_unit) : 0);
}

}  // namespace bitkin
