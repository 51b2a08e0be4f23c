#include "bitkin/ivf/finder.h"

#include <cfloat>
#include <cmath>

#include "bitkin/costs.h"
#include "bitkin/rescore/exact.h"
#include "bitkin/rescore/shortlist.h"
#include "bitkin/search/list_probing.h"

namespace bitkin {
namespace {

constexpr size_t kMaxQueriesToRescore = 32;
// A query that goes on past its first check may keep up to this many times its usual number of
// hits. A hard query finds many good candidates in later inverted lists, and would otherwise
// overflow its shortlist and have to be searched again. The value was set by hand.
constexpr size_t kMaxWidening = 4;
// A query and a stored duplicate of it may be rounded differently while they are encoded, so their
// factors are compared with this relative tolerance.
constexpr float kDuplicateTolerance = 2e-5f;
constexpr size_t kFalseDuplicates = 16;  // room for other rows whose factors match by chance

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

}  // namespace

// One task's search. A hit's distance is an estimate.
class IvfFinder::Search final : ListProbing {
 public:
  Search(const IvfFinder& finder, Task& task)
      : ListProbing(task, finder.probing_, setup(finder, task.snapshot)),
        finder_(finder),
        n_queries_(task.collectors.size()),
        n_lists_(setup_.n_lists),
        code_bytes_(finder.codec_.n_bits() / 8),
        by_product_(finder.codec_.metric() == Metric::kInnerProduct),
        points_(finder.codec_, std::min(n_queries_, setup_.max_scored), arrays_->points),
        traits_(arrays_->traits.with_room(n_queries_)),
        lookup_tables_(arrays_->lookup_tables.with_room(n_queries_ * code_bytes_ * 32)) {
    if (by_product_) merge_bounds();
  }

  void run() {
    probe();
    rescore();
  }

 private:
  using Traits = IvfCodec::Queries::Traits;

  struct Arrays {
    IvfCodec::Queries::Scratch points;
    Buffer<Traits> traits;
    Buffer<uint8_t> lookup_tables;
    Buffer<float> gathered, bounds;
    TaggedValues plain_hits;
    std::vector<Shortlist> shortlists;
    Buffer<Place> places;

    size_t max_size() const {
      return std::max({lookup_tables.size() / 4, plain_hits.size(), places.size()});
    }
  };

  static size_t n_shortlisted(const IvfFinder& finder, const Snapshot& snapshot) {
    return std::min(finder.rescoring_.rule.max_units, snapshot.n_eligible());
  }

  static Setup setup(const IvfFinder& finder, const Snapshot& snapshot) {
    const size_t n_kept = std::max(n_shortlisted(finder, snapshot), finder.probing_.rule.n_hits);
    return {.parts = snapshot.parts_with_lists(),
            .slots_of = [](const Segment& each) -> const ListSlots& { return each.lists; },
            .n_lists = finder.codec_.centroids().size(),
            .n_ranked = snapshot.n_lists_to_rank(),
            .max_scored = IvfCodec::Queries::kMaxQueries,
            .n_kept = n_kept,
            .max_kept = kMaxWidening * n_kept};
  }

  // ---- Scoring the inverted lists ----

  // Sets InvertedLists::bounds over all the parts.
  void merge_bounds() {
    Eigen::Map<Eigen::ArrayXf> merged(arrays_->bounds.with_room(2 * n_lists_), 2 * n_lists_);
    merged.setZero();
    for (const Part& part : setup_.parts)
      merged =
          merged.max(Eigen::Map<const Eigen::ArrayXf>(part.segment->lists.bounds, 2 * n_lists_));
    max_factors_ = merged.data();
    max_excesses_ = merged.data() + n_lists_;
  }

