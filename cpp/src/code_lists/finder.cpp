#include "bitkin/code_lists/finder.h"

#include <cfloat>
#include <cmath>

#include "bitkin/codes/blocks.h"
#include "bitkin/costs.h"
#include "bitkin/search/list_probing.h"

namespace bitkin {
namespace {

constexpr size_t kRunProbes = 12, kRunRows = 8 * kBlockRows;  // the most in one call of the kernel
constexpr float kScatterDeviations = 2.5f;  // set by hand on the late rows in test_binary_recall.py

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
  void scan(const Part& part, size_t list, std::span<const ListProbe> probes, size_t next,
            Bound bound, Take take) {
    const CodeLists& lists = part.segment->code_lists;
    const size_t start = lists.starts[list], size = lists.size(list);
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
          const ListProbe probe = probes[done + report->rows.query];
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
  void collect(size_t list, std::span<const ListProbe> probes, size_t next,
               float max_distance = kInfinity) {
    for (const Part& part : task_.snapshot.parts()) {
      const CodeLists& lists = part.segment->code_lists;
      const uint32_t* rows = lists.rows + lists.starts[list];
      scan(
          part, list, probes, next,
          [&](const ListProbe& probe) {
            return std::min(max_distance, task_.collectors[probe.query].bound().distance);
          },
          [&](const ListProbe& probe, size_t first, uint64_t lanes, auto distance) {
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

// One task's approximate search.
class Probing final : ListProbing {
 public:
  Probing(Task& task, const CodeCentroids& centroids, CodeListFinder::Queries queries,
          const Stage& stage)
      : ListProbing(
            task, stage,
            {.parts = task.snapshot.parts(),
             .slots_of = [](const Segment& each) -> const ListSlots& { return each.code_lists; },
             .n_lists = centroids.size(),
             .n_ranked = centroids.size(),
             .max_scored = CodeCentroids::kMaxQueries,
             .n_kept = stage.rule.n_hits,
             .max_kept = stage.rule.n_hits}),
        centroids_(centroids),
        queries_(queries),
        k_(stage.rule.k),
        tie_scale_(std::ldexp(4.0f, int(tag_shift()))),
        scanner_(task, queries) {}

  void run() {
    probe();
    for (uint32_t q = 0; q < task_.collectors.size(); ++q) deliver(q);
  }

 private:
  struct Arrays {
    Buffer<float> scores, evidence;

    size_t max_size() const { return evidence.size(); }
  };

  const float* floats(size_t q) const {
    return queries_.floats + (task_.first_query + q) * centroids_.n_bits();
  }

  void score_lists(std::span<const uint32_t> queries) override {
    float* scores = arrays_->scores.with_room(queries.size() * centroids_.stride());
    const auto score = [&]<class T>(const T* all, size_t width) {
      const T* some[CodeCentroids::kMaxQueries];
      for (size_t i = 0; i < queries.size(); ++i)
        some[i] = all + (task_.first_query + queries[i]) * width;
      centroids_.score(std::span<const T* const>(some, queries.size()), scores);
    };
    queries_.codes ? score(queries_.codes, centroids_.code_bytes())
                   : score(queries_.floats, centroids_.n_bits());
    for (size_t i = 0; i < queries.size(); ++i) rank(queries[i], scores + i * centroids_.stride());
  }

  // ---- Scanning ----

  // Selection is slow on equal values, so a Hamming distance gets a fraction that rises with its
  // tag. That leaves the order by (distance, tag) as it is.
  float tie_breaker(uint32_t tag) const {
    return queries_.codes ? 0.99f * float(tag) / (float(tag) + tie_scale_) : 0;
  }

  void scan(std::span<Run> runs, std::span<ListProbe> probes) override {
    for (const Part& part : setup_.parts) {
      for (size_t i = 0, begin = 0; i < runs.size(); begin = runs[i++].end) {
        scan_run(part, runs[i], probes.subspan(begin, runs[i].end - begin),
                 runs[std::min(i + 1, runs.size() - 1)].list);
        runs[i].n_earlier += part.segment->code_lists.size(runs[i].list);
      }
    }
  }

  void scan_run(const Part& part, Run run, std::span<const ListProbe> probes, size_t next) {
    const float margin = queries_.codes ? 0.002f : 0;  // covers the rounding of the fractions
    scanner_.scan(
        part, run.list, probes, next,
        [&](const ListProbe& probe) {
          return hits(probe.query).limit - tie_breaker(probe.first_tag + run.n_earlier) + margin;
        },
        [&](const ListProbe& probe, size_t first, uint64_t lanes, auto distance) {
          ListQuery& found = hits(probe.query);
          const float limit = found.limit;
          const uint32_t first_tag = probe.first_tag + run.n_earlier + uint32_t(first);
          size_t size = found.size;
          for (; lanes; lanes &= lanes - 1) {
            const uint32_t i = std::countr_zero(lanes), tag = found.tags[size] = first_tag + i;
            const float value = found.estimates[size] = distance(i) + tie_breaker(tag);
            size += value <= limit;
          }
          if ((found.size = uint32_t(size)) > found.room) keep_about_wanted(found);
        });
  }

  // ---- Stopping ----

  float distance_at(const ListQuery& hits, size_t i) const {
    return queries_.codes ? float(int32_t(hits.estimates[i])) : hits.estimates[i];
  }

  // Returns the hits' distances on the scale of the centroids' scores.
  std::span<const float> as_scores(size_t q) {
    const ListQuery& found = hits(q);
    const float scale = queries_.codes ? 1 : centroids_.float_scale(floats(q));
    // A float query is about this far from its own signs.
    const float offset =
        queries_.codes ? 0 : float(centroids_.n_bits()) * (1 - CodeCentroids::kMeanMagnitude) / 2;
    float* out = arrays_->evidence.with_room(setup_.n_kept);
    for (size_t i = 0; i < found.size; ++i) out[i] = scale * distance_at(found, i) + offset;
    return {out, found.size};
  }

  // Rows unlike those that the centroids were trained on are scattered over many lists. The sign of
  // them is a k-th hit that is nearer than any centroid, by more than the lists' spread. Two rows d
  // apart differ by about sqrt(d) in their scores, so the query must go on through a few times
  // that. Returns how far it has still to go, in score.
  float score_to_go(const Evidence& evidence, float kth) const {
    const float first = evidence.scores[0], last = evidence.scores[evidence.n_examined - 1];
    const float excess = first - kth - centroids_.spread();
    return std::min(2 * excess, kScatterDeviations * std::sqrt(kth)) - (last - first);
  }

  void describe(uint32_t q, Evidence& evidence) override {
    evidence.distances = as_scores(q);
    // A float query's distances do not compare with those of the codes that calibrated the rule.
    evidence.offset = queries_.codes ? 0 : NAN;
    if (evidence.distances.size() < k_) return;
    const float kth = evidence.distances[k_ - 1];
    evidence.last_estimate = kth - score_to_go(evidence, kth);
  }

  // Offers the best k hits and their ties, which the collector orders by id.
  void deliver(uint32_t q) {
    const ListQuery& found = hits(q);
    size_t n = std::min<size_t>(task_.collectors[q].k(), found.size);
    while (n < found.size && distance_at(found, n) == distance_at(found, n - 1)) ++n;
    if (n ==
        setup_.n_kept) {  // some of the ties may have been dropped, so the lists are scanned again
      const ListProbe probe{q, 0, 0};
      for (size_t rank = 0; rank < n_probed(q); ++rank)
        scanner_.collect(list_at(q, rank), {&probe, 1}, list_at(q, rank),
                         distance_at(found, n - 1));
      return;
    }
    for (size_t i = 0; i < n; ++i) {
      const auto [part, slot] = locate(q, found.tags[i]);
      part->offer(task_.collectors[q], distance_at(found, i), part->segment->code_lists.rows[slot]);
    }
  }

  const CodeCentroids& centroids_;
  const CodeListFinder::Queries queries_;
  const size_t k_;
  const float tie_scale_;
  ListScanner scanner_;
  Reused<Arrays> arrays_;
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
  if (probing_) return Probing(task, centroids_, queries_, *probing_).run();
  ListScanner scanner(task, queries_);
  std::vector<ListProbe> probes(task.collectors.size());
  for (uint32_t q = 0; q < probes.size(); ++q) probes[q] = {q, 0, 0};
  for (size_t list = 0; list < centroids_.size(); ++list)
    scanner.collect(list, probes, std::min(list + 1, centroids_.size() - 1));
}

}  // namespace bitkin
