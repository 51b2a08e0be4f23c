#include "bitkin/code_lists/finder.h"

#include <cfloat>
#include <cmath>
#include <numeric>

#include "bitkin/codes/blocks.h"
#include "bitkin/costs.h"
#include "bitkin/search/selection.h"

namespace bitkin {
namespace {

constexpr size_t kRunProbes = 12, kRunRows = 8 * kBlockRows;  // the most in one call of the kernel
constexpr size_t kMinProbesToGroup = 256;
constexpr float kScatterDeviations = 2.5f;  // set by hand on the late rows in test_binary_recall.py

// One query's probe of one inverted list.
struct Probe {
  uint32_t list, query, first_tag;
};

// Page faults on fresh memory cost a batch a tenth of its time, so each thread keeps these between
// searches.
struct Workspace {
  static constexpr size_t kMaxKeptValues = size_t{1} << 21;  // values in one array

  TaggedValues hits, scores;
  TaggedValues nearby;  // the scores and numbers of lists, query by query
  std::vector<Probe> probes, grouped;
};

// Scans inverted lists for a task's queries.
class ListScanner {
 public:
  ListScanner(Task& task, CodeListFinder::Queries queries)
      : task_(task),
        code_bytes_(task.snapshot.schema().code_bytes()),
        codes_(queries.codes ? queries.codes + task.first_query * code_bytes_ : nullptr),
        is_filtered_(task.snapshot.n_eligible() < task.snapshot.n_rows()) {
    const size_t n_bits = task.snapshot.schema().n_bits;
    for (size_t q = 0; !codes_ && q < task.collectors.size(); ++q)
      floats_.emplace_back(queries.floats + (task.first_query + q) * n_bits, n_bits);
  }

  // Calls take(probe, first, lanes, distance) for blocks of the list that the probes share. Bit i
  // of `lanes` is set if the list's row first + i is eligible and may be within bound(probe), and
  // distance(i) gives its distance. `next` is the list to prefetch.
  template <class Bound, class Take>
  void scan(const Part& part, std::span<const Probe> probes, size_t next, Bound bound, Take take) {
    const CodeLists& lists = part.segment->code_lists;
    const size_t list = probes[0].list, start = lists.starts[list], size = lists.size(list);
    const size_t next_size = lists.size(next);
    for (size_t first = 0, run; first < size; first += run) {
      // Bounds are renewed between runs. That is urgent while every row passes, and for a float
      // query, whose distances are slow to compute.
      run = !codes_ ? kBlockRows : bound(probes[0]) > 65535 ? 2 * kBlockRows : kRunRows;
      const size_t n_rows = std::min(run, size - first), n_ahead = std::min(first, next_size);
      for (size_t done = 0; done < probes.size(); done += kRunProbes) {
        const size_t n = std::min(kRunProbes, probes.size() - done);
        BlockQuery queries[kRunProbes];
        for (size_t i = 0; i < n; ++i)
          queries[i] = within(probes[done + i].query, bound(probes[done + i]));
        const CodeListReport* end = kernels().scan_code_list(
            {lists.codes + (start + first) * code_bytes_, n_rows, code_bytes_, bool(codes_),
             lists.codes + (lists.starts[next] + n_ahead) * code_bytes_, next_size - n_ahead},
            queries, n, reports_);
        for (const CodeListReport* report = reports_; report != end; ++report) {
          const Probe probe = probes[done + report->rows.query];
          const size_t block = first + report->rows.first_row;
          uint64_t passed = report->rows.passed;
          for (uint64_t lanes = is_filtered_ ? passed : 0; lanes; lanes &= lanes - 1) {
            const size_t lane = std::countr_zero(lanes);
            passed ^= uint64_t(!part.eligible(lists.rows[start + block + lane])) << lane;
          }
          const uint8_t* codes = lists.codes + (start + block) * code_bytes_;
          if (codes_)
            take(probe, block, passed, [&](size_t i) { return float(report->sums[i % 2][i / 2]); });
          else
            take(probe, block, passed, [&](size_t i) {
              return floats_[probe.query].exact(codes + i, std::min(kBlockRows, size - block));
            });
        }
        if ((n_scanned_ += n * n_rows * code_bytes_) > size_t{1} << 26) {
          n_scanned_ = 0;
          task_.checkpoint();
        }
      }
    }
  }

