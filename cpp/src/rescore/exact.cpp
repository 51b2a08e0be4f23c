#include "bitkin/rescore/exact.h"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <utility>

#include "bitkin/costs.h"
#include "bitkin/encode/panels.h"
#include "bitkin/rescore/distances.h"

namespace bitkin {
namespace {

constexpr size_t kBytesAhead = 6144, kMaxRowsAhead = 32;  // of the row being measured
constexpr size_t kRowsAtOnce = 256;
constexpr size_t kMinQueriesForPanels = 6;  // fewer would waste most of a panel's lanes
constexpr size_t kRowsPerProduct = 48;
constexpr size_t kRowsPerCheckpoint = 1024;
constexpr size_t kMaxGapToReadThrough = 32;  // rows; a disk reads that many as fast as it seeks

const Vectors& vectors_to_scan(const Snapshot& snapshot, const Part& part) {
  const bool is_dense = snapshot.n_rows() <= kMaxGapToReadThrough * snapshot.n_eligible();
  return is_dense ? part.segment->vectors_in_order : part.segment->vectors;
}

// Calls callback(part, rows) on the task's eligible rows, a few at a time.
template <class Callback>
void for_eligible_rows(Task& task, Callback callback,
                       const ExactDistances::PartFilter& wanted = {}) {
  task.for_each_run([&](const Part& part, size_t begin, size_t end) {
    if (wanted && !wanted(part)) return;
    uint32_t rows[kRowsPerProduct];
    size_t n = 0;
    for (size_t first = begin; first < end; first += 64) {
      if (part.mask[first / 64] && first > begin && first % kRowsPerCheckpoint == 0)
        task.job.checkpoint();
      for (uint64_t mask = part.mask[first / 64]; mask; mask &= mask - 1) {
        rows[n++] = uint32_t(first + std::countr_zero(mask));
        if (n == kRowsPerProduct) callback(part, std::span(rows, std::exchange(n, 0)));
      }
    }
    if (n) callback(part, std::span(rows, n));
  });
}

template <int Lanes>
void find_sparse(Task& task, const Matrix& rows, const ExactDistances::PartFilter& wanted) {
  for (size_t first = 0; first < rows.n_rows; first += Lanes) {
    const size_t n = std::min<size_t>(Lanes, rows.n_rows - first);
    SparseQueries<Lanes> queries(task.snapshot.schema(), rows.slice(first, first + n));
    for_eligible_rows(
        task,
        [&](const Part& part, std::span<uint32_t> eligible) {
          for (uint32_t row : eligible) {
            const auto distances = queries.distances(part.segment->vectors, row);
            for (size_t q = 0; q < n; ++q)
              part.offer(task.collectors[first + q], distances[q], row);
          }
        },
        wanted);
  }
}

// A matrix product rules most rows out. It rounds differently from DenseQuery::distance, so it
// decides with a margin, and that function measures the rows that remain.
void find_by_products(Task& task, const std::vector<DenseQuery>& queries) {
  const Schema& schema = task.snapshot.schema();
  const size_t n = queries.size(), dim = schema.dim;
  const bool dots = schema.metric == Metric::kInnerProduct;
  const float margin = float(dim + 8) * FLT_EPSILON;
  RowMajorMatrix columns(dim, n);
  for (size_t q = 0; q < n; ++q)
    columns.col(q) = Eigen::Map<const Eigen::VectorXf>(queries[q].values(), dim) * (dots ? -1 : 1);
  const Panels panels(columns);
  const Eigen::RowVectorXf lengths = columns.colwise().norm();
  RowMajorMatrix decoded(kRowsPerProduct, dim), products(kRowsPerProduct, panels.stride());
  Eigen::RowVectorXf limits(n), centre_terms(n);
  for (size_t q = 0; q < n; ++q)
    centre_terms[q] = queries[q].centre_product() + margin * std::abs(queries[q].centre_product());

  for_eligible_rows(task, [&](const Part& part, std::span<uint32_t> rows) {
    const Vectors& vectors = vectors_to_scan(task.snapshot, part);
    for (size_t i = 0; i < rows.size(); ++i) vectors.decode(rows[i], decoded.row(i).data());
    const Matrix block{rows.size(), dim, decoded.data()};
    if (dots)
      panels.dots(block, products.data());
    else if (schema.metric == Metric::kLp)
      panels.l1_distances(block, products.data());
    else
      panels.squared_distances(block, products.data());

    for (size_t q = 0; q < n; ++q) limits[q] = task.collectors[q].bound().distance;
    if (dots)
      limits += lengths * (margin * decoded.topRows(rows.size()).rowwise().norm().maxCoeff()) +
                centre_terms;
    else if (schema.metric == Metric::kCosine)  // a zero row is at 1 whatever its stored values
      limits = (limits.array() < 1).select(limits * (2 + 2 * margin), kInfinity);
    else if (schema.metric == Metric::kLp)
      limits *= 1 + margin;
    else
      limits = limits.array().square() * (1 + margin);

    for (size_t i = 0; i < rows.size(); ++i) {
      const auto values = products.row(i).head(n);
      if ((values - limits).minCoeff() > 0) continue;
      for (size_t q = 0; q < n; ++q)
        if (values[q] <= limits[q])
          part.offer(task.collectors[q], queries[q].distance(vectors, rows[i]), rows[i]);
    }
  });
}

}  // namespace

ExactDistances::ExactDistances(const Snapshot& snapshot, const Matrix& queries)
    : snapshot_(snapshot),
      queries_(queries),
      row_values_(queries.sparse() ? costs::kSparseRowValues : queries.dim) {}

void ExactDistances::rescore(size_t query, std::span<const size_t> ends,
                             std::span<Hit> hits) const {
  if (hits.empty()) return;
  if (queries_.sparse()) return rescore_sparse(query, ends, hits);
  const auto vectors_of = [&](const Hit& hit) -> const Vectors& {
    return snapshot_.part_at(hit.position).segment->vectors;
  };
  const size_t row_bytes = queries_.dim * vectors_of(hits[0]).value_bytes();
  const size_t lead = std::clamp<size_t>(kBytesAhead / row_bytes, 1, kMaxRowsAhead);
  for (const Hit& hit : hits.first(std::min(lead, hits.size()))) {
    const Part& part = snapshot_.part_at(hit.position);
    part.segment->vectors.prefetch(hit.position - part.first);
  }
  RowAddress rows[kRowsAtOnce + kMaxRowsAhead];
  Scalar scalars[kRowsAtOnce + kMaxRowsAhead];
  float distances[kRowsAtOnce];
  for (size_t first = 0; first < hits.size(); first += kRowsAtOnce) {
    const size_t n = std::min(kRowsAtOnce, hits.size() - first);
    for (size_t i = 0; i < n + lead; ++i) {
      const uint32_t position = hits[std::min(first + i, hits.size() - 1)].position;
      const Part& part = snapshot_.part_at(position);
      rows[i] = part.segment->vectors.row_address(position - part.first);
      scalars[i] = part.segment->vectors.scalar;
    }
    for (size_t begin = 0; begin < n;) {
      for (; ends[0] <= first + begin; ends = ends.subspan(1)) ++query;
      const size_t last = std::min(n, ends[0] - first);
      const DenseQuery prepared(snapshot_.schema(), queries_.row(query));
      // One segment may hold bytes where another holds floats.
      for (size_t end = begin; begin < last; begin = end) {
        while (end < last && scalars[end] == scalars[begin]) ++end;
        prepared.distances(vectors_of(hits[first + begin]), {rows + begin, rows + end}, lead,
                           distances + begin);
      }
    }
    for (size_t i = 0; i < n; ++i) hits[first + i].distance = distances[i];
  }
}

void ExactDistances::rescore_sparse(size_t query, std::span<const size_t> ends,
                                    std::span<Hit> hits) const {
  size_t next = 0, fetched = 0;
  for (size_t end : ends) {
    const Matrix own = queries_.slice(query, query + 1);
    ++query;
    if (end == next) continue;
    SparseQueries<1> prepared(snapshot_.schema(), own);
    for (; next < end; ++next) {
      for (; fetched < std::min(hits.size(), next + kMaxRowsAhead / 2); ++fetched) {
        const Part& part = snapshot_.part_at(hits[fetched].position);
        part.segment->vectors.prefetch(hits[fetched].position - part.first);
      }
      const Part& part = snapshot_.part_at(hits[next].position);
      hits[next].distance =
          prepared.distances(part.segment->vectors, hits[next].position - part.first)[0];
    }
  }
}

void ExactDistances::find_in(Task& task, const PartFilter& wanted) const {
  const Matrix rows = queries_.slice(task.first_query, task.first_query + task.collectors.size());
  (rows.n_rows < 3 ? find_sparse<1> : find_sparse<kSparseLanes>)(task, rows, wanted);
}

void ExactDistances::find(Task& task) const {
  if (queries_.sparse()) return find_in(task, {});
  const Matrix rows = queries_.slice(task.first_query, task.first_query + task.collectors.size());
  std::vector<DenseQuery> queries;
  for (size_t q = 0; q < rows.n_rows; ++q) queries.emplace_back(snapshot_.schema(), rows.row(q));
  const Schema& schema = snapshot_.schema();
  if (queries.size() >= kMinQueriesForPanels && (schema.metric != Metric::kLp || schema.p == 1))
    return find_by_products(task, queries);
  for_eligible_rows(task, [&](const Part& part, std::span<uint32_t> eligible) {
    float distances[kRowsPerProduct];
    for (size_t q = 0; q < queries.size(); ++q) {
      queries[q].distances(vectors_to_scan(task.snapshot, part), eligible, distances);
      for (size_t i = 0; i < eligible.size(); ++i)
        part.offer(task.collectors[q], distances[i], eligible[i]);
    }
  });
}

}  // namespace bitkin
