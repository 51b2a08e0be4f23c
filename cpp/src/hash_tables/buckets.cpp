#include "bitkin/hash_tables/buckets.h"

#include "bitkin/codes/blocks.h"
#include "bitkin/costs.h"
#include "bitkin/rescore/shortlist.h"

namespace bitkin {
namespace {

constexpr size_t kProbesAtOnce = 16;  // looked up together, so that their cache misses overlap
constexpr size_t kFirstBatch = 128, kMaxBatch = 2048;

constexpr size_t kShortCodeBatch = 8192;
// A row is rescored if its estimate is within this many of the largest possible deviations of the
// collector's bound. That is three usual ones, which lose 1 in 700 of the rows right at the bound.
constexpr double kDeviations = 2.5;

// One bucket of one segment's hash table.
struct Bucket {
  SlotRange slots;
  const uint32_t* rows;
  const uint8_t* codes;  // the table's byte blocks, if it has codes
};

// Rows of one segment that wait to be rescored, and the number of the probe that found each.
struct Waiting {
  std::vector<uint32_t> rows, probes;
  size_t size = 0;
};

template <class Callback>
void for_each_lane(uint64_t lanes, Callback callback) {
  for (; lanes; lanes &= lanes - 1) callback(size_t(std::countr_zero(lanes)));
}

// Returns every part but a write buffer that has no hash tables.
std::span<const Part> parts_with_tables(const Snapshot& snapshot) {
  return std::span(snapshot.parts())
      .first(snapshot.parts().size() - snapshot.parts().back().segment->tables.empty());
}

}  // namespace

// Reads the rows of buckets in probe order. A task has one reader, and uses it for each query in
// turn.
class BucketFinder::Reader {
 public:
  Reader(const BucketFinder& finder, Job& job)
      : parts(parts_with_tables(finder.snapshot_)),
        finder_(finder),
        job_(job),
        code_bytes_(finder.snapshot_.schema().code_bytes()),
        max_rows_(finder.probing_ ? finder.snapshot_.n_eligible() : finder.max_rows_),
        filtered_(finder.snapshot_.n_eligible() < finder.snapshot_.n_rows()),
        // Rows that another table gave must be skipped. p-stable probing needs to know them even
        // with one table, for the rows that are left when its probes run out.
        repeats_(finder.keying_.n_tables > 1 || finder.keying_.power > 0),
        prober_(finder.keying_),
        unseen_(repeats_ ? parts.size() : 0) {}

  const std::span<const Part> parts;
  size_t n_rows = 0, n_probes = 0;

  // Calls on_bucket(a part's number, Bucket), until `max_rows` rows have been taken, the buckets
  // run out, or done(the next bucket's cost) is true.
  template <class OnBucket, class Done>
  void run(size_t query, OnBucket on_bucket, Done done) {
    // Past this many p-stable probes, reading every row is quicker than probing further.
    // The limit was set by hand.
    const size_t max_probes =
        finder_.keying_.power > 0 ? finder_.snapshot_.n_rows() / 4 + 1000 : SIZE_MAX;
    prober_.start(finder_.projections_ + query * finder_.stride_);
    for (size_t i = 0; i < unseen_.size(); ++i)
      unseen_[i].assign(parts[i].mask, parts[i].mask + parts[i].segment->mask_words());
    n_rows = n_probes = 0;

    while (n_probes < max_probes && look_up_more()) {
      const Bucket* bucket = buckets_.data();
      for (const Probe& probe : probes_) {
        if (n_rows >= finder_.max_rows_ || done(probe.cost)) return;
        if (++n_probes % 4096 == 0) job_.checkpoint();
        for (size_t part = 0; part < parts.size(); ++part, ++bucket)
          if (bucket->slots.begin < bucket->slots.end) on_bucket(part, *bucket);
      }
    }
    if (finder_.keying_.power == 0 || finder_.probing_) return;
    for (size_t part = 0; part < parts.size(); ++part)
      for (uint32_t row = 0; row < parts[part].segment->n_rows && n_rows < max_rows_; ++row)
        on_bucket(part, Bucket{{0, 1}, &row, nullptr});
  }

