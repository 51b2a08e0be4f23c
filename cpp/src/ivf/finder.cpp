#include "bitkin/ivf/finder.h"

#include <cfloat>
#include <cmath>
#include <numeric>
#include <utility>

#include "bitkin/costs.h"
#include "bitkin/rescore/exact.h"
#include "bitkin/rescore/shortlist.h"

namespace bitkin {
namespace {

constexpr size_t kMaxHitsPerStep = 64;  // one step of the scan may exceed ListQuery::room by this
constexpr size_t kMinQueriesToGroup = 8, kMaxQueriesToRescore = 32;
// A query that goes on past its first check may keep up to this many times its usual number of
// hits. A hard query finds many good candidates in later inverted lists, and would otherwise
// overflow its shortlist and have to be searched again. The value was set by hand.
constexpr size_t kMaxWidening = 4;
// A query and a stored duplicate of it may be rounded differently while they are encoded, so their
// factors are compared with this relative tolerance.
constexpr float kDuplicateTolerance = 2e-5f;
constexpr size_t kFalseDuplicates = 16;  // room for other rows whose factors match by chance

template <class T>
using Buffer = Eigen::Matrix<T, Eigen::Dynamic, 1>;  // aligned, and not cleared

// One query's progress through the inverted lists.
struct ProbeState {
  IvfCodec::Queries::Traits traits = {};
  // The query's nearest inverted lists are `n_nearby` entries of Workspace::nearby_lists, from
  // `begin` on. The first `n_sorted` of them are in order of score.
  size_t begin = 0, n_nearby = 0, n_sorted = 0;
  size_t n_probed = 0, next_check = 0, n_slots = 0;
};

// Page faults on fresh memory cost a batch a tenth of its time, so each thread keeps its largest
// arrays between searches.
struct Workspace {
  static constexpr size_t kMaxKeptValues = size_t{1} << 21;  // values in one array

  Buffer<uint8_t> lookup_tables;
  Buffer<float> estimates;
  Buffer<uint32_t> tags;
  std::vector<ListQuery> queries;
  std::vector<ProbeState> states;
  Buffer<ListProbe> probes;
  TaggedValues nearby_lists;  // the scores and numbers of inverted lists, query by query
  TaggedValues hits_without_excess;
  std::vector<Shortlist> shortlists;
};

template <class T>
T* with_room(Buffer<T>& buffer, size_t size) {
  if (size_t(buffer.size()) < size) resize(buffer, size);
  return buffer.data();
}

}  // namespace

// One task's search. A hit is an estimate and a 32-bit tag. The tag's high bits are the rank of the
// hit's inverted list among the query's probes, and its low `tag_shift_` bits are the hit's place
// in that list, counted through all the parts.
class IvfFinder::Search {
 public:
  Search(const IvfFinder& finder, Task& task, Workspace& space)
      : finder_(finder),
        task_(task),
        space_(space),
        parts_(task.snapshot.parts_with_lists()),
        n_queries_(task.collectors.size()),
        n_lists_(finder.codec_.centroids().size()),
        code_bytes_(finder.codec_.n_bits() / 8),
        n_shortlisted_(std::min(finder.rescoring_.rule.max_units, task.snapshot.n_eligible())),
        n_kept_(std::max(n_shortlisted_, finder.probing_.rule.n_hits)),
        by_product_(finder.codec_.metric() == Metric::kInnerProduct),
        points_(finder.codec_, std::min(n_queries_, IvfCodec::Queries::kMaxQueries)) {
    size_t max_list_size = 0;
    for (const Part& part : parts_) max_list_size += part.segment->lists.max_list_size;
    tag_shift_ = std::clamp<unsigned>(std::bit_width(max_list_size), 1, 31);
    max_probes_ = max_list_size >> 31 ? 0 : std::min(n_lists_, size_t{1} << (32 - tag_shift_));
    if (by_product_) {
      bounds_.setZero(2 * n_lists_);
      for (const Part& part : parts_)
        bounds_ =
            bounds_.max(Eigen::Map<const Eigen::ArrayXf>(part.segment->lists.bounds, 2 * n_lists_));
    }

    const size_t capacity =
        round_up((kMaxWidening + 1) * n_kept_ + 16 + kMaxHitsPerStep + kReadPast, 16);
    float* estimates = with_room(space.estimates, n_queries_ * capacity);
    uint32_t* tags = with_room(space.tags, n_queries_ * capacity);
    with_room(space.lookup_tables, n_queries_ * code_bytes_ * 32);
    space.nearby_lists.resize(0);
    space.states.assign(n_queries_, {.next_check = finder.probing_.rule.min_units});
    space.queries.resize(n_queries_);
    for (size_t q = 0; q < n_queries_; ++q)
      space.queries[q] = {.limit = FLT_MAX,
                          .room = uint32_t(2 * n_kept_ + 16),
                          .wanted = uint32_t(n_kept_),
                          .estimates = estimates + q * capacity,
                          .tags = tags + q * capacity};
  }

