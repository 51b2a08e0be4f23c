#include "bitkin/search/stopping.h"

#include <algorithm>
#include <cmath>

namespace bitkin {
namespace {

// A check costs as much as a few units, and a round makes a batch read the codes again. So a step
// is made as if this much were still to be gained, and of this many units, at the least.
constexpr float kMinLogOdds = 0.6f;
constexpr size_t kMinStep = 3;
constexpr float kMaxGrowth = 3;
// The tolerance falls as this power of a query's units over the usual ones. It lets a whole class
// of hard queries keep the recall, at a small cost to the hard ones among ordinary queries.
constexpr float kCaution = 0.35f;
constexpr float kMaxUnusual = 16;  // beyond this, it would fall below what the predictor can tell
// Likewise for distances outside the usual range, as in a new topic or a dense cluster.
constexpr float kDistanceCaution = 3, kMaxDistanceCaution = 2;

}  // namespace

float MissPredictor::log_odds(const Evidence& evidence, size_t k, float* features) const {
  describe(evidence, k, distance_unit_, features);
  Eigen::RowVector<float, kHidden> hidden;
  hidden_.dots({1, kEvidenceFeatures, features}, hidden.data());
  return hidden.cwiseMax(0).dot(output_weights_) + output_bias_;
}

// The log-odds, raised for a query that is unlike those which the index was calibrated on.
float Stage::with_caution(const Evidence& evidence, float log_odds) const {
  const float units = float(evidence.n_examined) / float(rule.usual_units);
  log_odds += units > 1 ? kCaution * std::log(std::min(units, kMaxUnusual)) : 0;
  if (evidence.scale == Evidence::kOfCodes) return log_odds;
  const float too_far =
      (evidence.distances[rule.k - 1] + evidence.offset + evidence.optimism) / rule.usual_furthest;
  const float too_near = rule.usual_nearest / (evidence.distances.back() + evidence.offset);
  const float unusual = std::max(too_far, too_near);
  if (!(unusual > 1)) return log_odds;  // NaN where distances have no zero
  return log_odds + std::min(kDistanceCaution * std::log(unusual), kMaxDistanceCaution);
}

size_t Stage::next_check(size_t query, const Evidence& evidence, size_t max_units) const {
  const size_t n = evidence.n_examined;
  const bool has_k = evidence.distances.size() >= rule.k;
  record(query, kUnits, n);
  if (!rule.predictor) return n;
  if (n >= evidence.n_units) {
    record(query, kUnfinished, !has_k);
    return n;
  }
  if (has_k && evidence.scale == Evidence::kTrue &&
      evidence.distances[rule.k - 1] + evidence.offset == 0)
    return n;  // no true distance is below zero

  float features[kEvidenceFeatures];
  float log_odds = has_k ? rule.predictor->log_odds(evidence, rule.k, features) : 1e9f;
  if (has_k && keeps_features_)
    std::copy_n(features, kEvidenceFeatures, records_ + query * stride_ + kFields);
  if (has_k && evidence.last_estimate < evidence.distances[rule.k - 1])
    log_odds = std::max(log_odds, 0.0f);
  if (has_k) log_odds = with_caution(evidence, log_odds);
  const float to_gain = log_odds - rule.tolerance;
  if (to_gain <= 0) return n;
  if (n >= max_units) {
    record(query, kUnfinished, !(log_odds <= rule.give_up));
    return n;
  }
  const float wanted = 1 + rule.growth * std::max(to_gain, kMinLogOdds);
  const float growth = wanted < kMaxGrowth ? wanted : kMaxGrowth;
  return std::min({std::max(n + kMinStep, size_t(growth * float(n))), max_units, evidence.n_units});
}

}  // namespace bitkin
