#include "bitkin/hash_tables/buckets.h"

#include "bitkin/codes/blocks.h"
#include "bitkin/costs.h"
#include "bitkin/rescore/shortlist.h"

namespace bitkin {
namespace {

constexpr size_t kProbesAtOnce = 16;  // looked up together, so that their cache misses overlap
constexpr size_t kFirstBatch = 128, kMaxBatch = 2048;

// Up to 64 adjacent slots of a hash table. Bit i of `found` is set if rows[i] is to be scored.
struct Slots {
  const Part& part;
  const uint32_t* rows;
  const uint8_t* codes;  // their byte block, if the table has codes
  uint64_t found;
};

template <class Callback>
void for_each_lane(uint64_t lanes, Callback callback) {
  for (; lanes; lanes &= lanes - 1) callback(size_t(std::countr_zero(lanes)));
}

}  // namespace

// Reads the rows of buckets in probe order. A task has one reader, and uses it for each query in
// turn.
class BucketFinder::Reader {
 public:
  Reader(const BucketFinder& finder, Job& job)
      : finder_(finder),
        job_(job),
        code_bytes_(finder.snapshot_.schema().code_bytes()),
        filtered_(finder.snapshot_.n_eligible() < finder.snapshot_.n_rows()),
        prober_(finder.keying_),
        // `seen_` skips rows that another table gave. p-stable probing needs it even with one
        // table, to know which rows are left when its probes run out.
        seen_(finder.keying_.n_tables > 1 || finder.keying_.power > 0
                  ? ceil_div(finder.snapshot_.n_rows(), 64)
                  : 0) {}

  size_t n_rows = 0, n_probes = 0;

  // Calls on_rows(Slots) with the new eligible rows, until there are `max_rows` of them, the
  // buckets run out, or done(the next bucket's cost) is true.
  template <class OnRows, class Done>
  void run(size_t query, OnRows on_rows, Done done) {
    // Past this many p-stable probes, reading every row is quicker than probing further.
    // The limit was set by hand.
    const size_t max_probes =
        finder_.keying_.power > 0 ? finder_.snapshot_.n_rows() / 4 + 1000 : SIZE_MAX;
    const size_t max_rows = finder_.probing_ ? finder_.snapshot_.n_eligible() : finder_.max_rows_;
    prober_.start(finder_.projections_ + query * finder_.stride_);
    for (uint32_t word : touched_) seen_[word] = 0;
    touched_.clear();
    n_rows = n_probes = 0;

    while (n_probes < max_probes && look_up_more()) {
      const Lookup* lookup = lookups_.data();
      for (const Probe& probe : probes_) {
        if (n_rows >= finder_.max_rows_ || done(probe.cost)) return;
        if (++n_probes % 4096 == 0) job_.checkpoint();
        for (const Part& part : finder_.snapshot_.parts()) {
          const auto [slots, rows, codes] = *lookup++;
          for (size_t slot = slots.begin, end; slot < slots.end && n_rows < max_rows; slot = end) {
            const size_t first = slot / kBlockRows * kBlockRows;
            end = std::min<size_t>(slots.end, first + kBlockRows);
            uint64_t found = 0;
            if (!filtered_ && seen_.empty() && n_rows + kBlockRows <= max_rows) {
              found = ~uint64_t{0} >> (kBlockRows - (end - slot)) << (slot - first);
              n_rows += end - slot;
            } else {
              for (; slot < end && n_rows < max_rows; ++slot)
                found |= uint64_t{is_new(part, rows[slot])} << (slot - first);
            }
            if (found)
              on_rows(
                  Slots{part, rows + first, codes ? codes + first * code_bytes_ : codes, found});
          }
        }
      }
    }
    if (finder_.keying_.power == 0 || finder_.probing_) return;
    for (const Part& part : finder_.snapshot_.parts())
      for (uint32_t row = 0; row < part.segment->n_rows && n_rows < max_rows; ++row)
        if (is_new(part, row)) on_rows(Slots{part, &row, nullptr, 1});
  }