  void run() {
    std::vector<uint32_t> active(n_queries_);
    std::iota(active.begin(), active.end(), 0);
    order_lists(active);
    // Each query's nearest inverted list is scanned first. Its hits set a limit that rejects most
    // rows of the other lists.
    scan(active, 1);
    for (ListQuery& query : space_.queries) keep_best(query, n_kept_, n_kept_ + n_kept_ / 4);
    while (!active.empty()) {
      scan(active, n_lists_);
      std::erase_if(active, [&](uint32_t q) { return is_done(q); });
      order_lists(active);
    }
    rescore();
  }

 private:
  // ---- Ranking the inverted lists for each query ----

  // Under a filter, the lists with no eligible row are left out.
  size_t n_ranked() const { return task_.snapshot.n_lists_to_rank(); }

  // The miss predictor reads the scores of the probed lists, and of half as many more.
  size_t n_to_order(const ProbeState& state) const {
    return std::min(n_ranked(), state.next_check + state.next_check / 2 + 1);
  }

  void order_lists(std::span<const uint32_t> queries) {
    uint32_t waiting[IvfCodec::Queries::kMaxQueries];
    size_t n_waiting = 0;
    for (uint32_t q : queries) {
      if (space_.states[q].n_nearby >= n_to_order(space_.states[q]))
        sort_nearby(space_.states[q]);
      else
        waiting[n_waiting++] = q;
      if (n_waiting == std::size(waiting) || (n_waiting > 0 && q == queries.back()))
        score_lists({waiting, std::exchange(n_waiting, 0)});
    }
  }

  // Scores the centroids, and keeps only the nearby ones. Few queries need more, so scoring again
  // for those is cheaper than keeping every score.
  void score_lists(std::span<const uint32_t> queries) {
    const size_t dim = finder_.queries_.dim;
    const float* rows = finder_.queries_.row(task_.first_query + queries[0]);
    if (queries.back() - queries[0] >= queries.size()) {
      gathered_.resize(queries.size() * dim);
      for (size_t i = 0; i < queries.size(); ++i)
        std::copy_n(finder_.queries_.row(task_.first_query + queries[i]), dim, &gathered_[i * dim]);
      rows = gathered_.data();
    }
    points_.load({queries.size(), dim, rows});
    for (size_t i = 0; i < queries.size(); ++i) {
      const uint32_t q = queries[i];
      ProbeState& state = space_.states[q];
      if (by_product_) {
        state.traits = points_.traits_by_product(i);
        Eigen::Map<Eigen::ArrayXf>(points_.scores(i), n_lists_) -=
            state.traits.factor_bonus * bounds_.head(n_lists_) +
            state.traits.excess_bonus * bounds_.tail(n_lists_);
      }
      if (const float* penalties = task_.snapshot.list_penalties())
        Eigen::Map<Eigen::ArrayXf>(points_.scores(i), n_lists_) +=
            Eigen::Map<const Eigen::ArrayXf>(penalties, n_lists_);
      keep_nearby(points_.scores(i), state);
      sort_nearby(state);
      if (state.n_probed > 0) continue;
      if (!by_product_ && state.n_sorted > 0)
        state.traits = points_.traits_by_distance(i, list_at(state, 0));
      points_.fill_lookup_tables(i, state.traits, &space_.lookup_tables[q * code_bytes_ * 32],
                                 space_.queries[q]);
      has_excess_ |= state.traits.excess_bonus != 0;
    }
  }

