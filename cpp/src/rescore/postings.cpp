#include "bitkin/rescore/postings.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "bitkin/rescore/distances.h"

namespace bitkin {
namespace {

constexpr size_t kRowsPerCheckpoint = 4096;
constexpr double kMargin = 1e-5;  // covers every rounding between a dot product and its distance

// A row within `bound` has a dot product of at least base + slope * its size.
struct MinDot {
  MinDot(Metric metric, double query_square, float bound) {
    const double loose = bound + kMargin * std::abs(bound);
    if (metric == Metric::kCosine) {
      slope = (1 - loose - kMargin) * std::sqrt(query_square);
    } else if (metric == Metric::kJaccard) {
      const double similarity = std::max(0.0, 1 - loose - kMargin);
      slope = similarity / (1 + similarity);
      base = slope * query_square;
    } else if (metric == Metric::kInnerProduct) {
      base = -loose - 1e-37;
    } else {
      base = (query_square * (1 - kMargin) - loose * loose) / 2 - 1e-37;
      slope = (1 - kMargin) / 2;
    }
  }

  // An infinite bound can make NaN, which must pass.
  bool admits(double dot, float size) const { return !(dot < base + slope * size); }

  double base = 0, slope = 0;
};

void scan(const Part& part, const Postings& postings, size_t begin, size_t end, Metric metric,
          const Matrix& query, Collector& collector, double* dots) {
  const float scale = query_scale(metric, query, 0);
  double query_square = 0;
  for (size_t at = query.start(0); at < query.start(1); ++at) {
    const double value = query.values[at] * scale;
    query_square += value * value;
    const auto* first = postings.entries.data() + postings.starts[query.columns[at]];
    const auto* last = postings.entries.data() + postings.starts[query.columns[at] + 1];
    first = std::ranges::lower_bound(first, last, begin, {}, &Postings::Entry::row);
    for (; first != last && first->row < end; ++first)
      dots[first->row - begin] += value * first->value;
  }
  MinDot min_dot(metric, query_square, collector.bound().distance);
  for (size_t row = begin; row < end; ++row) {
    const double dot = std::exchange(dots[row - begin], 0);
    if (!min_dot.admits(dot, postings.sizes[row]) || !part.eligible(row)) continue;
    using One = Eigen::Array<double, 1, 1>;
    const auto distance =
        sparse_distances<1>(metric, One(dot), One(query_square), postings.squares[row]);
    part.offer(collector, distance[0], row);
    min_dot = MinDot(metric, query_square, collector.bound().distance);
  }
}

}  // namespace

Postings::Postings(const Segment& segment, Metric metric, Job& job)
    : starts(segment.vectors.dim + 2),
      entries(segment.vectors.start(segment.n_rows)),
      squares(segment.n_rows),
      sizes(segment.n_rows) {
  const Vectors& vectors = segment.vectors;
  // Column c is counted in starts[c + 2]. Filling then advances starts[c + 1] to the column's end,
  // which leaves starts[c] at its beginning.
  for (size_t at = 0; at < entries.size(); ++at) ++starts[size_t(vectors.columns[at]) + 2];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<float> values;
  for (size_t row = 0; row < segment.n_rows; ++row) {
    if (row % kRowsPerCheckpoint == 0) job.checkpoint();
    values.resize(vectors.length(row) + 1);
    vectors.decode(row, values.data());
    const int32_t* columns = vectors.columns + vectors.start(row);
    for (size_t i = 0; i < vectors.length(row); ++i) {
      entries[starts[size_t(columns[i]) + 1]++] = {uint32_t(row), values[i]};
      squares[row] += double(values[i]) * values[i];
    }
    const double size = metric == Metric::kCosine ? std::sqrt(squares[row]) : squares[row];
    sizes[row] = float(std::min(size, 1e38));
  }
}

size_t Postings::bytes() const {
  return 8 * (starts.size() + entries.size() + squares.size()) + 4 * sizes.size();
}

PostingsFinder::PostingsFinder(const Snapshot& snapshot, std::vector<const Postings*> postings,
                               const Matrix& queries)
    : snapshot_(snapshot), postings_(std::move(postings)), queries_(queries) {}

void PostingsFinder::find(Task& task) const {
  const Metric metric = snapshot_.schema().metric;
  const auto query = [&](size_t q) {
    return queries_.slice(task.first_query + q, task.first_query + q + 1);
  };
  std::vector<double> dots;
  task.for_each_run([&](const Part& part, size_t begin, size_t end) {
    const Postings* postings = postings_[&part - snapshot_.parts().data()];
    if (!postings) return;
    dots.resize(std::max(dots.size(), end - begin));
    for (size_t q = 0; q < task.collectors.size(); ++q)
      scan(part, *postings, begin, end, metric, query(q), task.collectors[q], dots.data());
  });
  if (std::ranges::find(postings_, nullptr) == postings_.end()) return;
  ExactDistances(snapshot_, queries_).find_in(task, [&](const Part& part) {
    return !postings_[&part - snapshot_.parts().data()];
  });
}

}  // namespace bitkin