 private:
  struct Lookup {
    SlotRange slots;
    const uint32_t* rows;
    const uint8_t* codes;
  };

  bool look_up_more() {
    const auto& parts = finder_.snapshot_.parts();
    probes_.clear();
    lookups_.clear();
    for (Probe probe; probes_.size() < kProbesAtOnce && prober_.next(probe);) {
      probes_.push_back(probe);
      for (const Part& part : parts)
        __builtin_prefetch(part.segment->tables[probe.table].entry(probe.key));
    }
    for (const Probe& probe : probes_) {
      for (const Part& part : parts) {
        const HashTable& table = part.segment->tables[probe.table];
        if (table.keys) __builtin_prefetch(table.keys + *table.entry(probe.key));
      }
    }
    for (const Probe& probe : probes_) {
      for (const Part& part : parts) {
        const Segment& segment = *part.segment;
        const HashTable& table = segment.tables[probe.table];
        const SlotRange slots = table.find(probe.key);
        const uint8_t* codes = finder_.rescorer_ ? nullptr : segment.table_codes;
        for (size_t slot = slots.begin; slot < std::min(slots.end, slots.begin + 128); slot += 16)
          __builtin_prefetch(table.rows + slot, 0, 2);
        if (codes) {
          codes += probe.table * round_up(segment.n_rows, kBlockRows) * code_bytes_;
          const size_t first = slots.begin / kBlockRows * kBlockRows * code_bytes_;
          for (size_t at = 0;
               at < std::min<size_t>(kBlockRows * code_bytes_, 1024) && slots.end > slots.begin;
               at += 64)
            __builtin_prefetch(codes + first + at, 0, 2);
        }
        lookups_.push_back({slots, table.rows, codes});
      }
    }
    return !probes_.empty();
  }

  bool is_new(const Part& part, size_t row) {
    if (filtered_ && !part.eligible(row)) return false;
    if (!seen_.empty()) {
      const size_t position = part.first + row;
      uint64_t& word = seen_[position / 64];
      if (word >> position % 64 & 1) return false;
      word |= uint64_t{1} << position % 64;
      touched_.push_back(uint32_t(position / 64));
    }
    ++n_rows;
    return true;
  }

  const BucketFinder& finder_;
  Job& job_;
  const size_t code_bytes_;
  const bool filtered_;
  Prober prober_;
  std::vector<Probe> probes_;
  std::vector<Lookup> lookups_;
  std::vector<uint64_t> seen_;
  std::vector<uint32_t> touched_;
};

// Scores the rows that one query finds, and gathers its evidence for when to stop.
class BucketFinder::Search {
 public:
  Search(const BucketFinder& finder, Reader& reader, size_t query, Collector& collector)
      : finder_(finder),
        stage_(finder.probing_),
        reader_(reader),
        query_(query),
        collector_(collector),
        next_check_(stage_ ? stage_->rule.min_units : SIZE_MAX),
        evidence_bound_(stage_ ? kInfinity : -kInfinity) {}

  void run() {
    const auto done = [&](float cost) { return finished_ = is_done(cost); };
    if (finder_.rescorer_) {
      reader_.run(query_, [&](const Slots& slots) { gather(slots); }, done);
      rescore();
    } else {
      QuantizedQuery costs(finder_.projections_ + query_ * finder_.stride_,
                           finder_.snapshot_.schema().n_bits);
      reader_.run(query_, [&](const Slots& slots) { score_codes(costs, slots); }, done);
    }
    if (!stage_) return;
    stage_->record(query_, Stage::kUnits, reader_.n_probes);
    stage_->record(query_, Stage::kRows, reader_.n_rows);
    if (!finished_ && reader_.n_rows < finder_.snapshot_.n_eligible())
      stage_->record(query_, Stage::kUnfinished, 1);
  }