  // Returns a limit with at least `wanted` scores at or below it. The scores are split into n
  // groups. The largest of the groups' minima has at least n scores at or below it, and usually
  // about n ln n.
  float nearby_limit(const float* scores, size_t wanted) const {
    alignas(64) float minima[kCentroidGroup];
    kernels().lane_minima(scores, finder_.codec_.centroids().stride(), minima);
    size_t n = kCentroidGroup;
    for (; n / 2 >= std::max<size_t>(16, wanted + wanted / 2); n /= 2)
      for (size_t i = 0; i < n / 2; ++i) minima[i] = std::min(minima[i], minima[i + n / 2]);
    const float limit = Eigen::Map<Eigen::VectorXf>(minima, n).maxCoeff();
    if (wanted <= n || kernels().count_at_or_below(scores, n_lists_, limit) >= 2 * wanted)
      return limit;
    return 6 * wanted < n_lists_ ? limit_keeping(scores, n_lists_, 3 * wanted, 6 * wanted)
                                 : kInfinity;
  }

  void keep_nearby(const float* scores, ProbeState& state) {
    TaggedValues& lists = space_.nearby_lists;
    state.begin = lists.size();
    lists.resize(state.begin + n_lists_);
    uint32_t* nearby = lists.tags() + state.begin;
    const float limit = std::min(nearby_limit(scores, n_to_order(state)), FLT_MAX);
    state.n_nearby = kernels().find_at_or_below(scores, n_lists_, limit, nearby);
    state.n_sorted = 0;
    std::transform(nearby, nearby + state.n_nearby, lists.values() + state.begin,
                   [&](uint32_t list) { return scores[list]; });
    lists.resize(state.begin + state.n_nearby);
  }

  void sort_nearby(ProbeState& state) {
    const size_t first = state.begin + state.n_sorted, wanted = n_to_order(state);
    if (wanted > state.n_sorted)
      state.n_sorted +=
          sort_smallest(space_.nearby_lists.values() + first, space_.nearby_lists.tags() + first,
                        state.n_nearby - state.n_sorted, wanted - state.n_sorted);
  }

  uint32_t list_at(const ProbeState& state, size_t rank) const {
    return space_.nearby_lists.tags()[state.begin + rank];
  }

  // ---- Deciding when a query has probed enough ----

  // Returns the hits that the miss predictor should see. Under "ip", rows with an excess rank first
  // on an optimistic bound that few of them attain, so they say little about where the neighbours
  // are. They are included only if there are too few other hits.
  std::pair<std::span<const float>, const uint32_t*> evidence_hits(const ProbeState& state,
                                                                   const ListQuery& query) {
    const StopRule& rule = finder_.probing_.rule;
    TaggedValues& without_excess = space_.hits_without_excess;
    without_excess.resize(0);
    for (size_t i = 0; by_product_ && i < query.size && without_excess.size() < rule.n_hits; ++i) {
      const bool may_have_excess =
          bounds_[n_lists_ + list_at(state, query.tags[i] >> tag_shift_)] > 0;
      const auto [part, slot] = locate(state, query.tags[i]);
      if (!may_have_excess || part->segment->lists.excesses[slot] == 0)
        without_excess.push(query.estimates[i], query.tags[i]);
    }
    if (2 * without_excess.size() > rule.n_hits)
      return {{without_excess.values(), without_excess.size()}, without_excess.tags()};
    return {{query.estimates, std::min<size_t>(query.size, rule.n_hits)}, query.tags};
  }

  // Under "ip", inverted lists with an excess rank first, so the best ordinary lists may all be
  // still unprobed. If the last probed list has an excess, this returns its score, and otherwise
  // NaN.
  float last_bound(const ProbeState& state) const {
    const size_t last = state.n_probed - 1;
    return by_product_ && bounds_[n_lists_ + list_at(state, last)] > 0
               ? space_.nearby_lists.values()[state.begin + last]
               : std::numeric_limits<float>::quiet_NaN();
  }

