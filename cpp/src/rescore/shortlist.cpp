#include "bitkin/rescore/shortlist.h"

#include <algorithm>

namespace bitkin {

void Shortlist::sort_first(size_t n) {
  if (n > n_sorted)
    n_sorted += sort_smallest(candidates.values() + n_sorted, candidates.tags() + n_sorted,
                              candidates.size() - n_sorted, n - n_sorted);
}

// Only the tags move, so that the scores stay in order.
void Shortlist::promote(uint32_t tag) {
  const auto find = [&](size_t n) {
    return size_t(std::find(candidates.tags(), candidates.tags() + n, tag) - candidates.tags());
  };
  if (find(n_sorted) == n_sorted) sort_first(candidates.size());
  const size_t at = find(n_sorted);
  if (at == candidates.size()) candidates.push(candidates.values()[n_sorted++ - 1], tag);
  std::rotate(candidates.tags() + n_duplicates++, candidates.tags() + at,
              candidates.tags() + at + 1);
}

// Lists each query's candidates up to its next check.
void ShortlistRescorer::gather_round(size_t first_query, std::span<Shortlist> shortlists) {
  std::vector<size_t>& ends = arrays_->ends;
  ends.resize(shortlists.size());
  for (size_t q = 0, end = 0; q < shortlists.size(); ++q)
    ends[q] = end += shortlists[q].next_check_ - shortlists[q].n_rescored_;
  arrays_->hits.resize(ends.back());
  Hit* out = arrays_->hits.data();
  for (size_t query = first_query; Shortlist& shortlist : shortlists) {
    const size_t begin = shortlist.n_rescored_, end = shortlist.next_check_;
    // The miss predictor reads the scores of half as many candidates more.
    if (begin < end) shortlist.sort_first(end + end / 2 + 1);
    const std::span tags(shortlist.candidates.tags() + begin, end - begin);
    if (locate_ && begin < end) locate_(query, tags);
    for (uint32_t position : tags) (out++)->position = position;
    ++query;
  }
}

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
  float* const distances = arrays_->distances.with_room(shortlists.size() * longest);
  std::vector<Hit>& hits = arrays_->hits;
  const std::vector<size_t>& ends = arrays_->ends;
  for (gather_round(first_query, shortlists); !hits.empty();
       gather_round(first_query, shortlists)) {
    rescorer_.rescore(first_query, ends, hits);
    for (size_t q = 0, begin = 0; q < shortlists.size(); begin = ends[q++]) {
      if (begin == ends[q]) continue;
      float* out = distances + q * longest + shortlists[q].n_rescored_;
      for (size_t i = begin; i < ends[q]; ++i) *out++ = hits[i].distance;
      check(first_query + q, shortlists[q], std::span(hits).subspan(begin, ends[q] - begin));
    }
  }
  for (size_t q = 0; q < shortlists.size(); ++q)
    offer_best(shortlists[q], distances + q * longest, collectors[q]);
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
      {shortlist.candidates.values(), shortlist.n_sorted},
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