  // Offers the rows of one list to the collectors of the queries that probe it. A float query's
  // bound must never rise, so one that has scanned before needs a `max_distance`.
  void collect(std::span<const Probe> probes, size_t next, float max_distance = kInfinity) {
    for (const Part& part : task_.snapshot.parts()) {
      const CodeLists& lists = part.segment->code_lists;
      const uint32_t* rows = lists.rows + lists.starts[probes[0].list];
      scan(
          part, probes, next,
          [&](const Probe& probe) {
            return std::min(max_distance, task_.collectors[probe.query].bound().distance);
          },
          [&](const Probe& probe, size_t first, uint64_t lanes, auto distance) {
            for (; lanes; lanes &= lanes - 1) {
              const size_t i = std::countr_zero(lanes);
              part.offer(task_.collectors[probe.query], distance(i), rows[first + i]);
            }
          });
    }
  }

 private:
  BlockQuery within(size_t q, float bound) {
    return codes_
               ? BlockQuery{codes_ + q * code_bytes_, uint16_t(std::clamp(bound, 0.0f, 65535.0f))}
               : floats_[q].within(bound < FLT_MAX ? bound : kInfinity);
  }

  Task& task_;
  const size_t code_bytes_;
  const uint8_t* const codes_;
  const bool is_filtered_;
  std::vector<QuantizedQuery> floats_;
  size_t n_scanned_ = 0;  // code bytes since the last checkpoint
  CodeListReport reports_[kRunProbes * kRunRows / kBlockRows + 1];
};

// One task's approximate search. A hit is a distance and a tag. The tag's high bits are the rank of
// the hit's list among the query's probes, and its low bits are the hit's place in that list,
// counted through all the parts.
class Probing {
 public:
  Probing(Task& task, const CodeCentroids& centroids, CodeListFinder::Queries queries,
          const Stage& stage, Workspace& space)
      : task_(task),
        centroids_(centroids),
        queries_(queries),
        stage_(stage),
        n_hits_(stage.rule.n_hits),
        scanner_(task, queries),
        states_(task.collectors.size()),
        evidence_(n_hits_),
        scores_(space.scores),
        nearby_(space.nearby),
        probes_(space.probes),
        grouped_(space.grouped) {
    scores_.resize(CodeCentroids::kMaxQueries * centroids.stride());
    nearby_.resize(0);
    size_t max_list_size = 0;
    for (const Part& part : parts()) max_list_size += part.segment->code_lists.max_list_size;
    tag_shift_ = std::clamp<unsigned>(std::bit_width(max_list_size), 1, 31);
    max_probes_ = max_list_size >> 31 ? 0 : size_t{1} << (32 - tag_shift_);
    tie_scale_ = std::ldexp(4.0f, int(tag_shift_));
    const size_t room = 2 * n_hits_ + 16, capacity = round_up(room + kBlockRows + kReadPast, 16);
    space.hits.resize(states_.size() * capacity);
    for (size_t q = 0; q < states_.size(); ++q) {
      states_[q].next_check = stage.rule.min_units;
      states_[q].hits = {.limit = FLT_MAX,
                         .room = uint32_t(room),
                         .estimates = space.hits.values() + q * capacity,
                         .tags = space.hits.tags() + q * capacity};
    }
  }

  void run() {
    std::vector<uint32_t> active(states_.size());
    std::iota(active.begin(), active.end(), 0);
    rank_lists(active);
    // The hits in a query's nearest list set a limit that rejects most rows of its other lists. So
    // it goes first, which for a single query needs no round of its own.
    if (active.size() > 1) scan_round(active, 1);
    for (State& state : states_) keep_best(state.hits, n_hits_, n_hits_ + n_hits_ / 4);
    while (!active.empty()) {
      scan_round(active, centroids_.size());
      std::erase_if(active, [&](uint32_t q) { return is_done(q); });
      rank_lists(active);
    }
    for (uint32_t q = 0; q < states_.size(); ++q) deliver(q);
  }

