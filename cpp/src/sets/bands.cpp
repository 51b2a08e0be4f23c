#include "bitkin/sets/bands.h"

#include <numeric>

#include "bitkin/costs.h"

namespace bitkin {
namespace {

constexpr size_t kRowsPerBucket = 8;  // so that a bucket is about one cache line
constexpr size_t kRowsAhead = 24, kRowsPerCheckpoint = 1 << 18;

}  // namespace

BandTables::BandTables(const Sets& sets, size_t n_rows, Banding banding, Job& job)
    : banding_(banding),
      n_rows_(n_rows),
      n_buckets_(n_rows / kRowsPerBucket + 1),
      tag_bits_(std::countl_zero(uint32_t(n_rows))),
      tables_(banding.n_bands) {
  const double work = costs::kBandRow * double(n_rows * banding.n_bands);
  job.run(banding.n_bands, job.threads_for(work), [&](size_t band) {
    std::vector<uint32_t>&starts = tables_[band].starts, &entries = tables_[band].entries;
    const auto for_each_hash = [&](auto callback) {
      for (size_t row = 0; row < n_rows; ++row) {
        if (row % kRowsPerCheckpoint == 0) job.checkpoint();
        __builtin_prefetch(sets.sketch(std::min(row + kRowsAhead, n_rows - 1)) +
                           band * banding.width);
        if (sets.size(row) > 0) callback(uint32_t(row), mix(banding.key(sets.sketch(row), band)));
      }
    };
    // Bucket b is counted in starts[b + 2]. Filling then advances starts[b + 1] to its end.
    starts.resize(n_buckets_ + 2);
    for_each_hash([&](uint32_t, uint64_t hash) { ++starts[bucket_of(hash) + 2]; });
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    entries.resize(starts.back());
    for_each_hash([&](uint32_t row, uint64_t hash) {
      entries[starts[bucket_of(hash) + 1]++] = row << tag_bits_ | (uint32_t(hash) & tag_mask());
    });
  });
}

// Each loop runs over all the bands, so that their cache misses overlap.
void BandTables::find(const uint8_t* sketch, Bucket* buckets) const {
  const uint32_t* starts[kSketchBytes];
  for (size_t band = 0; band < tables_.size(); ++band) {
    const uint64_t hash = mix(banding_.key(sketch, band));
    buckets[band].tag = uint32_t(hash) & tag_mask();
    __builtin_prefetch(starts[band] = &tables_[band].starts[bucket_of(hash)]);
  }
  for (size_t band = 0; band < tables_.size(); ++band) {
    const uint32_t* entries = tables_[band].entries.data();
    buckets[band].entries = {entries + starts[band][0], entries + starts[band][1]};
    __builtin_prefetch(entries + starts[band][0]);
  }
}

}  // namespace bitkin
