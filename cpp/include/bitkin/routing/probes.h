#pragma once

// Generate-to-probe: the buckets of several tables, made lazily in order of rising cost. Flipping
// sign bits and stepping p-stable hashes are both a choice of steps whose costs add up.

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace bitkin {

constexpr size_t kMaxSteps = 64;  // in one table

// One change to a table's key.
struct Step {
  float cost;
  uint32_t delta;       // added to the key, modulo 2^32
  uint32_t coordinate;  // a probe takes at most one step in each; below kMaxSteps
};

struct Probe {
  float cost;
  uint32_t key, table;
  uint64_t steps;  // bit i: the table's i-th cheapest step was taken
};

class ProbeSequence {
 public:
  void clear();
  void add_table(uint32_t home_key, std::span<Step> steps);

  // False once every bucket has been given.
  bool next(Probe& probe);

 private:
  struct Move {
    float cost;
    uint32_t delta;
    uint64_t excludes;
  };
  struct Node {
    Probe probe;
    float cost_before_last;
  };
  struct Entry {
    float cost;
    uint32_t node;
  };

  void push(const Node& node);
  void replace_top(Entry entry);

  std::vector<std::vector<Move>> tables_;
  size_t n_tables_ = 0;
  std::vector<Node> nodes_;
  std::vector<Entry> heap_;
};

// How a query's projections name a home bucket and its steps, in each table.
struct Keying {
  size_t n_tables, n_coordinates;  // a table reads n_coordinates adjacent projections
  // With a power, coordinates are p-stable hashes, floor(projection), and a step costs the gap to
  // the next integer to this power. With none, they are sign bits, and a flip costs |projection|.
  float power = 0;

  uint32_t home_key(const float* projections, size_t table) const;
};

// One query's probes. Sign tables share one order. p-stable tables take turns: a table with many
// near walls has many cheap probes but each holds less, so by cost it would starve the others.
class Prober {
 public:
  explicit Prober(Keying keying)
      : keying_(keying), sequences_(keying.power > 0 ? keying.n_tables : 1) {}

  void start(const float* projections);
  bool next(Probe& probe);

 private:
  Keying keying_;
  std::vector<ProbeSequence> sequences_;
  size_t turn_ = 0;
};

}  // namespace bitkin