 private:
  struct State {
    ListQuery hits;
    // The query's nearest lists are `n_nearby` entries of `nearby_`, from `begin` on. The first
    // `n_sorted` of them are in order of score.
    size_t begin = 0, n_nearby = 0, n_sorted = 0;
    size_t n_probed = 0, next_check = 0, n_rows = 0;
  };

  const std::vector<Part>& parts() const { return task_.snapshot.parts(); }
  const float* floats(size_t q) const {
    return queries_.floats + (task_.first_query + q) * centroids_.n_bits();
  }

  // ---- Ranking the lists for each query ----

  // The miss predictor reads the scores of the probed lists, and of half as many more.
  size_t n_to_rank(const State& state) const {
    return std::min(centroids_.size(), state.next_check + state.next_check / 2 + 1);
  }

  void rank_lists(std::span<const uint32_t> queries) {
    std::vector<uint32_t> waiting;
    for (uint32_t q : queries)
      if (states_[q].n_nearby < n_to_rank(states_[q])) waiting.push_back(q);
    for (size_t first = 0; first < waiting.size(); first += CodeCentroids::kMaxQueries) {
      const size_t n = std::min(CodeCentroids::kMaxQueries, waiting.size() - first);
      const auto score = [&]<class T>(const T* all, size_t width) {
        const T* some[CodeCentroids::kMaxQueries];
        for (size_t i = 0; i < n; ++i)
          some[i] = all + (task_.first_query + waiting[first + i]) * width;
        centroids_.score(std::span<const T* const>(some, n), scores_.values());
      };
      queries_.codes ? score(queries_.codes, centroids_.code_bytes())
                     : score(queries_.floats, centroids_.n_bits());
      for (size_t i = 0; i < n; ++i)
        keep_nearby(scores_.values() + i * centroids_.stride(), states_[waiting[first + i]]);
    }
    for (uint32_t q : queries) {
      State& state = states_[q];
      const size_t first = state.begin + state.n_sorted, wanted = n_to_rank(state);
      if (wanted > state.n_sorted)
        state.n_sorted += sort_smallest(nearby_.values() + first, nearby_.tags() + first,
                                        state.n_nearby - state.n_sorted, wanted - state.n_sorted);
    }
  }

  // Keeps a few times as many lists as the query needs now. Scoring again for the rare query that
  // needs more is cheaper than keeping every score.
  void keep_nearby(const float* scores, State& state) {
    const size_t wanted = n_to_rank(state), n_lists = centroids_.size();
    float limit = FLT_MAX;
    if (wanted <= kCentroidGroup) {  // any n groups' minima have at least n scores at or below them
      alignas(64) float minima[kCentroidGroup + kReadPast] = {};
      kernels().lane_minima(scores, centroids_.stride(), minima);
      const size_t n = std::min(2 * wanted, kCentroidGroup);
      limit = limit_keeping(minima, kCentroidGroup, n, n + n / 4);
    } else if (5 * wanted < n_lists) {
      limit = limit_keeping(scores, n_lists, 3 * wanted, 5 * wanted);
    }
    uint32_t* found = scores_.tags();
    state.n_nearby = kernels().find_at_or_below(scores, n_lists, limit, found);
    state.n_sorted = 0;
    nearby_.resize((state.begin = nearby_.size()) + state.n_nearby);
    for (size_t i = 0; i < state.n_nearby; ++i)
      nearby_.values()[state.begin + i] = scores[nearby_.tags()[state.begin + i] = found[i]];
  }

  // ---- Scanning ----

  // Probes each query's lists up to its next check, or until it has probed `end`.
  void scan_round(std::span<const uint32_t> queries, size_t end) {
    probes_.clear();
    for (uint32_t q : queries) {
      State& state = states_[q];
      for (; state.n_probed < std::min({end, state.next_check, max_probes_, state.n_sorted});
           ++state.n_probed) {
        const uint32_t list = nearby_.tags()[state.begin + state.n_probed];
        probes_.push_back({list, q, uint32_t(state.n_probed << tag_shift_)});
        for (const Part& part : parts()) state.n_rows += part.segment->code_lists.size(list);
      }
    }
    if (queries.size() > 1 && probes_.size() >= kMinProbesToGroup) group_by_list();
    for (const Part& part : parts()) {
      for (size_t begin = 0, stop = 0; begin < probes_.size(); begin = stop) {
        while (stop < probes_.size() && probes_[stop].list == probes_[begin].list) ++stop;
        const std::span<Probe> run(&probes_[begin], stop - begin);
        scan(part, run, probes_[std::min(stop, probes_.size() - 1)].list);
        for (Probe& probe : run) probe.first_tag += part.segment->code_lists.size(probe.list);
      }
    }
  }

