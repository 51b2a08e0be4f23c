#include "bitkin/ivf/finder.h"

#include <cfloat>
#include <cmath>
#include <numeric>
#include <utility>

#include "bitkin/rescore/exact.h"
#include "bitkin/rescore/shortlist.h"

namespace bitkin {
namespace {

constexpr size_t kOverflow = 64;                           // hits that one step of the scan can add
constexpr size_t kMinRegrouped = 8, kRescoredAtOnce = 32;  // queries
// After its first check a query keeps all the hits within its limit, up to this many shortlists.
// One that finds many more in later lists is hard, and would otherwise have to be searched again.
constexpr size_t kMaxWidening = 4;
// A row and a query that equals it may be rounded differently on their way to a code.
constexpr float kTwinTolerance = 2e-5f;
constexpr size_t kChanceTwins = 16;  // other rows whose factors are that near

template <class T>
using Buffer = Eigen::Matrix<T, Eigen::Dynamic, 1>;  // aligned, and not cleared

// One query's way through the lists.
struct Route {
  IvfCodec::Queries::Traits traits = {};
  // Its nearest lists and their scores are a run of Workspace::lists, sorted as far as it needs.
  size_t begin = 0, n_nearby = 0, n_sorted = 0;
  size_t n_probed = 0, next_check = 0, n_slots = 0;
};

// Fresh pages cost a batch a tenth of its time, so each thread keeps its largest arrays.
struct Workspace {
  static constexpr size_t kMostKept = size_t{1} << 21;  // values in one array