  Matrix gather(std::span<const uint32_t> queries) {
    const size_t dim = finder_.queries_.dim;
    const auto row = [&](size_t i) { return finder_.queries_.row(task_.first_query + queries[i]); };
    if (queries.back() - queries[0] < queries.size()) return {queries.size(), dim, row(0)};
    float* gathered = arrays_->gathered.with_room(queries.size() * dim);
    for (size_t i = 0; i < queries.size(); ++i) std::copy_n(row(i), dim, gathered + i * dim);
    return {queries.size(), dim, gathered};
  }

  void score_lists(std::span<const uint32_t> queries) override {
    using Values = Eigen::Map<const Eigen::ArrayXf>;
    points_.load(gather(queries));
    for (size_t i = 0; i < queries.size(); ++i) {
      const uint32_t q = queries[i];
      Eigen::Map<Eigen::ArrayXf> scores(points_.scores(i), n_lists_);
      if (by_product_) {
        traits_[q] = points_.traits_by_product(i);
        scores -= traits_[q].factor_bonus * Values(max_factors_, n_lists_) +
                  traits_[q].excess_bonus * Values(max_excesses_, n_lists_);
      }
      if (const float* penalties = task_.snapshot.list_penalties())
        scores += Values(penalties, n_lists_);
      const bool has_lists = rank(q, scores.data());
      if (n_probed(q) > 0) continue;
      if (!by_product_)
        traits_[q] = has_lists ? points_.traits_by_distance(i, list_at(q, 0)) : Traits{};
      points_.fill_lookup_tables(i, traits_[q], lookup_tables_ + q * code_bytes_ * 32, hits(q));
      has_excess_ |= traits_[q].excess_bonus != 0;
    }
  }

  // ---- Scanning them ----

  void scan(std::span<Run> runs, std::span<ListProbe> probes) override {
    // The bounds only rank the lists, so they are taken out of the scores again.
    for (size_t i = 0, at = 0; by_product_ && i < runs.size(); ++i)
      for (; at < runs[i].end; ++at)
        probes[at].distance += traits_[probes[at].query].factor_bonus * max_factors_[runs[i].list] +
                               traits_[probes[at].query].excess_bonus * max_excesses_[runs[i].list];
    for (const Part& part : setup_.parts) scan_part(part, runs, probes);
  }

  void scan_part(const Part& part, std::span<Run> runs, std::span<const ListProbe> probes) {
    const InvertedLists& lists = part.segment->lists;
    const bool filtered = !task_.snapshot.lists_are_all_eligible();
    const auto excesses = [&](size_t list) {
      return has_excess_ && lists.bounds[n_lists_ + list] > 0 ? lists.excesses + lists.starts[list]
                                                              : nullptr;
    };
    const auto scan_list = kernels().scan_list;
    for (size_t i = 0, begin = 0; i < runs.size(); begin = runs[i++].end) {
      if (i % 64 == 63) task_.job.checkpoint();
      const size_t first = lists.starts[runs[i].list], size = lists.size(runs[i].list);
      if (size == 0) continue;
      const size_t following = runs[std::min(i + 1, runs.size() - 1)].list;
      scan_list({.codes = lists.codes + first * code_bytes_,
                 .constants = lists.constants + first,
                 .factors = lists.factors + first,
                 .excesses = excesses(runs[i].list),
                 .rows = lists.rows + first,
                 .n_slots = size,
                 .code_bytes = code_bytes_,
                 .first_tag = runs[i].n_earlier,
                 .eligible = filtered ? part.mask : nullptr,
                 .next_first = ptrdiff_t(lists.starts[following]) - ptrdiff_t(first),
                 .next_size = lists.size(following),
                 .next_excesses = excesses(following),
                 .probes_end = probes.data() + probes.size(),
                 .queries = &hits(0),
                 .shrink = keep_about_wanted},
                &probes[begin], runs[i].end - begin);
      runs[i].n_earlier += uint32_t(size);
    }
  }

  // ---- What the stop rule sees ----