  void group_by_list() {
    std::vector<uint32_t> places(centroids_.size());
    for (const Probe& probe : probes_) ++places[probe.list];
    std::exclusive_scan(places.begin(), places.end(), places.begin(), 0u);
    grouped_.resize(probes_.size());
    for (const Probe& probe : probes_) grouped_[places[probe.list]++] = probe;
    probes_.swap(grouped_);
  }

  // Selection is slow on equal values, so a Hamming distance gets a fraction that rises with its
  // tag. That leaves the order by (distance, tag) as it is.
  float tie_breaker(uint32_t tag) const {
    return queries_.codes ? 0.99f * float(tag) / (float(tag) + tie_scale_) : 0;
  }

  void scan(const Part& part, std::span<const Probe> run, size_t next) {
    const float margin = queries_.codes ? 0.002f : 0;  // covers the rounding of the fractions
    scanner_.scan(
        part, run, next,
        [&](const Probe& probe) {
          return states_[probe.query].hits.limit - tie_breaker(probe.first_tag) + margin;
        },
        [&](const Probe& probe, size_t first, uint64_t lanes, auto distance) {
          ListQuery& hits = states_[probe.query].hits;
          const float limit = hits.limit;
          size_t size = hits.size;
          for (; lanes; lanes &= lanes - 1) {
            const size_t i = std::countr_zero(lanes);
            const uint32_t tag = hits.tags[size] = probe.first_tag + uint32_t(first + i);
            const float value = hits.estimates[size] = distance(i) + tie_breaker(tag);
            size += value <= limit;
          }
          if ((hits.size = uint32_t(size)) > hits.room)
            keep_best(hits, n_hits_, n_hits_ + n_hits_ / 4);
        });
  }

  // ---- Stopping ----

  float distance_at(const ListQuery& hits, size_t i) const {
    return queries_.codes ? float(int32_t(hits.estimates[i])) : hits.estimates[i];
  }

  // Fills `evidence_` with the hits' distances, on the scale of the centroids' scores.
  void describe_hits(size_t q) {
    const ListQuery& hits = states_[q].hits;
    const float scale = queries_.codes ? 1 : centroids_.float_scale(floats(q));
    // A float query is about this far from its own signs.
    const float offset =
        queries_.codes ? 0 : float(centroids_.n_bits()) * (1 - CodeCentroids::kMeanMagnitude) / 2;
    for (size_t i = 0; i < hits.size; ++i) evidence_[i] = scale * distance_at(hits, i) + offset;
  }

  // Rows unlike those that the centroids were trained on are scattered over many lists. The sign of
  // them is a k-th hit that is nearer than any centroid, by more than the lists' spread. Two rows d
  // apart differ by about sqrt(d) in their scores, so the query must go on through a few times
  // that. Returns how far it has still to go, in score.
  float score_to_go(const State& state, float kth) const {
    const float* scores = nearby_.values() + state.begin;
    const float excess = scores[0] - kth - centroids_.spread();
    return std::min(2 * excess, kScatterDeviations * std::sqrt(kth)) -
           (scores[state.n_probed - 1] - scores[0]);
  }

