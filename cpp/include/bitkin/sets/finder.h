#pragma once

#include "bitkin/search/pipeline.h"
#include "bitkin/sets/bands.h"

namespace bitkin {

// Searches sets by Jaccard distance. Sketches rule out most rows, and every other is measured on
// its members. An empty set is at 1 from everything.
class SetFinder final : public Finder {
 public:
  struct Settings {
    double radius;  // the search's own, before it is rounded to float32
    Banding banding;
    // For each count of equal bytes in two sketches, up to kSketchBytes, the highest similarity
    // that the sets may be assumed to have. It must not fall.
    const double* max_similarities;
  };

  // Query i is row query_rows[i] of `queries`. A part whose tables are null is scanned, which gives
  // the same results.
  SetFinder(const Snapshot& snapshot, std::vector<const BandTables*> tables, const Sets& queries,
            const int64_t* query_rows, Settings settings)
      : snapshot_(snapshot),
        tables_(std::move(tables)),
        queries_(queries),
        query_rows_(query_rows),
        settings_(settings) {}

  double nanoseconds() const override;
  size_t block() const override { return 4096; }
  bool scans() const override { return false; }
  void find(Task& task) const override;

 private:
  class Search;

  const Snapshot& snapshot_;
  std::vector<const BandTables*> tables_;
  const Sets& queries_;
  const int64_t* query_rows_;
  Settings settings_;
};

}  // namespace bitkin
