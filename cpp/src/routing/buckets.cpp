#include "bitkin/routing/buckets.h"

#include "bitkin/codes/blocks.h"
#include "bitkin/rescore/shortlist.h"

namespace bitkin {
namespace {

constexpr size_t kProbesAtOnce = 16;  // so that their cache misses overlap
constexpr size_t kFirstBatch = 128, kLargestBatch = 2048;

// Up to 64 adjacent slots of a table: bit i of `met` stands for row rows[i].
struct Slots {
  const Part& part;
  const uint32_t* rows;
  const uint8_t* codes;  // their byte block, if the table has codes
  uint64_t met;
};

template <class Visit>
void for_each_lane(uint64_t lanes, Visit visit) {
  for (; lanes; lanes &= lanes - 1) visit(size_t(std::countr_zero(lanes)));
}

}  // namespace

// One thread's walks through the tables, a query at a time.
class BucketFinder::Walk {
 public:
  Walk(const BucketFinder& finder, Job& job)
      : finder_(finder),
        job_(job),
        code_bytes_(finder.snapshot_.schema().code_bytes()),
        filtered_(finder.snapshot_.n_eligible() < finder.snapshot_.n_rows()),
        prober_(finder.keying_),
        // A p-stable walk can end before it has seen every row, and must know which it saw.
        seen_(finder.keying_.n_tables > 1 || finder.keying_.power > 0
                  ? ceil_div(finder.snapshot_.n_rows(), 64)
                  : 0) {}

  size_t n_rows = 0, n_probes = 0;

