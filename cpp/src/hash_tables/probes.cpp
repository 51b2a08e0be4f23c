#include "bitkin/hash_tables/probes.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

namespace bitkin {
namespace {

// A p-stable key is the sum of its hashes times these odd numbers, which come from Knuth's MMIX
// generator. Saved hash tables depend on them, so they must never change.
constexpr auto kMultipliers = [] {
  std::array<uint32_t, kMaxSteps / 2> multipliers{};
  uint64_t state = 0;
  for (uint32_t& multiplier : multipliers) {
    state = state * 6364136223846793005 + 1442695040888963407;
    multiplier = uint32_t(state >> 32) | 1;
  }
  return multipliers;
}();

// Heavy-tailed projections can exceed any integer type.
float bounded(float value) { return std::abs(value) < 1e18f ? value : 0; }

int64_t floor_of(float value) {
  const auto whole = int64_t(value);
  return whole - (float(whole) > value);
}

}  // namespace

void ProbeSequence::clear() {
  n_tables_ = 0;
  nodes_.clear();
  heap_.clear();
}

void ProbeSequence::add_table(uint32_t hash_key, std::span<Step> steps) {
  std::sort(steps.begin(), steps.end(), [](const Step& a, const Step& b) {
    return a.cost != b.cost ? a.cost < b.cost : a.delta < b.delta;
  });
  if (tables_.size() == n_tables_) tables_.emplace_back();
  std::vector<Move>& moves = tables_[n_tables_];
  moves.clear();
  uint64_t taken_in[kMaxSteps] = {};
  for (const Step& step : steps) {
    const uint64_t own = uint64_t{1} << moves.size();
    moves.push_back({step.cost, step.delta, taken_in[step.coordinate]});
    taken_in[step.coordinate] |= own;
  }
  push({{0, hash_key, uint32_t(n_tables_++), 0}, 0});
}

void ProbeSequence::push(const Node& node) {
  const Entry entry{node.probe.cost, uint32_t(nodes_.size())};
  nodes_.push_back(node);
  size_t at = heap_.size();
  heap_.emplace_back();
  for (; at > 0 && entry.cost < heap_[(at - 1) / 2].cost; at = (at - 1) / 2)
    heap_[at] = heap_[(at - 1) / 2];
  heap_[at] = entry;
}

void ProbeSequence::replace_top(Entry entry) {
  size_t at = 0;
  for (size_t child; (child = 2 * at + 1) < heap_.size(); at = child) {
    child += child + 1 < heap_.size() && heap_[child + 1].cost < heap_[child].cost;
    if (entry.cost <= heap_[child].cost) break;
    heap_[at] = heap_[child];
  }
  heap_[at] = entry;
}

// A set of steps has two successors: one with its last step replaced by the next step, and one with
// the next step added. These are the shift and expand operations of multi-probe LSH. Every set is
// generated exactly once, and never from a set that costs more.
bool ProbeSequence::next(Probe& probe) {
  while (!heap_.empty()) {
    const uint32_t top = heap_.front().node;
    const Node node = nodes_[top];
    probe = node.probe;
    const std::vector<Move>& moves = tables_[probe.table];
    const size_t following = std::bit_width(probe.steps);
    const bool valid = following == 0 || !(moves[following - 1].excludes & probe.steps);
    if (following == moves.size()) {
      const Entry last = heap_.back();
      heap_.pop_back();
      if (!heap_.empty()) replace_top(last);
    } else {
      const Move& move = moves[following];
      const uint64_t bit = uint64_t{1} << following;
      const Node added{
          {probe.cost + move.cost, probe.key + move.delta, probe.table, probe.steps | bit},
          probe.cost};
      nodes_[top] = following == 0 ? added
                                   : Node{{node.cost_before_last + move.cost,
                                           added.probe.key - moves[following - 1].delta,
                                           probe.table, added.probe.steps ^ bit >> 1},
                                          node.cost_before_last};
      replace_top({nodes_[top].probe.cost, top});
      if (following > 0 && valid) push(added);
    }
    if (valid) return true;
  }
  return false;
}

uint32_t Keying::hash_key(const float* projections, size_t table) const {
  const float* values = projections + table * n_coordinates;
  uint32_t key = 0;
  for (size_t i = 0; i < n_coordinates; ++i)
    key = power > 0 ? key + uint32_t(floor_of(bounded(values[i]))) * kMultipliers[i]
                    : 2 * key + (values[i] > 0);
  return key;
}

bool Prober::next(Probe& probe) {
  if (!sequences_[turn_].next(probe)) return false;  // every table has as many buckets
  probe.table += uint32_t(turn_);
  if (++turn_ == sequences_.size()) turn_ = 0;
  return true;
}

void Prober::start(const float* projections) {
  const size_t n_tables = keying_.n_tables, n_coordinates = keying_.n_coordinates;
  const float power = keying_.power;
  for (ProbeSequence& sequence : sequences_) sequence.clear();
  turn_ = 0;
  const auto cost = [&](float gap) {
    return power == 2 ? gap * gap : power == 1 ? gap : std::pow(gap, power);
  };
  for (size_t table = 0; table < n_tables; ++table) {
    Step steps[kMaxSteps];
    size_t n_steps = 0;
    for (uint32_t i = 0; i < n_coordinates; ++i) {
      const float value = bounded(projections[table * n_coordinates + i]);
      if (power > 0) {
        const float fraction = value - float(floor_of(value));
        steps[n_steps++] = {cost(fraction), -kMultipliers[i], i};
        steps[n_steps++] = {cost(1 - fraction), kMultipliers[i], i};
      } else {
        const uint32_t bit = uint32_t{1} << (n_coordinates - 1 - i);
        steps[n_steps++] = {std::abs(value),
                            projections[table * n_coordinates + i] > 0 ? -bit : bit, i};
      }
    }
    sequences_[table % sequences_.size()].add_table(keying_.hash_key(projections, table),
                                                    {steps, n_steps});
  }
}

}  // namespace bitkin