  // Asks the stop rule about one query, and sets its next check if it must go on.
  bool is_done(uint32_t q) {
    ProbeState& state = space_.states[q];
    ListQuery& query = space_.queries[q];
    sort_smallest(query.estimates, query.tags, query.size, query.wanted);
    if (query.size >= query.wanted) query.limit = query.estimates[(query.size = query.wanted) - 1];
    const Stage& stage = finder_.probing_;
    const size_t number = task_.first_query + q;
    stage.record(number, Stage::kRows, state.n_slots);
    if (state.n_probed < std::min(state.next_check, n_ranked())) {
      stage.record(number, Stage::kUnfinished, 1);  // tag bits ran out, or scores overflowed
      return true;
    }
    const auto [distances, tags] = evidence_hits(state, query);
    state.next_check =
        stage.next_check(number,
                         {.distances = distances,
                          .tags = tags,
                          .tag_shift = tag_shift_,
                          .scores = {space_.nearby_lists.values() + state.begin, state.n_sorted},
                          .n_examined = state.n_probed,
                          .n_units = n_ranked(),
                          .offset = by_product_ ? std::numeric_limits<float>::quiet_NaN()
                                                : state.traits.score_offset,
                          .scale = Evidence::kEstimated,
                          .last_estimate = last_bound(state),
                          .optimism = state.traits.excess_bonus * state.traits.excess_bonus / 2},
                         stage.rule.max_units);
    if (state.next_check > state.n_probed && query.limit < FLT_MAX) {
      query.wanted = uint32_t(kMaxWidening * n_kept_);
      query.room = uint32_t(query.wanted + n_kept_ + 16);
    }
    return state.next_check <= state.n_probed;
  }

  // ---- Scanning the inverted lists ----

  // Returns how many lists the query will have probed at the end of this round.
  size_t round_end(const ProbeState& state, size_t end) const {
    return std::max(state.n_probed, std::min({end, state.next_check, state.n_sorted, max_probes_}));
  }

  // Groups this round's probes into runs that share an inverted list, and returns where each list's
  // run begins. A few queries share too few lists to gain from that, so each of their probes is a
  // run of its own, and the result is empty.
  std::vector<uint32_t> plan_runs(std::span<const uint32_t> queries, size_t end) {
    std::vector<uint32_t> firsts(queries.size() < kMinQueriesToGroup ? 0 : n_lists_);
    run_lists_.clear();
    for (uint32_t q : queries) {
      const ProbeState& state = space_.states[q];
      const uint32_t* ranked = space_.nearby_lists.tags() + state.begin;
      const std::span probed(ranked + state.n_probed, ranked + round_end(state, end));
      if (firsts.empty())
        run_lists_.insert(run_lists_.end(), probed.begin(), probed.end());
      else
        for (uint32_t list : probed) ++firsts[list];
    }
    run_ends_.resize(firsts.empty() ? run_lists_.size() : n_lists_);
    if (firsts.empty()) {
      std::iota(run_ends_.begin(), run_ends_.end(), 1);
      return firsts;
    }
    run_lists_.resize(n_lists_);
    size_t n_runs = 0;
    for (uint32_t list = 0, n_probes = 0; list < n_lists_; ++list) {
      const uint32_t count = std::exchange(firsts[list], n_probes);
      run_lists_[n_runs] = list;
      run_ends_[n_runs] = n_probes += count;
      n_runs += count > 0;
    }
    run_lists_.resize(n_runs);
    return firsts;
  }

  // Runs one round: probes each query's lists up to its next check, or until it has probed `end`.
  void scan(std::span<const uint32_t> queries, size_t end) {
    std::vector<uint32_t> next = plan_runs(queries, end);
    const size_t n_probes = run_lists_.empty() ? 0 : run_ends_[run_lists_.size() - 1];
    ListProbe *probes = with_room(space_.probes, n_probes), *unsorted = probes;
    for (uint32_t q : queries) {
      ProbeState& state = space_.states[q];
      const uint32_t* ranked = space_.nearby_lists.tags() + state.begin;
      const float* scores = space_.nearby_lists.values() + state.begin;
      const size_t first = state.n_probed, last = state.n_probed = round_end(state, end);
      for (size_t rank = first; rank < last; ++rank) {
        const uint32_t list = ranked[rank];
        const float bonus = by_product_ ? state.traits.factor_bonus * bounds_[list] +
                                              state.traits.excess_bonus * bounds_[n_lists_ + list]
                                        : 0;
        *(next.empty() ? unsorted++ : probes + next[list]++) = {q, scores[rank] + bonus,
                                                                uint32_t(rank << tag_shift_)};
      }
      for (const Part& part : parts_)
        state.n_slots +=
            std::transform_reduce(ranked + first, ranked + last, size_t{0}, std::plus(),
                                  [&](uint32_t list) { return part.segment->lists.size(list); });
    }
    n_earlier_.assign(run_lists_.size(), 0);
    for (const Part& part : parts_) scan_part(part, probes, probes + n_probes);
  }