  // Takes a bucket's new eligible rows, a byte block at a time. It calls on_lanes(the block's first
  // slot, a bit for each slot that holds such a row).
  template <class OnLanes>
  void take(size_t part, Bucket bucket, OnLanes on_lanes) {
    uint64_t* unseen = repeats_ ? unseen_[part].data() : nullptr;
    const uint64_t* wanted = unseen ? unseen : parts[part].mask;
    for (size_t slot = bucket.slots.begin, end; slot < bucket.slots.end && n_rows < max_rows_;
         slot = end) {
      const size_t first = slot / kBlockRows * kBlockRows;
      end = std::min<size_t>({bucket.slots.end, first + kBlockRows, slot + max_rows_ - n_rows});
      uint64_t lanes = 0;
      if (!filtered_ && !repeats_) {
        lanes = ~uint64_t{0} >> (kBlockRows - (end - slot));
        n_rows += end - slot;
      } else {
        for (size_t i = first + 4 * kBlockRows, n = 0; n < 4 && i < bucket.slots.end; ++n, i += 16)
          __builtin_prefetch(bucket.rows + i);
        // The processor cannot predict which rows are new, so nothing branches on it.
        for (size_t i = end; i-- > slot;) {
          const uint32_t row = bucket.rows[i];
          const uint64_t word = wanted[row / 64], rest = word & ~(uint64_t{1} << row % 64);
          if (unseen) unseen[row / 64] = rest;
          lanes = 2 * lanes + (rest < word);
        }
        n_rows += std::popcount(lanes);
      }
      if (lanes) on_lanes(first, lanes << (slot - first));
    }
  }

 private:
  bool look_up_more() {
    probes_.clear();
    buckets_.clear();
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
        for (size_t slot = slots.begin; slot < std::min(slots.end, slots.begin + 256); slot += 16)
          __builtin_prefetch(table.rows + slot, 0, 2);
        if (codes) {
          codes += probe.table * round_up(segment.n_rows, kBlockRows) * code_bytes_;
          const size_t first = slots.begin / kBlockRows * kBlockRows * code_bytes_;
          for (size_t at = 0;
               at < std::min<size_t>(kBlockRows * code_bytes_, 1024) && slots.end > slots.begin;
               at += 64)
            __builtin_prefetch(codes + first + at, 0, 2);
        }
        buckets_.push_back({slots, table.rows, codes});
      }
    }
    return !probes_.empty();
  }

  const BucketFinder& finder_;
  Job& job_;
  const size_t code_bytes_, max_rows_;
  const bool filtered_, repeats_;
  Prober prober_;
  std::vector<Probe> probes_;
  std::vector<Bucket> buckets_;
  std::vector<std::vector<uint64_t>> unseen_;  // each part's mask, less the rows already taken
};

// Scores the rows that one query finds, and gathers its evidence for when to stop.
class BucketFinder::Search {
 public:
  Search(const BucketFinder& finder, Reader& reader, std::span<Waiting> waiting, size_t query,
         Collector& collector)
      : finder_(finder),
        stage_(finder.probing_),
        reader_(reader),
        waiting_(waiting),
        query_(query),
        collector_(collector),
        next_check_(stage_ ? stage_->rule.min_units : SIZE_MAX),
        evidence_bound_(stage_ ? kInfinity : -kInfinity) {
    if (!finder.short_codes_) return;
    batch_size_ = kShortCodeBatch;
    short_code_.resize(finder.short_codes_->bytes());
    finder.short_codes_->encode(finder.queries_.row(query), short_code_.data());
  }