 private:
  bool is_done(float cost) {
    // The margin covers the rounding of the costs.
    if (finder_.stop_factor_ > 0 &&
        cost > 1.001f * finder_.stop_factor_ * collector_.bound().distance)
      return true;
    if (!stage_) return false;
    // p-stable tables take turns, so their costs do not always rise. The evidence needs rising
    // scores, and gets the running maximum.
    costs_.push_back(costs_.empty() ? cost : std::max(cost, costs_.back()));
    if (reader_.n_probes < next_check_) return false;
    rescore();
    thin_evidence();
    const bool exact = finder_.rescorer_ != nullptr;
    const float offset = exact ? true_distance_offset(metric()) : 0;
    next_check_ = stage_->next_check(query_,
                                     {{best_.values(), best_.size()},
                                      best_.tags(),
                                      0,
                                      costs_,
                                      reader_.n_probes,
                                      finder_.snapshot_.n_rows() + reader_.n_probes,
                                      offset,
                                      exact ? Evidence::kTrue : Evidence::kOfCodes},
                                     stage_->rule.max_units);
    return next_check_ <= reader_.n_probes;
  }

  Metric metric() const { return finder_.snapshot_.schema().metric; }

  void add_evidence(float distance, size_t probe) {
    if (!(distance < evidence_bound_)) return;
    best_.push(distance, uint32_t(probe));
    if (best_.size() >= 2 * stage_->rule.n_hits) thin_evidence();
  }

  void thin_evidence() {
    best_.keep_smallest(stage_->rule.n_hits);
    if (best_.size() == stage_->rule.n_hits) evidence_bound_ = best_.values()[best_.size() - 1];
  }

  void score_codes(QuantizedQuery& costs, const Slots& slots) {
    const BlockQuery bound = costs.within(std::max(collector_.bound().distance, evidence_bound_));
    BlockReport reports[kBlockRows / kMinReportRows + 1];
    const BlockReport* end = kernels().scan_blocks(
        {slots.codes, 1, finder_.snapshot_.schema().code_bytes()}, &bound, 1, reports);
    uint64_t passed = 0;
    for (const BlockReport* report = reports; report != end; ++report)
      passed |= report->passed << report->first_row;
    for_each_lane(passed & slots.found, [&](size_t i) {
      const float distance = costs.exact(slots.codes + i);
      slots.part.offer(collector_, distance, slots.rows[i]);
      add_evidence(distance, reader_.n_probes - 1);
    });
  }

  // Until a hit is rescored, its id field holds the number of the probe that found it.
  void gather(const Slots& slots) {
    for_each_lane(slots.found, [&](size_t i) {
      batch_.push_back(
          {0, uint32_t(slots.part.first + slots.rows[i]), int64_t(reader_.n_probes) - 1});
    });
    if (batch_.size() < batch_size_) return;
    rescore();
    batch_size_ = std::min(2 * batch_size_, kMaxBatch);
  }

  void rescore() {
    const size_t end = batch_.size();
    if (end == 0) return;
    finder_.rescorer_->rescore(query_, {&end, 1}, batch_);
    for (const Hit& hit : batch_) {
      const Part& part = finder_.snapshot_.part_at(hit.position);
      part.offer(collector_, hit.distance, hit.position - part.first);
      add_evidence(on_score_scale(metric(), hit.distance), size_t(hit.id));
    }
    batch_.clear();
  }

  const BucketFinder& finder_;
  const Stage* stage_;
  Reader& reader_;
  const size_t query_;
  Collector& collector_;
  size_t next_check_, batch_size_ = kFirstBatch;
  float evidence_bound_;
  bool finished_ = false;
  std::vector<Hit> batch_;
  std::vector<float> costs_;
  TaggedValues best_;
};

double BucketFinder::nanoseconds() const {
  const double expected =
      probing_ ? costs::kRowsPerMinProbe * double(probing_->rule.min_units) : double(max_rows_);
  return costs::bucket_query(
      std::min(double(max_rows_), expected),
      rescorer_ ? rescorer_->nanoseconds_per_hit() : costs::kScoreBucketCode);
}

void BucketFinder::find(Task& task) const {
  Reader reader(*this, task.job);
  for (size_t q = 0; q < task.collectors.size(); ++q) {
    Search(*this, reader, task.first_query + q, task.collectors[q]).run();
    task.checkpoint();
  }
}

}  // namespace bitkin
