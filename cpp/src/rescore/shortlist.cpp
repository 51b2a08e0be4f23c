#include "bitkin/rescore/shortlist.h"

#include <algorithm>

namespace bitkin {

void ShortlistRescorer::run(size_t first_query, std::span<Shortlist> shortlists,
                            std::span<Collector> collectors) {
  size_t longest = 0;
  for (size_t q = 0; q < shortlists.size(); ++q) {
    Shortlist& shortlist = shortlists[q];
    const size_t size = shortlist.candidates.size();
    shortlist.best_.resize(0);
    shortlist.n_rescored_ = 0;
    shortlist.next_check_ = std::min(size, std::max(stage_.rule.min_units, shortlist.n_duplicates));
    if (size == 0) stage_.record(first_query + q, Stage::kUnfinished, 1);
    longest = std::max(longest, size);
  }
  distances_.resize(shortlists.size() * longest);
  ends_.resize(shortlists.size());

  while (true) {
    hits_.clear();
    for (size_t q = 0; q < shortlists.size(); ends_[q++] = hits_.size())
      for (size_t i = shortlists[q].n_rescored_; i < shortlists[q].next_check_; ++i)
        hits_.push_back({0, shortlists[q].candidates.tags()[i], 0});
    if (hits_.empty()) break;
    rescorer_.rescore(first_query, ends_, hits_);
    for (size_t q = 0, begin = 0; q < shortlists.size(); begin = ends_[q++]) {
      if (begin == ends_[q]) continue;
      float* out = &distances_[q * longest + shortlists[q].n_rescored_];
      for (size_t i = begin; i < ends_[q]; ++i) *out++ = hits_[i].distance;
      check(first_query + q, shortlists[q], std::span(hits_).subspan(begin, ends_[q] - begin));
    }
  }
  for (size_t q = 0; q < shortlists.size(); ++q)
    offer_best(shortlists[q], distances_.data() + q * longest, collectors[q]);
}

void ShortlistRescorer::check(size_t query, Shortlist& shortlist,
                              std::span<const Hit> rescored) const {
  const Metric metric = snapshot_.schema().metric;
  TaggedValues& best = shortlist.best_;
  const float bound = best.size() < stage_.rule.n_hits ? kInfinity : best.values()[best.size() - 1];
  size_t n_best = best.size();
  best.resize(n_best + rescored.size());
  for (const Hit& hit : rescored) {
    const float value = best.values()[n_best] = on_score_scale(metric, hit.distance);
    best.tags()[n_best] = uint32_t(shortlist.n_rescored_++);
    n_best += value <= bound;
  }
  best.resize(n_best);
  best.keep_smallest(stage_.rule.n_hits);
  const size_t size = shortlist.candidates.size();
  const size_t n_units = shortlist.is_complete ? size : snapshot_.n_eligible();
  const Evidence evidence{
      {best.values(), best.size()},
      best.tags(),
      0,
      {shortlist.candidates.values(), size},
      shortlist.n_rescored_,
      n_units,
      true_distance_offset(metric),
      Evidence::kTrue,
      shortlist.candidates.values()[shortlist.n_rescored_ - 1] + shortlist.score_offset};
  shortlist.next_check_ = stage_.next_check(query, evidence, size);
}

// Unless the k-th distance is tied, only the best k are offered. They go nearest first, so that the
// collector has nothing to move.
void ShortlistRescorer::offer_best(const Shortlist& shortlist, const float* distances,
                                   Collector& collector) const {
  const auto offer = [&](size_t rank) {
    const uint32_t position = shortlist.candidates.tags()[rank];
    const Part& part = snapshot_.part_at(position);
    part.offer(collector, distances[rank], position - part.first);
  };
  const TaggedValues& best = shortlist.best_;
  const size_t k = collector.k();
  if (k < best.size() && best.values()[k - 1] < best.values()[k])
    std::for_each_n(best.tags(), k, offer);
  else
    for (size_t rank = 0; rank < shortlist.n_rescored_; ++rank) offer(rank);
}

}  // namespace bitkin