  void scan_part(const Part& part, const ListProbe* probes, const ListProbe* probes_end) {
    const InvertedLists& lists = part.segment->lists;
    const bool filtered = !task_.snapshot.lists_are_all_eligible();
    for (size_t i = 0, begin = 0; i < run_lists_.size(); begin = run_ends_[i++]) {
      if (i % 64 == 63) task_.job.checkpoint();
      const size_t first = lists.starts[run_lists_[i]], size = lists.size(run_lists_[i]);
      if (size == 0) continue;
      const size_t following = run_lists_[std::min(i + 1, run_lists_.size() - 1)];
      kernels().scan_list({.codes = lists.codes + first * code_bytes_,
                           .constants = lists.constants + first,
                           .factors = lists.factors + first,
                           .excesses = has_excess_ ? lists.excesses + first : nullptr,
                           .rows = lists.rows + first,
                           .n_slots = size,
                           .code_bytes = code_bytes_,
                           .first_tag = n_earlier_[i],
                           .eligible = filtered ? part.mask : nullptr,
                           .next_first = ptrdiff_t(lists.starts[following]) - ptrdiff_t(first),
                           .next_size = lists.size(following),
                           .probes_end = probes_end,
                           .queries = space_.queries.data(),
                           .shrink =
                               [](ListQuery& query) {
                                 keep_best(query, query.wanted, query.wanted + query.wanted / 4);
                               }},
                          probes + begin, run_ends_[i] - begin);
      n_earlier_[i] += uint32_t(size);
    }
  }

  // ---- Rescoring, which this finder does in place of the pipeline ----

  // Returns the part that holds a hit, and the hit's slot there.
  std::pair<const Part*, size_t> locate(const ProbeState& state, uint32_t tag) const {
    const uint32_t list = list_at(state, tag >> tag_shift_);
    size_t place = tag & ((1u << tag_shift_) - 1);
    const Part* part = parts_.data();
    for (; place >= part->segment->lists.size(list); ++part)
      place -= part->segment->lists.size(list);
    return {part, part->segment->lists.starts[list] + place};
  }

  // Estimates are noisy, but a query that equals a stored row must find it. Such a row is in the
  // query's nearest inverted list and has the query's own factor, so rows like that go to the front
  // of the shortlist.
  void promote_duplicates(const ProbeState& state, Shortlist& shortlist) const {
    TaggedValues& candidates = shortlist.candidates;
    const size_t list = list_at(state, 0),
                 max_duplicates =
                     std::min(finder_.rescoring_.rule.k + kFalseDuplicates, kMaxHitsPerStep);
    const float factor = state.traits.own_factor, margin = kDuplicateTolerance * factor;
    size_t first_tag = 0;
    for (const Part& part : parts_) {
      const InvertedLists& lists = part.segment->lists;
      const size_t first = lists.starts[list], size = lists.size(list);
      const bool any =
          kernels().count_at_or_below(lists.factors + first, size, factor + margin) >
          kernels().count_at_or_below(lists.factors + first, size, factor - margin - FLT_MIN);
      for (size_t slot = first;
           any && slot < first + size && shortlist.n_duplicates < max_duplicates; ++slot) {
        if (std::abs(lists.factors[slot] - factor) > margin || lists.constants[slot] == kInfinity ||
            !part.eligible(lists.rows[slot]))
          continue;
        const auto tag = uint32_t(first_tag + slot - first);
        const size_t at = std::find(candidates.tags(), candidates.tags() + candidates.size(), tag) -
                          candidates.tags();
        if (at == candidates.size()) candidates.push(candidates.values()[at - 1], tag);
        std::rotate(candidates.tags() + shortlist.n_duplicates++, candidates.tags() + at,
                    candidates.tags() + at + 1);
      }
      first_tag += size;
    }
  }

