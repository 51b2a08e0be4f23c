#pragma once

#include "bitkin/parallel/reused.h"
#include "bitkin/search/pipeline.h"
#include "bitkin/search/selection.h"

namespace bitkin {

// One task's probing of inverted lists: which lists each query scans, in what order, and when it
// stops. A subclass scores the centroids and scans the codes.
//
// The queries go in rounds, each up to its next check. A round is grouped by list, so that a list
// is read once for all the queries that probe it. A query's hits do not depend on that order.
//
// A hit is a distance and a tag. The tag's high bits are the rank of the hit's list among the
// query's probes, and its low bits are the hit's place in that list, counted through all the parts.
class ListProbing {
 protected:
  static constexpr size_t kMaxHitsPerStep = 64;  // a scan may exceed ListQuery::room by this

  struct Setup {
    std::span<const Part> parts;
    const ListSlots& (*slots_of)(const Segment&);
    size_t n_lists;
    size_t n_ranked;    // the lists that may be probed; the others score infinity
    size_t max_scored;  // queries in one call of score_lists
    size_t n_kept;      // hits that a query keeps up to its first check
    size_t max_kept;    // hits that it keeps after that
  };

  // A round's probes of one list. They end at `end`, and begin where those of the run before end.
  struct Run {
    uint32_t list, end;
    uint32_t n_earlier;  // the list's slots in the parts already scanned
  };

  struct Place {
    const Part* part;
    size_t slot;
  };

  ListProbing(Task& task, const Stage& stage, Setup setup);
  virtual ~ListProbing() = default;

  // Probes until every query is done. Each is left with its best hits first, n_sorted(q) in order.
  void probe();

  // Passes each query's scores of all the centroids to rank(). Few queries come here twice, so
  // scoring again for those is cheaper than keeping every score.
  virtual void score_lists(std::span<const uint32_t> queries) = 0;
  // Adds the rows within each query's limit to its hits. A probe's distance is its list's score.
  virtual void scan(std::span<Run> runs, std::span<ListProbe> probes) = 0;
  // Completes what the stop rule will see. The distances and tags are given as the best hits'.
  virtual void describe(uint32_t q, Evidence& evidence) = 0;

  // Keeps the query's nearest lists, and returns whether any score was finite. The scores are
  // padded with infinity to a whole group.
  bool rank(uint32_t q, const float* scores);
  // Puts a query's best `n` hits in order, or all of them if there are fewer.
  void sort_hits(uint32_t q, size_t n);

  ListQuery& hits(size_t q) const { return arrays_->hits[q]; }
  size_t n_sorted(size_t q) const { return progress(q).n_sorted_hits; }
  size_t n_probed(size_t q) const { return progress(q).n_probed; }
  uint32_t list_at(size_t q, size_t rank) const {
    return arrays_->nearby.tags()[progress(q).begin + rank];
  }
  uint32_t list_of(size_t q, uint32_t tag) const { return list_at(q, tag >> tag_shift_); }
  unsigned tag_shift() const { return tag_shift_; }

  Place locate(size_t q, uint32_t tag) const {
    const uint32_t list = list_of(q, tag);
    const ListSlots* const* slots = arrays_->slots.data();
    size_t part = 0, place = tag & ((1u << tag_shift_) - 1);
    for (; place >= slots[part]->size(list); ++part) place -= slots[part]->size(list);
    return {&setup_.parts[part], slots[part]->starts[list] + place};
  }

  Task& task_;
  const Setup setup_;

 private:
  struct Progress {
    // The query's nearest lists are `n_nearby` entries of Arrays::nearby, from `begin` on. The
    // first `n_ordered` of them are in order of score.
    size_t begin = 0, n_nearby = 0, n_ordered = 0;
    size_t n_probed = 0, next_check = 0, n_slots = 0, n_sorted_hits = 0;
  };

  struct Arrays {
    std::vector<const ListSlots*> slots;  // of each part
    std::vector<Progress> progress;
    std::vector<ListQuery> hits;
    Buffer<float> distances;
    Buffer<uint32_t> tags;
    TaggedValues nearby;  // the scores and numbers of lists, query by query
    std::vector<uint32_t> active, waiting, places;
    Buffer<Run> runs;
    Buffer<ListProbe> probes;

    size_t max_size() const { return std::max({tags.size(), nearby.size(), probes.size()}); }
  };

  Progress& progress(size_t q) const { return arrays_->progress[q]; }
  size_t n_to_order(const Progress& progress) const;
  void order_nearby(Progress& progress);
  void order_lists();
  std::span<const uint32_t> lists_in_round(const Progress& progress, size_t end) const;
  std::span<Run> plan_runs(size_t end);
  void scan_round(size_t end);
  bool is_done(uint32_t q);

  const Stage& stage_;
  Reused<Arrays> arrays_;
  unsigned tag_shift_;
  size_t max_probes_;
};

}  // namespace bitkin