  void run() {
    const auto done = [&](float cost) { return finished_ = is_done(cost); };
    if (finder_.rescorer_) {
      reader_.run(query_, [&](size_t part, Bucket bucket) { gather(part, bucket); }, done);
      rescore_waiting();
      rescore_buffer();
    } else {
      QuantizedQuery costs(finder_.projections_ + query_ * finder_.stride_,
                           finder_.snapshot_.schema().n_bits);
      reader_.run(
          query_, [&](size_t part, Bucket bucket) { score_codes(costs, part, bucket); }, done);
    }
    if (!stage_) return;
    stage_->record(query_, Stage::kUnits, reader_.n_probes);
    stage_->record(query_, Stage::kRows, reader_.n_rows);
    if (finder_.short_codes_) stage_->record_rescored(query_, n_rescored_);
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
    rescore_waiting();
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

  void score_codes(QuantizedQuery& costs, size_t part, Bucket bucket) {
    const size_t code_bytes = finder_.snapshot_.schema().code_bytes();
    reader_.take(part, bucket, [&](size_t first, uint64_t lanes) {
      const uint8_t* codes = bucket.codes + first * code_bytes;
      const BlockQuery bound = costs.within(std::max(collector_.bound().distance, evidence_bound_));
      BlockReport reports[kBlockRows / kMinReportRows + 1];
      const BlockReport* end = kernels().scan_blocks({codes, 1, code_bytes}, &bound, 1, reports);
      uint64_t passed = 0;
      for (const BlockReport* report = reports; report != end; ++report)
        passed |= report->passed << report->first_row;
      for_each_lane(passed & lanes, [&](size_t i) {
        const float distance = costs.exact(codes + i);
        reader_.parts[part].offer(collector_, distance, bucket.rows[first + i]);
        add_evidence(distance, reader_.n_probes - 1);
      });
    });
  }

  void gather(size_t part, Bucket bucket) {
    Waiting& waiting = waiting_[part];
    reader_.take(part, bucket, [&](size_t first, uint64_t lanes) {
      if (waiting.rows.size() < waiting.size + kBlockRows) {
        waiting.rows.resize(2 * waiting.size + 4 * kBlockRows);
        waiting.probes.resize(waiting.rows.size());
      }
      std::fill_n(&waiting.probes[waiting.size], kBlockRows, uint32_t(reader_.n_probes - 1));
      uint32_t* next = &waiting.rows[waiting.size];
      for_each_lane(lanes, [&](size_t i) { *next++ = bucket.rows[first + i]; });
      waiting.size = size_t(next - waiting.rows.data());
      if (reader_.n_rows - n_scored_ < batch_size_) return;
      rescore_waiting();
      if (batch_size_ < kMaxBatch) batch_size_ *= 2;
    });
  }

  void rescore_waiting() {
    for (size_t number = 0; number < reader_.parts.size(); ++number) {
      const Part& part = reader_.parts[number];
      Waiting& waiting = waiting_[number];
      if (finder_.short_codes_ && waiting.size)
        rescore_by_short_codes(part, waiting);
      else
        for (size_t i = 0; i < waiting.size; ++i) enlist(part, waiting, i);
      waiting.size = 0;
    }
    rescore();
    n_scored_ = reader_.n_rows;
  }

  // The best estimates go first, since their distances tighten the limit on the others.
  void rescore_by_short_codes(const Part& part, const Waiting& waiting) {
    const size_t n = waiting.size, n_hits = stage_->rule.n_hits;
    estimates_.resize(n);
    float* estimates = estimates_.values();
    finder_.short_codes_->estimate(short_code_.data(), part.segment->short_codes,
                                   {waiting.rows.data(), n}, estimates);
    const auto rescore_between = [&](float low, float high) {
      const size_t count = kernels().find_at_or_below(estimates, n, high, estimates_.tags());
      for (uint32_t i : std::span(estimates_.tags(), count))
        if (estimates[i] > low) enlist(part, waiting, i);
      rescore();
      thin_evidence();
    };
    float done = -1;
    if (kernels().count_at_or_below(estimates, n, estimate_limit()) > 3 * n_hits)
      rescore_between(-1, done = limit_keeping(estimates, n, n_hits, 2 * n_hits));
    rescore_between(done, estimate_limit());
  }

  // The evidence can spare some rows at its far end, so it gets no margin for rounding.
  float estimate_limit() const {
    const float furthest = metric() == Metric::kL2 ? std::sqrt(evidence_bound_) : evidence_bound_;
    return std::max(finder_.short_codes_->limit(collector_.bound().distance, kDeviations),
                    finder_.short_codes_->limit(furthest, 0));
  }

  // No probe found these rows, so they are no evidence.
  void rescore_buffer() {
    evidence_bound_ = -kInfinity;
    for (const Part& part : std::span(finder_.snapshot_.parts()).subspan(reader_.parts.size()))
      for (size_t row = 0; row < part.segment->n_rows; ++row)
        if (part.eligible(row)) batch_.push_back({0, uint32_t(part.first + row), 0});
    rescore();
  }

  // Until a hit is rescored, its id field holds the number of the probe that found it.
  void enlist(const Part& part, const Waiting& waiting, size_t i) {
    batch_.push_back({0, uint32_t(part.first + waiting.rows[i]), waiting.probes[i]});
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
    n_rescored_ += end;
    batch_.clear();
  }

  const BucketFinder& finder_;
  const Stage* stage_;
  Reader& reader_;
  std::span<Waiting> waiting_;  // for each of the reader's parts
  const size_t query_;
  Collector& collector_;
  size_t next_check_, batch_size_ = kFirstBatch;
  float evidence_bound_;
  bool finished_ = false;
  size_t n_scored_ = 0, n_rescored_ = 0;  // of the reader's rows
  std::vector<Hit> batch_;
  std::vector<uint8_t> short_code_;
  TaggedValues estimates_;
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
  std::vector<Waiting> waiting(reader.parts.size());
  for (size_t q = 0; q < task.collectors.size(); ++q) {
    Search(*this, reader, waiting, task.first_query + q, task.collectors[q]).run();
    task.checkpoint();
  }
}

}  // namespace bitkin
