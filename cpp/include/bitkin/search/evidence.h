#pragma once

// What one query has seen so far, as the inputs of a predictor of its missed neighbours.
//
// A stage of a search examines units in order of a cheap score: inverted lists by their centroid's
// distance, buckets by their probe cost, or candidates by their code's distance. If the best hits
// come from the last units as often as from the first, there are more to come.

#include <cstdint>
#include <limits>
#include <span>

namespace bitkin {

struct Evidence {
  // The best hits, sorted. A hit's tag, shifted right by `tag_shift`, is the rank of its unit.
  std::span<const float> distances;
  const uint32_t* tags;
  unsigned tag_shift;
  // The scores of the units examined, followed by those of any that are known to come next.
  std::span<const float> scores;
  size_t n_examined, n_units;
  // Adding this to `distances` restores a constant that they leave out. It is NaN if distances have
  // no natural zero, as under "ip".
  float offset;
  enum Scale { kTrue, kEstimated, kOfCodes } scale;  // what kind of value `distances` holds
  // If scores estimate distances, this is the last unit's estimate. Later units are likely to be
  // further still.
  float last_estimate = std::numeric_limits<float>::quiet_NaN();
  float optimism = 0;  // roughly what the excess bonus subtracted from the estimates
};

constexpr size_t kEvidenceFeatures = 32;

// Fills kEvidenceFeatures bounded values. All but the last, the k-th distance over
// `distance_unit`, are the same at any scale of data. There must be at least k hits.
void extract_features(const Evidence& evidence, size_t k, float distance_unit, float* features);

}  // namespace bitkin