  // Calls meet(Slots) with the new eligible rows, until there are `max_rows` of them, the buckets
  // run out, or done(the next bucket's cost).
  template <class Meet, class Done>
  void run(size_t query, Meet meet, Done done) {
    // Past this many probes, reading every row is quicker than looking further.
    const size_t hopeless =
        finder_.keying_.power > 0 ? finder_.snapshot_.n_rows() / 4 + 1000 : SIZE_MAX;
    const size_t most = finder_.probing_ ? finder_.snapshot_.n_eligible() : finder_.max_rows_;
    prober_.start(finder_.projections_ + query * finder_.stride_);
    for (uint32_t word : touched_) seen_[word] = 0;
    touched_.clear();
    n_rows = n_probes = 0;

    while (n_probes < hopeless && look_up_more()) {
      const Lookup* lookup = lookups_.data();
      for (const Probe& probe : probes_) {
        if (n_rows >= finder_.max_rows_ || done(probe.cost)) return;
        if (++n_probes % 4096 == 0) job_.checkpoint();
        for (const Part& part : finder_.snapshot_.parts()) {
          const auto [slots, rows, codes] = *lookup++;
          for (size_t slot = slots.begin, end; slot < slots.end && n_rows < most; slot = end) {
            const size_t first = slot / kBlockRows * kBlockRows;
            end = std::min<size_t>(slots.end, first + kBlockRows);
            uint64_t met = 0;
            if (!filtered_ && seen_.empty() && n_rows + kBlockRows <= most) {
              met = ~uint64_t{0} >> (kBlockRows - (end - slot)) << (slot - first);
              n_rows += end - slot;
            } else {
              for (; slot < end && n_rows < most; ++slot)
                met |= uint64_t{is_new(part, rows[slot])} << (slot - first);
            }
            if (met)
              meet(Slots{part, rows + first, codes ? codes + first * code_bytes_ : codes, met});
          }
        }
      }
    }
    if (finder_.keying_.power == 0 || finder_.probing_) return;
    for (const Part& part : finder_.snapshot_.parts())
      for (uint32_t row = 0; row < part.segment->n_rows && n_rows < most; ++row)
        if (is_new(part, row)) meet(Slots{part, &row, nullptr, 1});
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
        const BucketTable& table = part.segment->tables[probe.table];
        if (table.keys) __builtin_prefetch(table.keys + *table.entry(probe.key));
      }
    }
    for (const Probe& probe : probes_) {
      for (const Part& part : parts) {
        const Segment& segment = *part.segment;
        const BucketTable& table = segment.tables[probe.table];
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

// One query's scoring of the rows that it meets, and its evidence for when to stop.
class BucketFinder::Search {
 public:
  Search(const BucketFinder& finder, Walk& walk, size_t query, Collector& collector)
      : finder_(finder),
        stage_(finder.probing_),
        walk_(walk),
        query_(query),
        collector_(collector),
        next_check_(stage_ ? stage_->rule.min_units : SIZE_MAX),
        evidence_bound_(stage_ ? kInfinity : -kInfinity) {}

  void run() {
    const auto done = [&](float cost) { return finished_ = is_done(cost); };
    if (finder_.rescorer_) {
      walk_.run(query_, [&](const Slots& slots) { gather(slots); }, done);
      rescore();
    } else {
      QuantizedQuery costs(finder_.projections_ + query_ * finder_.stride_,
                           finder_.snapshot_.schema().n_bits);
      walk_.run(query_, [&](const Slots& slots) { score_codes(costs, slots); }, done);
    }
    if (!stage_) return;
    stage_->record(query_, Stage::kUnits, walk_.n_probes);
    stage_->record(query_, Stage::kRows, walk_.n_rows);
    if (!finished_ && walk_.n_rows < finder_.snapshot_.n_eligible())
      stage_->record(query_, Stage::kUnfinished, 1);
  }

 private:
  bool is_done(float cost) {
    // The margin covers the rounding of the costs.
    if (finder_.stop_factor_ > 0 &&
        cost > 1.001f * finder_.stop_factor_ * collector_.bound().distance)
      return true;
    if (!stage_) return false;
    // p-stable tables take turns, so their costs rise only on the whole.
    costs_.push_back(costs_.empty() ? cost : std::max(cost, costs_.back()));
    if (walk_.n_probes < next_check_) return false;
    rescore();
    thin_evidence();
    const bool exact = finder_.rescorer_ != nullptr;
    const float offset = exact ? true_distance_offset(metric()) : 0;
    next_check_ = stage_->next_check(query_,
                                     {{best_.values(), best_.size()},
                                      best_.tags(),
                                      0,
                                      costs_,
                                      walk_.n_probes,
                                      finder_.snapshot_.n_rows() + walk_.n_probes,
                                      offset,
                                      exact ? Evidence::kTrue : Evidence::kOfCodes},
                                     stage_->rule.max_units);
    return next_check_ <= walk_.n_probes;
  }

  Metric metric() const { return finder_.snapshot_.schema().metric; }

  void add_evidence(float distance, size_t probe) {
    if (!(distance < evidence_bound_)) return;
    best_.push(distance, uint32_t(probe));
    if (best_.size() >= 2 * stage_->rule.n_hits) thin_evidence();
  }

  void thin_evidence() {
    best_.keep_least(stage_->rule.n_hits);
    if (best_.size() == stage_->rule.n_hits) evidence_bound_ = best_.values()[best_.size() - 1];
  }

  void score_codes(QuantizedQuery& costs, const Slots& slots) {
    const TableQuery bound = costs.within(std::max(collector_.bound().distance, evidence_bound_));
    TableReport reports[kBlockRows / kLeastReportRows + 1];
    const TableReport* end = kernels().scan_tables(
        {slots.codes, 1, finder_.snapshot_.schema().code_bytes()}, &bound, 1, reports);
    uint64_t passed = 0;
    for (const TableReport* report = reports; report != end; ++report)
      passed |= report->passed << report->first_row;
    for_each_lane(passed & slots.met, [&](size_t i) {
      const float distance = costs.exact(slots.codes + i);
      slots.part.offer(collector_, distance, slots.rows[i]);
      add_evidence(distance, walk_.n_probes - 1);
    });
  }

  // Until it is rescored, a hit's id is the number of the probe that met it.
  void gather(const Slots& slots) {
    for_each_lane(slots.met, [&](size_t i) {
      batch_.push_back(
          {0, uint32_t(slots.part.first + slots.rows[i]), int64_t(walk_.n_probes) - 1});
    });
    if (batch_.size() < batch_size_) return;
    rescore();
    batch_size_ = std::min(2 * batch_size_, kLargestBatch);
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
  Walk& walk_;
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
  const double rows =
      std::min(double(max_rows_), probing_ ? 40.0 * double(probing_->rule.min_units) : 1e18);
  return 2000 + rows * (rescorer_ ? rescorer_->nanoseconds_per_hit() : 6);
}

void BucketFinder::find(Task& task) const {
  Walk walk(*this, task.job);
  for (size_t q = 0; q < task.collectors.size(); ++q) {
    Search(*this, walk, task.first_query + q, task.collectors[q]).run();
    task.checkpoint();
  }
}

}  // namespace bitkin
