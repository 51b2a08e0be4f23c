#include "bitkin/routing/buckets.h"

#include <bitset>

#include "bitkin/codes/blocks.h"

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

  size_t n_rows = 0, n_probes = 0, rows_before_bucket = 0;

  // Calls meet(Slots) with the new eligible rows, until the budget is spent or
  // done(the next bucket's cost). `least` rows are met whatever the budget.
  template <class Meet, class Done>
  void run(size_t query, size_t least, Meet meet, Done done) {
    const Budget& budget = finder_.budget_;
    const size_t n_eligible = finder_.snapshot_.n_eligible();
    least = std::min(std::max(least, budget.least_rows), n_eligible);
    const size_t wanted = std::min(std::max(budget.rows, least), n_eligible);
    // Past this many probes, reading every row is quicker than looking further.
    const size_t hopeless =
        finder_.keying_.power > 0 ? finder_.snapshot_.n_rows() / 4 + 1000 : SIZE_MAX;
    const size_t most = budget.whole_buckets ? n_eligible : wanted;
    prober_.start(finder_.projections_ + query * finder_.stride_);
    for (uint32_t word : touched_) seen_[word] = 0;
    touched_.clear();
    n_rows = n_probes = 0;

    while (n_probes < hopeless && look_up_more()) {
      const Lookup* lookup = lookups_.data();
      for (const Probe& probe : probes_) {
        if (n_rows >= wanted || (n_probes >= budget.probes && n_rows >= least) || done(probe.cost))
          return;
        rows_before_bucket = n_rows;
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
    if (finder_.keying_.power == 0 || (budget.whole_buckets && n_rows >= least)) return;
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

double BucketFinder::nanoseconds() const {
  const double rows =
      std::min({double(budget_.rows), 20.0 * double(budget_.probes), double(snapshot_.n_rows())});
  return 2000 + rows * (rescorer_ ? rescorer_->nanoseconds_per_hit() : 6);
}

void BucketFinder::find(Task& task) const {
  Walk walk(*this, task.job);
  std::vector<Hit> batch;
  for (size_t q = 0; q < task.collectors.size(); ++q) {
    const size_t query = task.first_query + q;
    Collector& collector = task.collectors[q];
    const size_t least = collector.k() == kEveryHit ? 0 : collector.k();
    // The margin covers the rounding of the costs.
    const auto out_of_reach = [&](float cost) {
      return stop_factor_ > 0 && cost > 1.001f * stop_factor_ * collector.bound().distance;
    };
    if (!rescorer_) {
      QuantizedQuery costs(projections_ + query * stride_, snapshot_.schema().n_bits);
      const auto meet = [&](const Slots& slots) {
        const TableQuery bound = costs.within(collector.bound().distance);
        TableReport reports[kBlockRows / kLeastReportRows + 1];
        const TableReport* end = kernels().scan_tables(
            {slots.codes, 1, snapshot_.schema().code_bytes()}, &bound, 1, reports);
        uint64_t passed = 0;
        for (const TableReport* report = reports; report != end; ++report)
          passed |= report->passed << report->first_row;
        for_each_lane(passed & slots.met, [&](size_t i) {
          slots.part.offer(collector, costs.exact(slots.codes + i), slots.rows[i]);
        });
      };
      walk.run(query, least, meet, out_of_reach);
    } else {
      size_t batch_size = kFirstBatch;
      const auto rescore = [&] {
        rescorer_->rescore(query, batch);
        for (const Hit& hit : batch) {
          const Part& part = snapshot_.part_at(hit.position);
          part.offer(collector, hit.distance, hit.position - part.first);
        }
        batch.clear();
        batch_size = std::min(2 * batch_size, kLargestBatch);
      };
      const auto meet = [&](const Slots& slots) {
        for_each_lane(slots.met, [&](size_t i) {
          batch.push_back({0, uint32_t(slots.part.first + slots.rows[i]), 0});
        });
        if (batch.size() >= batch_size) rescore();
      };
      walk.run(query, least, meet, out_of_reach);
      rescore();
    }
    task.checkpoint();
  }
}

void BucketFinder::ranks(size_t n_queries, const int64_t* targets, size_t n_targets, float* rows,
                         float* probes, Job& job) const {
  job.for_blocks(n_queries, nanoseconds(), [&](size_t begin, size_t end) {
    Walk walk(*this, job);
    for (size_t query = begin; query < end; ++query) {
      const size_t first = query * n_targets;
      std::bitset<1 << 16> may_be_target;
      for (size_t i = 0; i < n_targets; ++i) may_be_target.set(uint16_t(targets[first + i]));
      size_t n_missing = n_targets;
      const auto check = [&](size_t position) {
        if (!may_be_target[uint16_t(position)]) return;
        for (size_t i = first; i < first + n_targets; ++i) {
          if (targets[i] != int64_t(position)) continue;
          rows[i] = float(walk.rows_before_bucket + 1);
          probes[i] = float(walk.n_probes);
          --n_missing;
        }
      };
      const auto meet = [&](const Slots& slots) {
        for_each_lane(slots.met, [&](size_t i) { check(slots.part.first + slots.rows[i]); });
      };
      walk.run(query, 0, meet, [&](float) { return n_missing == 0; });
    }
  });
}

}  // namespace bitkin
