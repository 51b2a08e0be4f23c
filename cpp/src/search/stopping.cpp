#include "bitkin/search/stopping.h"

#include <algorithm>
#include <cmath>

namespace bitkin {
namespace {

// A check costs as much as a few units, and each round makes a batch read the codes again. So the
// next check is set as if the log-odds were at least kMinLogOdds over the tolerance, and is at
// least kMinStep units away. The constants in this file were all set by hand.
constexpr float kMinLogOdds = 0.6f;
constexpr size_t kMinStep = 3;
constexpr float kMaxGrowth = 3;
// For a query that needs more units than the calibration queries did, the tolerated odds of a miss
// fall as this power of the ratio. That keeps the recall of a whole class of hard queries, at a
// small cost in time to the hard ones among ordinary queries.
constexpr float kCaution = 0.35f;
// The ratio is capped, because the predictor cannot resolve the odds that a larger one would ask
// for.
constexpr float kMaxUnusual = 16;
// The tolerated odds also fall as this power of the factor by which a query's distances lie outside
// the usual range, as in a new topic or a dense cluster. The second value caps that, in log-odds.
constexpr float kDistanceCaution = 3, kMaxDistanceCaution = 2;

}  // namespace

float MissPredictor::log_odds(const Evidence& evidence, size_t k, float* features) const {
  extract_features(evidence, k, distance_unit_, features);
  Eigen::RowVector<float, kHidden> hidden;
  hidden_.dots({1, kEvidenceFeatures, features}, hidden.data());
  return hidden.cwiseMax(0).dot(output_weights_) + output_bias_;
}

// Returns the log-odds, raised for a query that is unlike those which the index was calibrated on.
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