  void describe(uint32_t q, Evidence& evidence) override {
    evidence.scale = Evidence::kEstimated;
    evidence.offset = by_product_ ? kNan : traits_[q].score_offset;
    evidence.optimism = traits_[q].excess_bonus * traits_[q].excess_bonus / 2;
    if (!by_product_) return;
    remove_optimism(q, evidence);
    // Inverted lists with an excess rank first, so the best ordinary lists may all be unprobed.
    if (const size_t last = n_probed(q) - 1; max_excesses_[list_at(q, last)] > 0)
      evidence.last_estimate = evidence.scores[last];
  }

  // Under "ip", rows with an excess rank first on an optimistic bound that few of them attain,
  // which says little about where the neighbours are. So they are shown without that optimism,
  // unless there are too few other hits to rank them among.
  void remove_optimism(uint32_t q, Evidence& evidence) {
    const size_t n_hits = finder_.probing_.rule.n_hits;
    const ListQuery& found = hits(q);
    TaggedValues& plain = arrays_->plain_hits;
    plain.resize(0);
    size_t n_ordinary = 0;
    for (size_t i = 0; i < found.size && n_ordinary < n_hits; ++i) {
      if (i == n_sorted(q)) sort_hits(q, i + n_hits / 4);
      float excess = 0;
      if (max_excesses_[list_of(q, found.tags[i])] > 0) {
        const auto [part, slot] = locate(q, found.tags[i]);
        excess = part->segment->lists.excesses[slot];
      }
      plain.push(found.estimates[i] + excess * traits_[q].excess_bonus, found.tags[i]);
      n_ordinary += excess == 0;
    }
    if (2 * n_ordinary <= n_hits || n_ordinary == plain.size()) return;
    plain.keep_smallest(n_ordinary);
    evidence.distances = {plain.values(), plain.size()};
    evidence.tags = plain.tags();
  }

  // ---- Rescoring, which this finder does in place of the pipeline ----

  // Estimates are noisy, but a query that equals a stored row must find it. Such a row is in the
  // query's nearest inverted list and has the query's own factor, so rows like that go to the front
  // of the shortlist.
  void promote_duplicates(size_t q, Shortlist& shortlist) const {
    const size_t list = list_at(q, 0),
                 max_duplicates =
                     std::min(finder_.rescoring_.rule.k + kFalseDuplicates, kMaxHitsPerStep);
    const float factor = traits_[q].own_factor, margin = kDuplicateTolerance * factor;
    size_t first_tag = 0;
    for (const Part& part : setup_.parts) {
      const InvertedLists& lists = part.segment->lists;
      const size_t first = lists.starts[list], size = lists.size(list);
      const bool any =
          kernels().count_at_or_below(lists.factors + first, size, factor + margin) >
          kernels().count_at_or_below(lists.factors + first, size, factor - margin - FLT_MIN);
      for (size_t slot = first;
           any && slot < first + size && shortlist.n_duplicates < max_duplicates; ++slot) {
        if (std::abs(lists.factors[slot] - factor) <= margin &&
            lists.constants[slot] != kInfinity && part.eligible(lists.rows[slot]))
          shortlist.promote(uint32_t(first_tag + slot - first));
      }
      first_tag += size;
    }
  }

  // Each of the two loops runs over many queries, so that their cache misses overlap.
  void fill_shortlists(size_t begin, std::span<Shortlist> shortlists) const {
    for (size_t q = begin; Shortlist& shortlist : shortlists) {
      const ListQuery& found = hits(q);
      if (!by_product_ && found.size > 0) {
        const InvertedLists& lists = setup_.parts[0].segment->lists;
        for (size_t slot = 0, list = list_at(q, 0); slot < lists.size(list); slot += 16)
          __builtin_prefetch(lists.factors + lists.starts[list] + slot);
      }
      // A shortlist that is shorter than the evidence is cut from hits that are all in order.
      const size_t size = std::min<size_t>(
          found.size,
          found.wanted > setup_.n_kept ? found.wanted : n_shortlisted(finder_, task_.snapshot));
      shortlist.candidates.resize(size);
      std::copy_n(found.estimates, size, shortlist.candidates.values());
      std::copy_n(found.tags, size, shortlist.candidates.tags());
      shortlist.n_sorted = std::min(size, n_sorted(q));
      shortlist.n_duplicates = 0;
      shortlist.is_complete = found.limit == FLT_MAX && size == found.size;
      shortlist.score_offset = traits_[q++].score_offset;
    }
    for (size_t i = 0; !by_product_ && i < shortlists.size(); ++i)
      if (shortlists[i].candidates.size() > 0) promote_duplicates(begin + i, shortlists[i]);
  }

