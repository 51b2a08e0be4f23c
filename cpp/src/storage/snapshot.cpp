#include "bitkin/storage/snapshot.h"

#include <algorithm>
#include <deque>
#include <stdexcept>
#include <utility>

#include "bitkin/storage/compact_lists.h"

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

// Calls found(i, row) for each ids[i] that the segment holds, whether it is eligible or not.
template <class Found>
void find_rows(const Segment& segment, std::span<const int64_t> ids, Job& job, Found found) {
  const auto min_id = uint64_t(segment.ids[0]);
  const uint64_t span = uint64_t(segment.ids[segment.n_rows - 1]) - min_id;
  const bool consecutive = segment.consecutive_ids;
  for (size_t i = 0, row = 0; i < ids.size(); ++i) {
    if (i % 65536 == 65535) job.checkpoint();
    const uint64_t counted = uint64_t(ids[i]) - min_id;
    if (counted > span) continue;
    row = consecutive ? counted : row_near(segment, ids[i], row);
    if (consecutive || segment.ids[row] == ids[i]) found(i, row);
  }
}

constexpr double kMaxSlotsPerEligibleRow = 16;

bool has_eligible_row(const Part& part, size_t list) {
  const InvertedLists& lists = part.segment->lists;
  const size_t first = lists.starts[list], end = lists.starts[list + 1];
  // Rows rise in a list, so a later slot with row 0 is padding.
  for (size_t slot = first; slot < end && (slot == first || lists.rows[slot] > 0); ++slot)
    if (part.eligible(lists.rows[slot])) return true;
  return false;
}

}  // namespace

Segment Segment::with_compact_lists(const Schema& schema, const uint64_t* mask, Job& job) const {
  const auto own = std::make_shared<CompactLists>(
      lists, schema.n_lists, schema.code_bytes() - sizeof(CodeHeader), mask, job);
  Segment result = *this;
  result.lists = own->view();
  result.own_lists = own;
  return result;
}

Snapshot::Snapshot(Schema schema, std::vector<Part> parts, size_t n_eligible)
    : schema_(schema), parts_(std::move(parts)), n_eligible_(n_eligible) {
  for (Part& part : parts_) {
    part.first = n_rows_;
    n_rows_ += part.segment->n_rows;
  }
  n_listed_ = n_rows_;
  if (n_rows_ > UINT32_MAX) throw std::length_error("an index holds at most 4,294,967,295 rows");
}

void Snapshot::locate(std::span<const int64_t> ids, int64_t* positions, Job& job) const {
  std::fill_n(positions, ids.size(), kAbsent);
  for (const Part& part : parts_)
    find_rows(*part.segment, ids, job, [&](size_t i, size_t row) {
      if (part.eligible(row)) positions[i] = part.first + row;
    });
}

template <bool keeps>
Snapshot Snapshot::filtered(std::span<const int64_t> ids, Job& job) const {
  size_t n_words = 0, n_flipped = 0;
  for (const Part& part : parts_) n_words += part.segment->mask_words();
  const std::shared_ptr<uint64_t[]> masks(new uint64_t[n_words]);
  Snapshot result = *this;
  result.own_masks_ = masks;
  uint64_t* mask = masks.get();
  for (Part& part : result.parts_) {
    const uint64_t* before = std::exchange(part.mask, mask);
    // Reading a mask that is known to be full would only push a search's data out of the cache.
    const size_t end = part.segment->mask_words();
    const size_t n_known = keeps ? end : n_eligible_ == n_rows_ ? part.segment->n_rows / 64 : 0;
    std::fill_n(mask, n_known, keeps ? 0 : ~uint64_t{0});
    std::copy(before + n_known, before + end, mask + n_known);
    // Writing by the byte keeps neighbouring ids from waiting for each other's stores.
    const auto* old_bytes = reinterpret_cast<const uint8_t*>(before);
    auto* bytes = reinterpret_cast<uint8_t*>(mask);
    find_rows(*part.segment, ids, job, [=, &n_flipped](size_t, size_t row) {
      const unsigned unflipped = keeps ? old_bytes[row / 8] & ~bytes[row / 8] : bytes[row / 8];
      const unsigned flips = unflipped >> row % 8 & 1;
      bytes[row / 8] ^= uint8_t(flips << row % 8);
      n_flipped += flips;
    });
    mask += end;
  }
  result.n_eligible_ = keeps ? n_flipped : n_eligible_ - n_flipped;
  return result;
}

Snapshot Snapshot::restrict(std::span<const int64_t> ids, Job& job) const {
  return filtered<true>(ids, job);
}

Snapshot Snapshot::exclude(std::span<const int64_t> ids, Job& job) const {
  return filtered<false>(ids, job);
}

Snapshot Snapshot::skipping_empty_lists(std::span<const uint32_t* const> row_lists) const {
  const size_t n_lists = schema_.n_lists;
  const double dense_slots_per_row = kMaxSlotsPerEligibleRow * n_eligible_ / n_rows_;
  std::vector<float> penalties(n_lists, kInfinity);
  for (size_t p = 0; p < row_lists.size(); ++p) {
    const Part& part = parts_[p];
    // Where many of the lists' rows are eligible, a list's first few soon show one.
    if (part.segment->lists.n_slots <= dense_slots_per_row * part.segment->n_rows) {
      for (size_t list = 0; list < n_lists; ++list)
        if (penalties[list] != 0 && has_eligible_row(part, list)) penalties[list] = 0;
    } else {
      part.for_eligible(
          [&](size_t row) { penalties[std::min<size_t>(row_lists[p][row], n_lists - 1)] = 0; });
    }
  }
  // A search ranks at least one list, even if the write buffer has all of the eligible rows.
  *std::ranges::min_element(penalties) = 0;
  Snapshot result = *this;
  result.n_skipped_lists_ = std::ranges::count(penalties, kInfinity);
  result.penalties_ = std::make_shared<std::vector<float>>(std::move(penalties));
  return result;
}

Snapshot Snapshot::with_compact_lists(Job& job) const {
  const auto own = std::make_shared<std::deque<Segment>>();
  Snapshot result = *this;
  for (size_t p = 0; p < parts_with_lists().size(); ++p) {
    own->push_back(parts_[p].segment->with_compact_lists(schema_, parts_[p].mask, job));
    result.parts_[p].segment = &own->back();
  }
  result.own_segments_ = own;
  result.n_listed_ = n_eligible_;
  return result;
}

}  // namespace bitkin
