#include "bitkin/storage/snapshot.h"

#include <algorithm>
#include <stdexcept>

namespace bitkin {
namespace {

// Returns the last row whose id is at or below `id`; the first row's id must be. Consecutive ids
// are found by subtraction, and ids that come in order are found just after the `previous` row.
size_t row_near(const Segment& segment, int64_t id, size_t previous) {
  const uint64_t counted = uint64_t(id) - uint64_t(segment.ids[0]);
  if (counted < segment.n_rows && segment.ids[counted] == id) return counted;
  constexpr size_t kWindow = 64;
  const int64_t* low = segment.ids;
  size_t n = segment.n_rows;
  if (previous + kWindow < n && low[previous] <= id && id < low[previous + kWindow]) {
    low += previous;
    n = kWindow;
  }
  for (; n > 1; n -= n / 2) low += low[n / 2] <= id ? n / 2 : 0;
  return low - segment.ids;
}

}  // namespace

Snapshot::Snapshot(Schema schema, std::vector<Part> parts, size_t n_eligible)
    : schema_(schema), parts_(std::move(parts)), n_eligible_(n_eligible) {
  for (Part& part : parts_) {
    part.first = n_rows_;
    n_rows_ += part.segment->n_rows;
  }
  if (n_rows_ > UINT32_MAX) throw std::length_error("an index holds at most 4,294,967,295 rows");
}

template <class Found>
void Snapshot::find(std::span<const int64_t> ids, Job& job, Found found) const {
  for (size_t p = 0; p < parts_.size(); ++p) {
    const Segment& segment = *parts_[p].segment;
    const int64_t min_id = segment.ids[0], max_id = segment.ids[segment.n_rows - 1];
    size_t row = 0;
    for (size_t i = 0; i < ids.size(); ++i) {
      if (i % 65536 == 65535) job.checkpoint();
      if (ids[i] < min_id || ids[i] > max_id) continue;
      row = row_near(segment, ids[i], row);
      if (segment.ids[row] == ids[i] && parts_[p].eligible(row)) found(i, p, row);
    }
  }
}

void Snapshot::locate(std::span<const int64_t> ids, int64_t* positions, Job& job) const {
  std::fill_n(positions, ids.size(), kAbsent);
  find(ids, job, [&](size_t i, size_t p, size_t row) { positions[i] = parts_[p].first + row; });
}

Snapshot Snapshot::with_own_masks(bool eligible) const {
  size_t n_words = 0;
  for (const Part& part : parts_) n_words += part.segment->mask_words();
  Snapshot result(schema_, parts_, eligible ? n_eligible_ : 0);
  result.own_masks_ = std::make_shared<std::vector<uint64_t>>(n_words);
  uint64_t* mask = result.own_masks_->data();
  for (Part& part : result.parts_) {
    if (eligible) std::copy_n(part.mask, part.segment->mask_words(), mask);
    part.mask = mask;
    mask += part.segment->mask_words();
  }
  return result;
}

void Snapshot::flip(size_t part, size_t row) {
  n_eligible_ += parts_[part].eligible(row) ? -1 : 1;
  (*own_masks_)[parts_[part].mask - own_masks_->data() + row / 64] ^= uint64_t{1} << row % 64;
}

Snapshot Snapshot::restrict(std::span<const int64_t> ids, Job& job) const {
  Snapshot result = with_own_masks(false);
  find(ids, job, [&](size_t, size_t p, size_t row) {
    if (!result.parts_[p].eligible(row)) result.flip(p, row);
  });
  return result;
}

Snapshot Snapshot::exclude(std::span<const int64_t> ids, Job& job) const {
  Snapshot result = with_own_masks(true);
  result.find(ids, job, [&](size_t, size_t p, size_t row) { result.flip(p, row); });
  return result;
}

}  // namespace bitkin
