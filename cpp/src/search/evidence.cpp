#include "bitkin/search/evidence.h"

#include <algorithm>
#include <cmath>

namespace bitkin {
namespace {

using Four = float __attribute__((vector_size(16)));
using WholeFour = int32_t __attribute__((vector_size(16)));

constexpr float kTiny = 1e-30f;  // keeps ties from dividing zero by zero

// This logarithm is exact at powers of two and linear between them, which is all that a learned
// predictor needs.
Four rough_log2(Four values) {
  values = values > 1e-9f ? values : 1e-9f;
  values = values < 1e9f ? values : 1e9f;
  return __builtin_convertvector(WholeFour(values), Four) * 0x1p-23f - 127;
}

Four log_ratio(Four parts, Four wholes) { return rough_log2(parts / (wholes + kTiny) + 0.01f); }

// Returns about parts / wholes while that is small, and always a value from -1 to 1.
Four soft_ratio(Four parts, Four wholes) {
  const Four ratios = parts / (Four(WholeFour(parts) & 0x7fffffff) + wholes + kTiny);
  return (ratios >= -1) & (ratios <= 1) ? ratios : 0;
}

float deviation(float mean, float mean_square) {
  return std::sqrt(std::max(0.0f, mean_square - mean * mean));
}

}  // namespace

void extract_features(const Evidence& evidence, size_t k, float distance_unit, float* features) {
  const float *distances = evidence.distances.data(), *scores = evidence.scores.data();
  const size_t n = evidence.n_examined, n_hits = evidence.distances.size();
  const float kth = distances[k - 1], first_score = scores[0], last_score = scores[n - 1];
  const float range = distances[n_hits - 1] - distances[0];
  const float score_range = std::abs(last_score - first_score), both_ranges = range + score_range;

  // The four lanes hold sums over the hits of the score, the distance, the error (distance minus
  // score), and the step from the hit before. Each is divided by its range first, so that no square
  // overflows.
  const Four scales = 1 / (Four{score_range, range, both_ranges, range} + kTiny);
  const Four of_score = Four{1, 0, -1, 0} * scales, of_distance = Four{0, 1, 1, 1} * scales;
  const Four of_previous = Four{0, 0, 0, 1} * scales;
  const WholeFour late_ranks = {int32_t(n - (n + 3) / 4), int32_t(n / 2), int32_t((n + 3) / 4),
                                int32_t((n + 7) / 8)};
  Four sums = {}, squares = {}, top_means = {}, late_shares[3];
  Four previous = (distances[0] - kth) * of_previous;
  WholeFour n_early = {};  // the hits from within 3/4, 1/2, 1/4 and 1/8 of the examined units
  const size_t prefixes[3] = {k, (k + n_hits) / 2, n_hits};
  for (size_t prefix = 0, i = 0; prefix < 3; ++prefix) {
    for (; i < prefixes[prefix]; ++i) {
      const uint32_t rank = evidence.tags[i] >> evidence.tag_shift;
      const Four distance = distances[i] - (kth + Four{}),
                 score = scores[rank] - (first_score + Four{});
      const Four terms = score * of_score + distance * of_distance - previous;
      previous = distance * of_previous;
      sums += terms;
      squares += terms * terms;
      n_early -= late_ranks > int32_t(rank);
    }
    if (prefix == 0) top_means = sums / float(k);
    late_shares[prefix] = (__builtin_convertvector(int32_t(i) - n_early, Four) + 0.25f) / float(i);
  }
  size_t first_late = size_t(n_early[1]) < n_hits ? 0 : n_hits - 1;
  while (first_late < n_hits - 1 && evidence.tags[first_late] >> evidence.tag_shift < n / 2)
    ++first_late;
  const Four means = sums / float(n_hits), mean_squares = squares / float(n_hits);
  const float spread = deviation(means[1], mean_squares[1]),
              error = deviation(means[2], mean_squares[2]);
  const float ahead = scores[std::min(evidence.scores.size() - 1, n + n / 2)];
  const float next = distances[std::min(n_hits - 1, k + k / 4 + 1)];
  const float whole_kth = kth + evidence.offset;

  const Four sizes = rough_log2(
      Four{float(k), float(n), float(n) / float(evidence.n_units), float(n_hits) / float(k)});
  const Four gaps = log_ratio(
      Four{ahead - last_score, last_score - scores[n / 2], kth - distances[0], next - kth},
      Four{score_range, score_range, range, range});
  const Four levels = log_ratio(Four{float(n_hits) * squares[3] + 0.99f, range, error, whole_kth},
                                Four{1, std::abs(whole_kth) + range, 1, distance_unit});
  const Four places =
      soft_ratio(Four{top_means[0], means[0], distances[first_late] - kth, means[1]},
                 Four{1, 1, range / 2, 2 * spread});
  const Four margins =
      4 * soft_ratio(Four{score_range - range, (last_score - first_score) * scales[2] + means[2],
                          top_means[2] - means[2], last_score - kth},
                     Four{both_ranges, 4 * error, 4 * error, 2 * both_ranges});
  const bool has_zero = !std::isnan(evidence.offset);

  const Four all[kEvidenceFeatures / 4] = {
      sizes,
      // These say how many hits came from late units: of the best k, of more, and of all.
      rough_log2(late_shares[0]),
      rough_log2(late_shares[1]),
      rough_log2(late_shares[2]),
      // These describe the scores alone, and then the distances alone.
      {places[0], places[1], gaps[0], gaps[1]},
      {gaps[2], gaps[3], places[2], places[3]},
      // The first of these measures uneven steps between distances, which mark duplicates. Most of
      // the rest compare scores with distances, which is meaningful where the two share a scale.
      {levels[0], has_zero ? levels[1] : 0, margins[0], levels[2]},
      {margins[1], margins[2], margins[3], has_zero && distance_unit > 0 ? levels[3] : 0}};
  __builtin_memcpy(features, all, sizeof all);
}

}  // namespace bitkin