  Buffer<uint8_t> tables;
  Buffer<float> estimates;
  Buffer<uint32_t> tags;
  std::vector<ListQuery> queries;
  std::vector<Route> routes;
  Buffer<ListProbe> visits;
  TaggedValues lists, plain_hits;
  std::vector<Shortlist> shortlists;
};

template <class T>
T* at_least(Buffer<T>& buffer, size_t size) {
  if (size_t(buffer.size()) < size) resize(buffer, size);
  return buffer.data();
}

}  // namespace

// A hit's tag is the rank of its list for the query, and below that its place in the list.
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
        points_(finder.codec_, std::min(n_queries_, IvfCodec::Queries::kMost)) {
    size_t largest = 0;
    for (const Part& part : parts_) largest += part.segment->lists.largest;
    tag_shift_ = std::clamp<unsigned>(std::bit_width(largest), 1, 31);
    max_probes_ = largest >> 31 ? 0 : std::min(n_lists_, size_t{1} << (32 - tag_shift_));
    if (by_product_) {
      bounds_.setZero(2 * n_lists_);
      for (const Part& part : parts_)
        bounds_ =
            bounds_.max(Eigen::Map<const Eigen::ArrayXf>(part.segment->lists.bounds, 2 * n_lists_));
    }

    const size_t capacity = round_up((kMaxWidening + 1) * n_kept_ + 16 + kOverflow + kReadPast, 16);
    float* estimates = at_least(space.estimates, n_queries_ * capacity);
    uint32_t* tags = at_least(space.tags, n_queries_ * capacity);
    at_least(space.tables, n_queries_ * code_bytes_ * 32);
    space.lists.resize(0);
    space.routes.assign(n_queries_, {.next_check = finder.probing_.rule.min_units});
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
    // The nearest list comes first, and sets a limit that keeps the others' hits few.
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
  // The predictor looks at the scores of half as many lists again.
  size_t n_to_order(const Route& route) const {
    return std::min(n_lists_, route.next_check + route.next_check / 2 + 1);
  }

  void order_lists(std::span<const uint32_t> queries) {
    uint32_t waiting[IvfCodec::Queries::kMost];
    size_t n_waiting = 0;
    for (uint32_t q : queries) {
      if (space_.routes[q].n_nearby >= n_to_order(space_.routes[q]))
        sort_nearby(space_.routes[q]);
      else
        waiting[n_waiting++] = q;
      if (n_waiting == std::size(waiting) || (n_waiting > 0 && q == queries.back()))
        score_lists({waiting, std::exchange(n_waiting, 0)});
    }
  }

  // Few queries go past their nearby lists, so scoring again is cheaper than keeping every score.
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
      Route& route = space_.routes[q];
      if (by_product_) {
        route.traits = points_.traits_by_product(i);
        Eigen::Map<Eigen::ArrayXf>(points_.scores(i), n_lists_) -=
            route.traits.factor_bonus * bounds_.head(n_lists_) +
            route.traits.excess_bonus * bounds_.tail(n_lists_);
      }
      keep_nearby(points_.scores(i), route);
      sort_nearby(route);
      if (route.n_probed > 0) continue;
      if (!by_product_ && route.n_sorted > 0)
        route.traits = points_.traits_by_distance(i, list_at(route, 0));
      points_.fill(i, route.traits, &space_.tables[q * code_bytes_ * 32], space_.queries[q]);
      has_excess_ |= route.traits.excess_bonus != 0;
    }
  }

  // The worst of n minima has at least n scores within it, and mostly about n ln n.
  float nearby_limit(const float* scores, size_t wanted) const {
    alignas(64) float minima[kCentroidGroup];
    kernels().lane_minima(scores, finder_.codec_.centroids().stride(), minima);
    size_t n = kCentroidGroup;
    for (; n / 2 >= std::max<size_t>(16, wanted + wanted / 2); n /= 2)
      for (size_t i = 0; i < n / 2; ++i) minima[i] = std::min(minima[i], minima[i + n / 2]);
    const float limit = Eigen::Map<Eigen::VectorXf>(minima, n).maxCoeff();
    if (wanted <= n || kernels().count_at_most(scores, n_lists_, limit) >= 2 * wanted) return limit;
    return 6 * wanted < n_lists_ ? limit_keeping(scores, n_lists_, 3 * wanted, 6 * wanted)
                                 : kInfinity;
  }

  void keep_nearby(const float* scores, Route& route) {
    TaggedValues& lists = space_.lists;
    route.begin = lists.size();
    lists.resize(route.begin + n_lists_);
    uint32_t* nearby = lists.tags() + route.begin;
    route.n_nearby =
        kernels().find_at_most(scores, n_lists_, nearby_limit(scores, n_to_order(route)), nearby);
    route.n_sorted = 0;
    std::transform(nearby, nearby + route.n_nearby, lists.values() + route.begin,
                   [&](uint32_t list) { return scores[list]; });
    lists.resize(route.begin + route.n_nearby);
  }

  void sort_nearby(Route& route) {
    const size_t first = route.begin + route.n_sorted, wanted = n_to_order(route);
    if (wanted > route.n_sorted)
      route.n_sorted += sort_least(space_.lists.values() + first, space_.lists.tags() + first,
                                   route.n_nearby - route.n_sorted, wanted - route.n_sorted);
  }

  uint32_t list_at(const Route& route, size_t rank) const {
    return space_.lists.tags()[route.begin + rank];
  }

  // Under "ip", rows with an excess rank first on a bound that few of them meet, so they say little
  // of where the neighbours are. They count only if there are too few others.
  std::pair<std::span<const float>, const uint32_t*> telling_hits(const Route& route,
                                                                  const ListQuery& query) {
    const StopRule& rule = finder_.probing_.rule;
    TaggedValues& plain = space_.plain_hits;
    plain.resize(0);
    for (size_t i = 0; by_product_ && i < query.size && plain.size() < rule.n_hits; ++i) {
      const bool may_have_excess =
          bounds_[n_lists_ + list_at(route, query.tags[i] >> tag_shift_)] > 0;
      const auto [part, slot] = locate(route, query.tags[i]);
      if (!may_have_excess || part->segment->lists.excesses[slot] == 0)
        plain.push(query.estimates[i], query.tags[i]);
    }
    if (2 * plain.size() > rule.n_hits) return {{plain.values(), plain.size()}, plain.tags()};
    return {{query.estimates, std::min<size_t>(query.size, rule.n_hits)}, query.tags};
  }

  // Under "ip", lists with an excess come first, and the best of the others may all lie beyond
  // them.
  float last_bound(const Route& route) const {
    const size_t last = route.n_probed - 1;
    return by_product_ && bounds_[n_lists_ + list_at(route, last)] > 0
               ? space_.lists.values()[route.begin + last]
               : std::numeric_limits<float>::quiet_NaN();
  }

  bool is_done(uint32_t q) {
    Route& route = space_.routes[q];
    ListQuery& query = space_.queries[q];
    sort_least(query.estimates, query.tags, query.size, query.wanted);
    if (query.size >= query.wanted) query.limit = query.estimates[(query.size = query.wanted) - 1];
    const Stage& stage = finder_.probing_;
    const size_t number = task_.first_query + q;
    stage.record(number, Stage::kRows, route.n_slots);
    if (route.n_probed < std::min(route.next_check, n_lists_)) {
      stage.record(number, Stage::kUnfinished, 1);  // its tags have run out, or its scores overflow
      return true;
    }
    const auto [distances, tags] = telling_hits(route, query);
    route.next_check =
        stage.next_check(number,
                         {.distances = distances,
                          .tags = tags,
                          .tag_shift = tag_shift_,
                          .scores = {space_.lists.values() + route.begin, route.n_sorted},
                          .n_examined = route.n_probed,
                          .n_units = n_lists_,
                          .offset = by_product_ ? std::numeric_limits<float>::quiet_NaN()
                                                : route.traits.score_offset,
                          .scale = Evidence::kEstimated,
                          .last_estimate = last_bound(route),
                          .optimism = route.traits.excess_bonus * route.traits.excess_bonus / 2},
                         stage.rule.max_units);
    if (route.next_check > route.n_probed && query.limit < FLT_MAX) {
      query.wanted = uint32_t(kMaxWidening * n_kept_);
      query.room = uint32_t(query.wanted + n_kept_ + 16);
    }
    return route.next_check <= route.n_probed;
  }

  size_t round_end(const Route& route, size_t end) const {
    return std::max(route.n_probed, std::min({end, route.next_check, route.n_sorted, max_probes_}));
  }

  // Makes runs of visits to one list, and returns where each list's run begins. A few queries share
  // too little for that, so each of their visits is a run, and this is empty.
  std::vector<uint32_t> plan_runs(std::span<const uint32_t> queries, size_t end) {
    std::vector<uint32_t> firsts(queries.size() < kMinRegrouped ? 0 : n_lists_);
    lists_.clear();
    for (uint32_t q : queries) {
      const Route& route = space_.routes[q];
      const uint32_t* lists = space_.lists.tags() + route.begin;
      const std::span probed(lists + route.n_probed, lists + round_end(route, end));
      if (firsts.empty())
        lists_.insert(lists_.end(), probed.begin(), probed.end());
      else
        for (uint32_t list : probed) ++firsts[list];
    }
    ends_.resize(firsts.empty() ? lists_.size() : n_lists_);
    if (firsts.empty()) {
      std::iota(ends_.begin(), ends_.end(), 1);
      return firsts;
    }
    lists_.resize(n_lists_);
    size_t n_runs = 0;
    for (uint32_t list = 0, n_visits = 0; list < n_lists_; ++list) {
      const uint32_t count = std::exchange(firsts[list], n_visits);
      lists_[n_runs] = list;
      ends_[n_runs] = n_visits += count;
      n_runs += count > 0;
    }
    lists_.resize(n_runs);
    return firsts;
  }

  // Probes each query's lists up to its next check, or up to `end` of them.
  void scan(std::span<const uint32_t> queries, size_t end) {
    std::vector<uint32_t> next = plan_runs(queries, end);
    const size_t n_visits = lists_.empty() ? 0 : ends_[lists_.size() - 1];
    ListProbe *visits = at_least(space_.visits, n_visits), *unsorted = visits;
    for (uint32_t q : queries) {
      Route& route = space_.routes[q];
      const uint32_t* lists = space_.lists.tags() + route.begin;
      const float* scores = space_.lists.values() + route.begin;
      const size_t first = route.n_probed, last = route.n_probed = round_end(route, end);
      for (size_t rank = first; rank < last; ++rank) {
        const uint32_t list = lists[rank];
        const float bonus = by_product_ ? route.traits.factor_bonus * bounds_[list] +
                                              route.traits.excess_bonus * bounds_[n_lists_ + list]
                                        : 0;
        *(next.empty() ? unsorted++ : visits + next[list]++) = {q, scores[rank] + bonus,
                                                                uint32_t(rank << tag_shift_)};
      }
      for (const Part& part : parts_)
        route.n_slots +=
            std::transform_reduce(lists + first, lists + last, size_t{0}, std::plus(),
                                  [&](uint32_t list) { return part.segment->lists.size(list); });
    }
    n_earlier_.assign(lists_.size(), 0);
    for (const Part& part : parts_) scan_part(part, visits, visits + n_visits);
  }

  void scan_part(const Part& part, const ListProbe* visits, const ListProbe* visits_end) {
    const InvertedLists& slots = part.segment->lists;
    const bool filtered = task_.snapshot.n_eligible() < task_.snapshot.n_rows();
    for (size_t i = 0, begin = 0; i < lists_.size(); begin = ends_[i++]) {
      if (i % 64 == 63) task_.job.checkpoint();
      const size_t first = slots.starts[lists_[i]], size = slots.size(lists_[i]);
      if (size == 0) continue;
      const size_t following = lists_[std::min(i + 1, lists_.size() - 1)];
      kernels().scan_list({.codes = slots.codes + first * code_bytes_,
                           .constants = slots.constants + first,
                           .factors = slots.factors + first,
                           .excesses = has_excess_ ? slots.excesses + first : nullptr,
                           .rows = slots.rows + first,
                           .n_slots = size,
                           .code_bytes = code_bytes_,
                           .first_tag = n_earlier_[i],
                           .eligible = filtered ? part.mask : nullptr,
                           .next_first = ptrdiff_t(slots.starts[following]) - ptrdiff_t(first),
                           .next_size = slots.size(following),
                           .visits_end = visits_end,
                           .queries = space_.queries.data(),
                           .shrink =
                               [](ListQuery& query) {
                                 keep_best(query, query.wanted, query.wanted + query.wanted / 4);
                               }},
                          visits + begin, ends_[i] - begin);
      n_earlier_[i] += uint32_t(size);
    }
  }

  // The part that holds a hit, and its slot there.
  std::pair<const Part*, size_t> locate(const Route& route, uint32_t tag) const {
    const uint32_t list = list_at(route, tag >> tag_shift_);
    size_t place = tag & ((1u << tag_shift_) - 1);
    const Part* part = parts_.data();
    for (; place >= part->segment->lists.size(list); ++part)
      place -= part->segment->lists.size(list);
    return {part, part->segment->lists.starts[list] + place};
  }

  // Estimates are noisy, but a stored row as the query must find itself. It is in the query's
  // nearest list with the query's own factor, so such rows go to the front of the shortlist.
  void add_twins(const Route& route, Shortlist& shortlist) const {
    TaggedValues& candidates = shortlist.candidates;
    const size_t list = list_at(route, 0),
                 most = std::min(finder_.rescoring_.rule.k + kChanceTwins, kOverflow);
    const float factor = route.traits.own_factor, margin = kTwinTolerance * factor;
    size_t first_tag = 0;
    for (const Part& part : parts_) {
      const InvertedLists& slots = part.segment->lists;
      const size_t first = slots.starts[list], size = slots.size(list);
      const bool any =
          kernels().count_at_most(slots.factors + first, size, factor + margin) >
          kernels().count_at_most(slots.factors + first, size, factor - margin - FLT_MIN);
      for (size_t slot = first; any && slot < first + size && shortlist.n_twins < most; ++slot) {
        if (std::abs(slots.factors[slot] - factor) > margin || slots.constants[slot] == kInfinity ||
            !part.eligible(slots.rows[slot]))
          continue;
        const auto tag = uint32_t(first_tag + slot - first);
        const size_t at = std::find(candidates.tags(), candidates.tags() + candidates.size(), tag) -
                          candidates.tags();
        if (at == candidates.size()) candidates.push(candidates.values()[at - 1], tag);
        std::rotate(candidates.tags() + shortlist.n_twins++, candidates.tags() + at,
                    candidates.tags() + at + 1);
      }
      first_tag += size;
    }
  }

  // Each step runs over many queries, so that the cache misses of one hide behind the next.
  void fill_shortlists(size_t begin, std::span<Shortlist> shortlists) const {
    for (size_t i = 0; i < shortlists.size(); ++i) {
      const Route& route = space_.routes[begin + i];
      const ListQuery& query = space_.queries[begin + i];
      TaggedValues& candidates = shortlists[i].candidates;
      const bool has_twins = !by_product_ && query.size > 0;
      if (has_twins) {
        const InvertedLists& slots = parts_[0].segment->lists;
        for (size_t slot = 0, list = list_at(route, 0); slot < slots.size(list); slot += 16)
          __builtin_prefetch(slots.factors + slots.starts[list] + slot);
      }
      candidates.resize(
          std::min<size_t>(query.size, query.wanted > n_kept_ ? query.wanted : n_shortlisted_));
      shortlists[i].is_complete = query.limit == FLT_MAX && candidates.size() == query.size;
      std::copy_n(query.estimates, candidates.size(), candidates.values());
      std::copy_n(query.tags, candidates.size(), candidates.tags());
    }
    for (size_t i = 0; i < shortlists.size(); ++i) {
      const Route& route = space_.routes[begin + i];
      TaggedValues& candidates = shortlists[i].candidates;
      shortlists[i].n_twins = 0;
      shortlists[i].score_offset = route.traits.score_offset;
      if (!by_product_ && candidates.size() > 0) add_twins(route, shortlists[i]);
      for (uint32_t& tag : std::span(candidates.tags(), candidates.size())) {
        const auto [part, slot] = locate(route, tag);
        tag = uint32_t(part->first + part->segment->lists.rows[slot]);
      }
    }
  }

  void rescore() {
    const ExactDistances exact(task_.snapshot, finder_.queries_);
    ShortlistRescorer rescorer(task_.snapshot, exact, finder_.rescoring_);
    const size_t step = std::clamp<size_t>(4096 / n_shortlisted_, 1, kRescoredAtOnce);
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

  // The newest few rows have no codes yet, so every query gets their true distances.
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
  // For each run of visits: its list, its end, and that list's slots in the parts already scanned.
  std::vector<uint32_t> lists_, ends_, n_earlier_;
};

double IvfFinder::nanoseconds() const {
  const double rows = 2.0 * double(probing_.rule.min_units) * double(snapshot_.n_rows()) /
                      double(codec_.centroids().size());
  return 3000 + 0.002 * rows * double(codec_.n_bits()) +
         2.0 * double(rescoring_.rule.min_units) * (20 + 0.1 * double(codec_.dim()));
}

size_t IvfFinder::block() const {
  return std::clamp<size_t>((size_t{1} << 18) / rescoring_.rule.max_units, 1, 2048);
}

void IvfFinder::find(Task& task) const {
  // Taken rather than borrowed: a signal handler may search in the middle of a search.
  thread_local Workspace kept;
  Workspace space = std::move(kept);
  Search(*this, task, space).run();
  if (std::max({size_t(space.estimates.size()), size_t(space.visits.size()), space.lists.size()}) <=
      Workspace::kMostKept)
    kept = std::move(space);
}

}  // namespace bitkin
