#include "bitkin/sets/finder.h"

#include <array>
#include <map>
#include <numeric>

#include "bitkin/costs.h"

namespace bitkin {
namespace {

constexpr size_t kCrowdedBucket = 256;  // entries
constexpr size_t kRowsAhead = 8;
constexpr size_t kWorkPerCheckpoint = size_t{1} << 20;  // in rows and members read
constexpr double kMargin = 1e-6;                        // covers the rounding of a bound to float32

uint8_t count_equal(const uint8_t* a, const uint8_t* b) {
  uint8_t count = 0;
  for (size_t i = 0; i < kSketchBytes; ++i) count += a[i] == b[i];
  return count;
}

}  // namespace

// One task's search.
class SetFinder::Search {
 public:
  Search(const SetFinder& finder, Task& task)
      : finder_(finder), task_(task), max_similarities_(finder.settings_.max_similarities) {}

  void find(size_t q) {
    row_ = size_t(finder_.query_rows_[task_.first_query + q]);
    sketch_ = finder_.queries_.sketch(row_);
    size_ = finder_.queries_.size(row_);
    collector_ = &task_.collectors[q];
    has_table_ = false;
    if (size_ == 0 && min_similarity() > 0) return;
    for (size_t p = 0; p < finder_.tables_.size(); ++p) {
      const Part& part = task_.snapshot.parts()[p];
      arrays_->candidates.clear();
      finder_.tables_[p] ? look_up(part, *finder_.tables_[p]) : scan(part);
      measure_candidates(part);
    }
  }

 private:
  struct Candidate {
    uint32_t row, n_equal;
  };

  struct Arrays {
    std::vector<uint32_t> rows;
    std::vector<Candidate> candidates, ordered;
    Buffer<uint64_t> members;
    MemberTable query;

    size_t max_size() const {
      return std::max({rows.capacity(), candidates.capacity(), members.size(), query.n_slots()});
    }
  };

  double min_similarity() const { return 1 - kMargin - double(collector_->bound().distance); }

  size_t min_equal() const {
    return std::lower_bound(max_similarities_, max_similarities_ + kSketchBytes, min_similarity()) -
           max_similarities_;
  }

  void count_work(size_t amount) {
    if ((work_ += amount) < kWorkPerCheckpoint) return;
    work_ = 0;
    task_.checkpoint();
  }

  // ---- Choosing candidates by their sketches ----

  void consider(const Sets& sets, size_t row, size_t min_equal) {
    if (const uint8_t n_equal = count_equal(sketch_, sets.sketch(row)); n_equal >= min_equal)
      arrays_->candidates.push_back({uint32_t(row), n_equal});
  }

  void scan(const Part& part) {
    const size_t needed = min_equal();
    part.for_eligible([&](size_t row) { consider(part.segment->sets, row, needed); });
    count_work(part.segment->n_rows);
  }

  void look_up(const Part& part, const BandTables& tables) {
    BandTables::Bucket buckets[kSketchBytes];
    tables.find(sketch_, buckets);
    std::vector<uint32_t>& rows = arrays_->rows;
    rows.clear();
    is_listed_.resize(std::max(is_listed_.size(), tables.n_rows()));
    const auto list = [&](uint32_t row) {
      if (!is_listed_[row]) rows.push_back(row);
      is_listed_[row] = true;
    };
    for (const BandTables::Bucket& bucket : std::span(buckets, tables.banding().n_bands)) {
      if (bucket.entries.size() >= kCrowdedBucket)
        std::ranges::for_each(eligible_in(part, tables, bucket), list);
      else
        tables.for_each_row(bucket, [&](uint32_t row) {
          if (part.eligible(row)) list(row);
        });
    }
    const Sets& sets = part.segment->sets;
    const size_t needed = min_equal();
    for (size_t i = 0, fetched = 0; i < rows.size(); ++i) {
      for (; fetched < std::min(rows.size(), i + kRowsAhead); ++fetched)
        for (size_t at = 0; at < kSketchBytes; at += 64)
          __builtin_prefetch(sets.sketch(rows[fetched]) + at);
      is_listed_[rows[i]] = false;
      consider(sets, rows[i], needed);
    }
    count_work(8 * (rows.size() + tables.banding().n_bands));
  }