  // Each of the two loops runs over many queries, so that their cache misses overlap.
  void fill_shortlists(size_t begin, std::span<Shortlist> shortlists) const {
    for (size_t i = 0; i < shortlists.size(); ++i) {
      const ProbeState& state = space_.states[begin + i];
      const ListQuery& query = space_.queries[begin + i];
      TaggedValues& candidates = shortlists[i].candidates;
      const bool checks_duplicates = !by_product_ && query.size > 0;
      if (checks_duplicates) {
        const InvertedLists& lists = parts_[0].segment->lists;
        for (size_t slot = 0, list = list_at(state, 0); slot < lists.size(list); slot += 16)
          __builtin_prefetch(lists.factors + lists.starts[list] + slot);
      }
      candidates.resize(
          std::min<size_t>(query.size, query.wanted > n_kept_ ? query.wanted : n_shortlisted_));
      shortlists[i].is_complete = query.limit == FLT_MAX && candidates.size() == query.size;
      std::copy_n(query.estimates, candidates.size(), candidates.values());
      std::copy_n(query.tags, candidates.size(), candidates.tags());
    }
    for (size_t i = 0; i < shortlists.size(); ++i) {
      const ProbeState& state = space_.states[begin + i];
      TaggedValues& candidates = shortlists[i].candidates;
      shortlists[i].n_duplicates = 0;
      shortlists[i].score_offset = state.traits.score_offset;
      if (!by_product_ && candidates.size() > 0) promote_duplicates(state, shortlists[i]);
      for (uint32_t& tag : std::span(candidates.tags(), candidates.size())) {
        const auto [part, slot] = locate(state, tag);
        tag = uint32_t(part->first + part->segment->lists.rows[slot]);
      }
    }
  }

  void rescore() {
    const ExactDistances exact(task_.snapshot, finder_.queries_);
    ShortlistRescorer rescorer(task_.snapshot, exact, finder_.rescoring_);
    const size_t step = std::clamp<size_t>(4096 / n_shortlisted_, 1, kMaxQueriesToRescore);
    if (space_.shortlists.size() < step) space_.shortlists.resize(step);
    for (size_t q = 0; q < n_queries_; q += step) {
      if (q > 0) task_.checkpoint();
      const size_t n = std::min(step, n_queries_ - q);
      const std::span<Shortlist> shortlists = std::span(space_.shortlists).first(n);
      fill_shortlists(q, shortlists);
      rescorer.run(task_.first_query + q, shortlists, task_.collectors.subspan(q, n));
    }
    if (parts_.size() < task_.snapshot.parts().size()) search_write_buffer(exact);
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
  Task& task_;
  Workspace& space_;
  const std::span<const Part> parts_;
  const size_t n_queries_, n_lists_, code_bytes_, n_shortlisted_, n_kept_;
  const bool by_product_;
  IvfCodec::Queries points_;
  unsigned tag_shift_;
  size_t max_probes_;
  bool has_excess_ = false;
  Eigen::ArrayXf bounds_;  // InvertedLists::bounds over all the parts
  std::vector<float> gathered_;
  // For each run of probes, these hold its inverted list, its end, and the number of that list's
  // slots in the parts already scanned.
  std::vector<uint32_t> run_lists_, run_ends_, n_earlier_;
};

double IvfFinder::nanoseconds() const {
  return costs::ivf_query(snapshot_.n_rows(), codec_.centroids().size(), codec_.n_bits(),
                          codec_.dim(), probing_.rule.min_units, rescoring_.rule.min_units);
}

size_t IvfFinder::block() const {
  return std::clamp<size_t>((size_t{1} << 18) / rescoring_.rule.max_units, 1, 2048);
}

void IvfFinder::find(Task& task) const {
  // The workspace is moved out, because a signal handler may start a search in the middle of this
  // one.
  thread_local Workspace kept;
  Workspace space = std::move(kept);
  Search(*this, task, space).run();
  if (std::max({size_t(space.estimates.size()), size_t(space.probes.size()),
                space.nearby_lists.size()}) <= Workspace::kMaxKeptValues)
    kept = std::move(space);
}

}  // namespace bitkin