  // The rows are read in a loop of their own, so that more of their cache misses overlap.
  void to_positions(size_t q, std::span<uint32_t> tags) {
    Place* const places = arrays_->places.with_room(tags.size());
    for (size_t i = 0; i < tags.size(); ++i) {
      places[i] = locate(q, tags[i]);
      __builtin_prefetch(places[i].part->segment->lists.rows + places[i].slot);
    }
    for (size_t i = 0; i < tags.size(); ++i)
      tags[i] =
          uint32_t(places[i].part->first + places[i].part->segment->lists.rows[places[i].slot]);
  }

  void rescore() {
    const ExactDistances exact(task_.snapshot, finder_.queries_);
    ShortlistRescorer rescorer(task_.snapshot, exact, finder_.rescoring_,
                               [this](size_t query, std::span<uint32_t> tags) {
                                 to_positions(query - task_.first_query, tags);
                               });
    const size_t step = std::clamp<size_t>(4096 / setup_.n_kept, 1, kMaxQueriesToRescore);
    if (arrays_->shortlists.size() < step) arrays_->shortlists.resize(step);
    for (size_t q = 0; q < n_queries_; q += step) {
      if (q > 0) task_.checkpoint();
      const size_t n = std::min(step, n_queries_ - q);
      const std::span<Shortlist> shortlists = std::span(arrays_->shortlists).first(n);
      fill_shortlists(q, shortlists);
      rescorer.run(task_.first_query + q, shortlists, task_.collectors.subspan(q, n));
    }
    if (setup_.parts.size() < task_.snapshot.parts().size()) search_write_buffer(exact);
  }

  // The write buffer's rows have no codes yet, so every query computes their true distances.
  void search_write_buffer(const ExactDistances& exact) {
    const Part& buffer = task_.snapshot.parts().back();
    std::vector<Hit> hits;
    for (size_t row = 0; row < buffer.segment->n_rows; ++row)
      if (buffer.eligible(row)) hits.push_back({0, uint32_t(buffer.first + row), 0});
    const size_t end = hits.size();
    for (size_t q = 0; end > 0 && q < n_queries_; ++q) {
      exact.rescore(task_.first_query + q, {&end, 1}, hits);
      for (const Hit& hit : hits)
        buffer.offer(task_.collectors[q], hit.distance, hit.position - buffer.first);
    }
  }

  const IvfFinder& finder_;
  const size_t n_queries_, n_lists_, code_bytes_;
  const bool by_product_;
  Reused<Arrays> arrays_;
  IvfCodec::Queries points_;
  Traits* const traits_;
  uint8_t* const lookup_tables_;
  const float *max_factors_ = nullptr, *max_excesses_ = nullptr;  // of each list, under "ip"
  bool has_excess_ = false;
};

double IvfFinder::nanoseconds() const {
  return costs::ivf_query(snapshot_.n_rows(), codec_.centroids().size(), codec_.n_bits(),
                          codec_.dim(), probing_.rule.min_units, rescoring_.rule.min_units);
}

size_t IvfFinder::block() const {
  return std::clamp<size_t>((size_t{1} << 18) / rescoring_.rule.max_units, 1, 2048);
}

void IvfFinder::find(Task& task) const { Search(*this, task).run(); }

}  // namespace bitkin