  // In a crowd of near copies, deduplication leaves few rows of a huge bucket eligible. They are
  // picked out once for all of the task's queries.
  const std::vector<uint32_t>& eligible_in(const Part& part, const BandTables& tables,
                                           const BandTables::Bucket& bucket) {
    const auto [entry, is_new] = crowds_.try_emplace({bucket.entries.data(), bucket.tag});
    std::vector<uint32_t>& rows = entry->second;
    if (is_new) {
      tables.for_each_row(bucket, [&](uint32_t row) {
        if (part.eligible(row)) rows.push_back(row);
      });
      count_work(bucket.entries.size());
    }
    return rows;
  }

  // ---- Measuring them on their members ----

  // The likeliest go first, so that the k-th distance soon rules out the rest.
  std::span<const Candidate> likeliest_first() {
    const std::vector<Candidate>& candidates = arrays_->candidates;
    if (candidates.size() <= collector_->k()) return candidates;
    std::array<uint32_t, kSketchBytes + 1> places{};
    for (const Candidate& candidate : candidates) ++places[kSketchBytes - candidate.n_equal];
    std::exclusive_scan(places.begin(), places.end(), places.begin(), 0u);
    arrays_->ordered.resize(candidates.size());
    for (const Candidate& candidate : candidates)
      arrays_->ordered[places[kSketchBytes - candidate.n_equal]++] = candidate;
    return arrays_->ordered;
  }

  void measure_candidates(const Part& part) {
    const Sets& sets = part.segment->sets;
    for (const auto [row, n_equal] : likeliest_first()) {
      const double least = min_similarity();
      const size_t size = sets.size(row);
      if (max_similarities_[n_equal] < least ||
          double(std::min(size, size_)) < least * double(std::max(size, size_)) ||
          !finder_.settings_.banding.are_candidates(sketch_, sets.sketch(row)))
        continue;
      const size_t n_common = count_common(sets, row, least), n_either = size + size_ - n_common;
      const double distance = n_either > 0 ? double(n_either - n_common) / double(n_either) : 1;
      if (distance <= finder_.settings_.radius) part.offer(*collector_, float(distance), row);
    }
  }

  // Returns 0 as soon as the similarity is sure to be below `least`.
  size_t count_common(const Sets& sets, size_t row, double least) {
    const size_t size = sets.size(row);
    if (sets.sketch(row) == sketch_) return size;  // the query is this very row
    if (size == 0 || size_ == 0) return 0;
    MemberTable& query = arrays_->query;
    if (!std::exchange(has_table_, true)) {
      query.reset(size_);
      for (uint64_t member : finder_.queries_.read(row_, arrays_->members)) query.insert(member);
    }
    count_work(size);
    const size_t needed = least > 0 ? size_t(least * double(size + size_) / (1 + least)) : 0;
    size_t n_possible = size;
    for (uint64_t member : sets.read(row, arrays_->members))
      if ((n_possible -= !query.contains(member)) < needed) return 0;
    // A damaged file may repeat a member.
    return std::min(n_possible, size_);
  }

  const SetFinder& finder_;
  Task& task_;
  const double* const max_similarities_;
  Reused<Arrays> arrays_;
  std::vector<bool> is_listed_;
  std::map<std::pair<const uint32_t*, uint32_t>, std::vector<uint32_t>> crowds_;
  size_t work_ = 0;

  // These describe the query being searched.
  size_t row_ = 0, size_ = 0;
  const uint8_t* sketch_ = nullptr;
  Collector* collector_ = nullptr;
  bool has_table_ = false;
};

double SetFinder::nanoseconds() const {
  size_t n_scanned = 0;
  for (size_t p = 0; p < tables_.size(); ++p)
    n_scanned += tables_[p] ? 0 : snapshot_.parts()[p].segment->n_rows;
  return costs::set_query(n_scanned, settings_.banding.n_bands);
}

void SetFinder::find(Task& task) const {
  Search search(*this, task);
  for (size_t q = 0; q < task.collectors.size(); ++q) search.find(q);
}

}  // namespace bitkin
