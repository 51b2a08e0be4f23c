#include "bitkin/search/list_probing.h"

#include <algorithm>
#include <cfloat>
#include <numeric>
#include <utility>

namespace bitkin {
namespace {

constexpr size_t kMinQueriesToGroup = 8;  // fewer share too few lists to gain from it

uint32_t room_for(size_t n_wanted, size_t n_kept) { return uint32_t(n_wanted + n_kept + 16); }

}  // namespace

ListProbing::ListProbing(Task& task, const Stage& stage, Setup setup)
    : task_(task), setup_(setup), stage_(stage) {
  size_t max_list_size = 0;
  arrays_->slots.clear();
  for (const Part& part : setup.parts)
    max_list_size += arrays_->slots.emplace_back(&setup.slots_of(*part.segment))->max_list_size;
  tag_shift_ = std::clamp<unsigned>(std::bit_width(max_list_size), 1, 31);
  max_probes_ = max_list_size >> 31 ? 0 : size_t{1} << (32 - tag_shift_);

  const size_t n_queries = task.collectors.size();
  const size_t capacity =
      round_up(room_for(setup.max_kept, setup.n_kept) + kMaxHitsPerStep + kReadPast, 16);
  float* distances = arrays_->distances.with_room(n_queries * capacity);
  uint32_t* tags = arrays_->tags.with_room(n_queries * capacity);
  arrays_->nearby.resize(0);
  arrays_->progress.assign(n_queries, {.next_check = stage.rule.min_units});
  arrays_->hits.resize(n_queries);
  for (size_t q = 0; q < n_queries; ++q)
    hits(q) = {.limit = FLT_MAX,
               .room = room_for(setup.n_kept, setup.n_kept),
               .wanted = uint32_t(setup.n_kept),
               .estimates = distances + q * capacity,
               .tags = tags + q * capacity};
}

void ListProbing::probe() {
  std::vector<uint32_t>& active = arrays_->active;
  active.resize(task_.collectors.size());
  std::iota(active.begin(), active.end(), 0);
  order_lists();
  // The hits in a query's nearest list set a limit that rejects most rows of its other lists. So it
  // goes first, which needs a round of its own only if probes are grouped.
  if (active.size() >= kMinQueriesToGroup) {
    scan_round(1);
    for (ListQuery& query : arrays_->hits) keep_about_wanted(query);
  }
  while (!active.empty()) {
    scan_round(setup_.n_lists);
    std::erase_if(active, [&](uint32_t q) { return is_done(q); });
    order_lists();
  }
}

// ---- Ranking the lists for each query ----

// The miss predictor reads the scores of the probed lists, and of half as many more.
size_t ListProbing::n_to_order(const Progress& progress) const {
  return std::min(setup_.n_ranked, progress.next_check + progress.next_check / 2 + 1);
}

void ListProbing::order_lists() {
  std::vector<uint32_t>& waiting = arrays_->waiting;
  waiting.clear();
  for (uint32_t q : arrays_->active) {
    if (progress(q).n_nearby >= n_to_order(progress(q)))
      order_nearby(progress(q));
    else
      waiting.push_back(q);
  }
  for (size_t first = 0; first < waiting.size(); first += setup_.max_scored)
    score_lists({&waiting[first], std::min(setup_.max_scored, waiting.size() - first)});
}

bool ListProbing::rank(uint32_t q, const float* scores) {
  Progress& own = progress(q);
  TaggedValues& nearby = arrays_->nearby;
  own.begin = nearby.size();
  nearby.resize(own.begin + setup_.n_lists);
  uint32_t* lists = nearby.tags() + own.begin;
  const float limit =
      std::min(limit_with_at_least(scores, setup_.n_lists, n_to_order(own)), FLT_MAX);
  own.n_nearby = kernels().find_at_or_below(scores, setup_.n_lists, limit, lists);
  own.n_ordered = 0;
  std::transform(lists, lists + own.n_nearby, nearby.values() + own.begin,
                 [&](uint32_t list) { return scores[list]; });
  nearby.resize(own.begin + own.n_nearby);
  order_nearby(own);
  return own.n_ordered > 0;
}

void ListProbing::order_nearby(Progress& progress) {
  const size_t first = progress.begin + progress.n_ordered, wanted = n_to_order(progress);
  if (wanted > progress.n_ordered)
    progress.n_ordered +=
        sort_smallest(arrays_->nearby.values() + first, arrays_->nearby.tags() + first,
                      progress.n_nearby - progress.n_ordered, wanted - progress.n_ordered);
}

// ---- Scanning ----

// Returns the lists up to the query's next check, or until it has probed `end`.
std::span<const uint32_t> ListProbing::lists_in_round(const Progress& progress, size_t end) const {
  end = std::min({end, progress.next_check, progress.n_ordered, max_probes_});
  return {arrays_->nearby.tags() + progress.begin + progress.n_probed,
          std::max(end, progress.n_probed) - progress.n_probed};
}

// Leaves in Arrays::places where each list's run begins. That is empty if probes are not grouped,
// and each is a run of its own.
auto ListProbing::plan_runs(size_t end) -> std::span<Run> {
  const std::vector<uint32_t>& active = arrays_->active;
  std::vector<uint32_t>& places = arrays_->places;
  const bool groups = active.size() >= kMinQueriesToGroup;
  Run* runs = arrays_->runs.with_room(setup_.n_lists * (groups ? 1 : active.size()));
  uint32_t n_runs = 0;
  places.assign(groups ? setup_.n_lists : 0, 0);
  for (uint32_t q : active) {
    for (uint32_t list : lists_in_round(progress(q), end)) {
      if (groups) {
        ++places[list];
      } else {
        runs[n_runs] = {list, n_runs + 1, 0};
        ++n_runs;
      }
    }
  }
  for (uint32_t list = 0, n_probes = 0; list < places.size(); ++list) {
    const uint32_t count = std::exchange(places[list], n_probes);
    runs[n_runs] = {list, n_probes += count, 0};
    n_runs += count > 0;
  }
  return {runs, n_runs};
}

void ListProbing::scan_round(size_t end) {
  const std::span<Run> runs = plan_runs(end);
  if (runs.empty()) return;
  ListProbe *const probes = arrays_->probes.with_room(runs.back().end), *ungrouped = probes;
  uint32_t* const places = arrays_->places.empty() ? nullptr : arrays_->places.data();
  const unsigned tag_shift = tag_shift_;
  for (uint32_t q : arrays_->active) {
    Progress& own = progress(q);
    const std::span<const uint32_t> lists = lists_in_round(own, end);
    const float* scores = arrays_->nearby.values() + own.begin;
    size_t rank = own.n_probed;
    for (uint32_t list : lists) {
      *(places ? probes + places[list]++ : ungrouped++) = {q, scores[rank],
                                                           uint32_t(rank << tag_shift)};
      ++rank;
    }
    own.n_probed = rank;
    for (const ListSlots* slots : arrays_->slots)
      own.n_slots += std::transform_reduce(lists.begin(), lists.end(), size_t{0}, std::plus(),
                                           [&](uint32_t list) { return slots->size(list); });
  }
  scan(runs, {probes, runs.back().end});
}

// ---- Stopping ----

void ListProbing::sort_hits(uint32_t q, size_t n) {
  ListQuery& own = hits(q);
  size_t& n_sorted = progress(q).n_sorted_hits;
  if (n > n_sorted)
    n_sorted += sort_smallest(own.estimates + n_sorted, own.tags + n_sorted, own.size - n_sorted,
                              n - n_sorted);
}

// Asks the stop rule about one query, and sets its next check if it must go on.
bool ListProbing::is_done(uint32_t q) {
  Progress& own = progress(q);
  ListQuery& found = hits(q);
  const size_t number = task_.first_query + q, n_hits = stage_.rule.n_hits;
  stage_.record(number, Stage::kRows, own.n_slots);
  own.n_sorted_hits = 0;
  if (own.n_probed < std::min(own.next_check, setup_.n_ranked)) {
    stage_.record(number, Stage::kUnfinished, 1);  // tag bits ran out, or scores overflowed
    found.size = 0;
    return true;
  }
  // Which hits beyond the wanted ones are held depends on the order of the scan, so they must go.
  if (found.wanted <= 2 * n_hits) {
    sort_hits(q, found.wanted);
    if (found.size >= found.wanted) found.limit = found.estimates[(found.size = found.wanted) - 1];
    own.n_sorted_hits = std::min<size_t>(own.n_sorted_hits, found.size);
  } else {
    keep_exactly_wanted(found);
    sort_hits(q, n_hits);
  }
  Evidence evidence{.distances = {found.estimates, std::min<size_t>(found.size, n_hits)},
                    .tags = found.tags,
                    .tag_shift = tag_shift_,
                    .scores = {arrays_->nearby.values() + own.begin, own.n_ordered},
                    .n_examined = own.n_probed,
                    .n_units = setup_.n_ranked,
                    .offset = 0,
                    .scale = Evidence::kTrue};
  describe(q, evidence);
  own.next_check = stage_.next_check(number, evidence, stage_.rule.max_units);
  if (own.next_check <= own.n_probed) return true;
  if (found.limit < FLT_MAX) {
    found.wanted = uint32_t(setup_.max_kept);
    found.room = room_for(setup_.max_kept, setup_.n_kept);
  }
  return false;
}

}  // namespace bitkin
