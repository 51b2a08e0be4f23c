#include "results.h"

namespace bitkin::bindings {

Goal goal_from(py::handle goal) {
  const auto [k, radius] = goal.cast<std::pair<std::optional<size_t>, double>>();
  require(!k || (*k > 0 && *k != kEveryHit), "k is out of range");
  return {k.value_or(kEveryHit), radius};
}

Results::Results(const Snapshot& snapshot, size_t n_queries, Goal goal, bool integer_distances,
                 bool is_flat)
    : ragged_(goal.k == kEveryHit),
      integer_distances_(integer_distances),
      width_(std::min(goal.k, snapshot.n_eligible())) {
  if (ragged_) {
    gathered_.resize(n_queries);
  } else {
    allocate(is_flat ? std::vector{width_} : std::vector{n_queries, width_});
  }
}

void Results::allocate(const std::vector<size_t>& shape) {
  py::array distances(integer_distances_ ? py::dtype::of<int32_t>() : py::dtype::of<float>(),
                      shape);
  Array<int64_t> ids(shape);
  distance_data_ = distances.mutable_data();
  id_data_ = ids.mutable_data();
  distances_ = std::move(distances);
  ids_ = std::move(ids);
}

void Results::write(size_t at, std::span<const Hit> hits) {
  for (const Hit& hit : hits) {
    if (integer_distances_)
      static_cast<int32_t*>(distance_data_)[at] = int32_t(hit.distance);
    else
      static_cast<float*>(distance_data_)[at] = hit.distance;
    id_data_[at++] = hit.id;
  }
}

Sink Results::sink(bool may_be_unfinished) {
  return [this, may_be_unfinished](size_t query, std::span<const Hit> hits) {
    if (ragged_) return gathered_[query].assign(hits.begin(), hits.end());
    require(hits.size() == width_ || may_be_unfinished,
            "the index holds values that cannot be compared");
    write(query * width_, hits);
    const Hit padding{0, 0, 0};
    for (size_t i = hits.size(); i < width_; ++i) write(query * width_ + i, {&padding, 1});
  };
}

py::tuple Results::arrays() {
  if (!ragged_) return py::make_tuple(distances_, ids_);
  Array<int64_t> offsets(gathered_.size() + 1);
  int64_t* starts = offsets.mutable_data();
  starts[0] = 0;
  for (size_t q = 0; q < gathered_.size(); ++q) starts[q + 1] = starts[q] + gathered_[q].size();
  allocate({size_t(starts[gathered_.size()])});
  for (size_t q = 0; q < gathered_.size(); ++q) write(starts[q], gathered_[q]);
  return py::make_tuple(offsets, distances_, ids_);
}

}  // namespace bitkin::bindings
