#pragma once

// Rescoring candidates in order of their codes' distance, until the stage's rule says stop.

#include "bitkin/search/pipeline.h"
#include "bitkin/search/selection.h"

namespace bitkin {

// A true distance on the scale of the scores that estimate it: squared, or -2 times a product.
inline float on_score_scale(Metric metric, float distance) {
  return metric == Metric::kL2   ? distance * distance
         : metric == Metric::kLp ? distance
                                 : 2 * distance;
}

// Evidence::offset for such distances.
inline float true_distance_offset(Metric metric) {
  return metric == Metric::kInnerProduct ? std::numeric_limits<float>::quiet_NaN() : 0;
}

struct Shortlist {
  TaggedValues candidates;   // scores and snapshot positions, in the order to rescore them
  size_t n_twins = 0;        // the first so many may equal the query, and are always rescored
  bool is_complete = false;  // it holds every row that the search met
  // Added to a score, this estimates a true distance on that scale. NaN if scores are only a rank.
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

  // For adjacent queries. They go in step, so that the cache misses of one hide behind the next.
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