  // Asks the stop rule about one query, and sets its next check if it must go on.
  bool is_done(uint32_t q) {
    State& state = states_[q];
    ListQuery& hits = state.hits;
    sort_smallest(hits.estimates, hits.tags, hits.size, n_hits_);
    if (hits.size >= n_hits_) hits.limit = hits.estimates[(hits.size = uint32_t(n_hits_)) - 1];
    const size_t number = task_.first_query + q;
    stage_.record(number, Stage::kRows, state.n_rows);
    if (state.n_probed < std::min(state.next_check, centroids_.size())) {
      stage_.record(number, Stage::kUnfinished, 1);  // the tags' bits ran out
      hits.size = 0;
      return true;
    }
    describe_hits(q);
    const float kth = evidence_[stage_.rule.k - 1];  // it is not used if there are fewer hits
    // A float query's distances do not compare with those of the codes that calibrated the rule.
    state.next_check =
        stage_.next_check(number,
                          {.distances = {evidence_.data(), hits.size},
                           .tags = hits.tags,
                           .tag_shift = tag_shift_,
                           .scores = {nearby_.values() + state.begin, state.n_sorted},
                           .n_examined = state.n_probed,
                           .n_units = centroids_.size(),
                           .offset = queries_.codes ? 0 : NAN,
                           .scale = Evidence::kTrue,
                           .last_estimate = kth - score_to_go(state, kth)},
                          stage_.rule.max_units);
    return state.next_check <= state.n_probed;
  }

  // Offers the best k hits and their ties, which the collector orders by id.
  void deliver(uint32_t q) {
    const State& state = states_[q];
    const ListQuery& hits = state.hits;
    const uint32_t* ranked = nearby_.tags() + state.begin;
    size_t n = std::min<size_t>(task_.collectors[q].k(), hits.size);
    while (n < hits.size && distance_at(hits, n) == distance_at(hits, n - 1)) ++n;
    if (n == n_hits_) {  // some of the ties may have been dropped, so the lists are scanned again
      for (size_t rank = 0; rank < state.n_probed; ++rank) {
        const Probe probe{ranked[rank], q, 0};
        scanner_.collect({&probe, 1}, probe.list, distance_at(hits, n - 1));
      }
      return;
    }
    for (size_t i = 0; i < n; ++i) {
      const uint32_t list = ranked[hits.tags[i] >> tag_shift_];
      size_t place = hits.tags[i] & ((1u << tag_shift_) - 1);
      const Part* part = parts().data();
      for (; place >= part->segment->code_lists.size(list); ++part)
        place -= part->segment->code_lists.size(list);
      const CodeLists& lists = part->segment->code_lists;
      part->offer(task_.collectors[q], distance_at(hits, i),
                  lists.rows[lists.starts[list] + place]);
    }
  }

  Task& task_;
  const CodeCentroids& centroids_;
  const CodeListFinder::Queries queries_;
  const Stage& stage_;
  const size_t n_hits_;
  ListScanner scanner_;
  std::vector<State> states_;
  std::vector<float> evidence_;
  TaggedValues &scores_, &nearby_;
  std::vector<Probe>&probes_, &grouped_;
  unsigned tag_shift_;
  size_t max_probes_;
  float tie_scale_;
};

}  // namespace

double CodeListFinder::nanoseconds() const {
  const size_t n_rows = snapshot_.n_rows(), n_lists = centroids_.size();
  // A query is assumed to probe twice the minimum that its stop rule allows.
  const size_t n_scanned =
      probing_ ? 2 * n_lists + 2 * probing_->rule.min_units * n_rows / n_lists : n_rows;
  return costs::block_query(n_scanned, centroids_.code_bytes());
}

size_t CodeListFinder::block() const {
  if (!probing_) return 8 * kRunProbes;
  return std::clamp<size_t>((size_t{1} << 18) / probing_->rule.n_hits, 1,
                            queries_.codes ? 2048 : 128);
}

void CodeListFinder::find(Task& task) const {
  if (probing_) {
    thread_local Workspace kept;
    Workspace space = std::move(kept);  // a signal handler may start a search during this one
    Probing(task, centroids_, queries_, *probing_, space).run();
    if (std::max({space.hits.size(), space.nearby.size(), space.probes.capacity()}) <=
        Workspace::kMaxKeptValues)
      kept = std::move(space);
    return;
  }
  ListScanner scanner(task, queries_);
  std::vector<Probe> probes(task.collectors.size());
  for (uint32_t list = 0; list < centroids_.size(); ++list) {
    for (uint32_t q = 0; q < probes.size(); ++q) probes[q] = {list, q, 0};
    scanner.collect(probes, std::min<size_t>(list + 1, centroids_.size() - 1));
  }
}

}  // namespace bitkin
