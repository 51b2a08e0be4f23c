#pragma once

// Rescoring (also called reranking) measures candidates on the stored rows, in order of their
// codes' distance, until the stage's stop rule ends it.

#include "bitkin/parallel/reused.h"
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
  // Scores and tags. Most queries stop early, so only the first `n_sorted` are in order yet.
  TaggedValues candidates;
  size_t n_sorted = 0;
  size_t n_duplicates = 0;   // this many at the front may equal the query: always rescored
  bool is_complete = false;  // whether it holds every row that the search scanned
  // Added to a score, this estimates on_score_scale of the true distance. It is NaN if scores only
  // rank the candidates.
  float score_offset = std::numeric_limits<float>::quiet_NaN();

  // Moves a row that may equal the query to the front, and adds it if it was no candidate.
  void promote(uint32_t tag);

 private:
  void sort_first(size_t n);

  friend class ShortlistRescorer;
  TaggedValues best_;  // true distances, and ranks among the candidates
  size_t n_rescored_ = 0, next_check_ = 0;
};

class ShortlistRescorer {
 public:
  // Turns some of a query's tags into snapshot positions. Without one, tags are positions.
  using Locator = std::function<void(size_t query, std::span<uint32_t> tags)>;

  ShortlistRescorer(const Snapshot& snapshot, const Rescorer& rescorer, const Stage& stage,
                    Locator locate = {})
      : snapshot_(snapshot), rescorer_(rescorer), stage_(stage), locate_(std::move(locate)) {}

  // Rescores the shortlists of adjacent queries in lockstep, so that their cache misses overlap.
  void run(size_t first_query, std::span<Shortlist> shortlists, std::span<Collector> collectors);

 private:
  struct Arrays {
    std::vector<Hit> hits;
    std::vector<size_t> ends;
    Buffer<float> distances;

    size_t max_size() const { return std::max(4 * hits.capacity(), distances.size()); }
  };

  void gather_round(size_t first_query, std::span<Shortlist> shortlists);
  void check(size_t query, Shortlist& shortlist, std::span<const Hit> rescored) const;
  void offer_best(const Shortlist& shortlist, const float* distances, Collector& collector) const;

  const Snapshot& snapshot_;
  const Rescorer& rescorer_;
  const Stage& stage_;
  const Locator locate_;
  Reused<Arrays> arrays_;
};

}  // namespace bitkin
