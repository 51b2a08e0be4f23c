#pragma once

// Exact search of sparse rows by column, which reads only the entries that a query shares.

#include <vector>

#include "bitkin/costs.h"
#include "bitkin/rescore/exact.h"

namespace bitkin {

// A segment's sparse rows, transposed.
struct Postings {
  struct Entry {
    uint32_t row;
    float value;
  };

  Postings(const Segment& segment, Metric metric, Job& job);
  size_t bytes() const;

  std::vector<size_t> starts;   // where each column's entries start
  std::vector<Entry> entries;   // in order of row
  std::vector<double> squares;  // each row's squared length
  std::vector<float> sizes;     // each row's length under cosine, and otherwise its square
};

// Gives exactly the distances that ExactDistances does.
class PostingsFinder final : public Finder {
 public:
  // A part whose postings are null is read row by row.
  PostingsFinder(const Snapshot& snapshot, std::vector<const Postings*> postings,
                 const Matrix& queries);

  double nanoseconds() const override { return costs::postings_query(snapshot_.n_rows()); }
  size_t block() const override { return 64; }
  void find(Task& task) const override;

 private:
  const Snapshot& snapshot_;
  std::vector<const Postings*> postings_;
  Matrix queries_;
};

}  // namespace bitkin
