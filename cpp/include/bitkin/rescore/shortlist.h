#pragma once

// Rescoring (also called reranking) measures candidates on the stored rows, in order of their
// codes' distance, until the stage's stop rule ends it.

#include "bitkin/search/pipeline.h"
#include "bitkin/search/selection.h"

namespace bitkin {

// Puts a true distance on the scale of the scores that estimate it: squared, or -2 times a product.
inline float on_score_scale(Metric metric, float distance) {
  if (metric == Metric::kHamming) return distance;
  return metric == Metric::kL2   ? distance * distance
         : metric == Metric::kLp ? distance
                                 : 2 * distance;
}

// Returns the Evidence::offset of distances that come from on_score_scale.
inline float true_distance_offset(Metric metric) {
  return metric == Metric::kInnerProduct ? std::numeric_limits<float>::quiet_NaN() : 0;
}

struct Shortlist {
  TaggedValues candidates;   // scores and snapshot positions, in the order to rescore them
  size_t n_duplicates = 0;   // this many at the front may equal the query: always rescored
  bool is_complete = false;  // whether it holds every row that the search scanned
  // Added to a score, this estimates on_score_scale of the true distance. It is NaN if scores only
  // rank the candidates.
  float score_offset = std::numeric_limits<float>::quiet_NaN();

 private:
  friend class ShortlistRescorer;
  TaggedValues best_;  // true distances, and ranks among the candidates
  size_t n_rescored_ = 0, next_check_ = 0;
};

class ShortlistRescorer {
 public:
  ShortlistRescorer(const Snapshot& snapshot, const Rescorer& rescorer, const Stage& stage)
      : snapshot_(snapshot), rescorer_(rescorer), stage_(stage) {}

  // Rescores the shortlists of adjacent queries in lockstep, so that their cache misses overlap.
  void run(size_t first_query, std::span<Shortlist> shortlists, std::span<Collector> collectors);

 private:
  void check(size_t query, Shortlist& shortlist, std::span<const Hit> rescored) const;
  void offer_best(const Shortlist& shortlist, const float* distances, Collector& collector) const;

  const Snapshot& snapshot_;
  const Rescorer& rescorer_;
  const Stage& stage_;
  std::vector<Hit> hits_;
  std::vector<size_t> ends_;
  std::vector<float> distances_;
};

}  // namespace bitkin
