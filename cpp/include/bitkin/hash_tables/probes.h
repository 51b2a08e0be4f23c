#pragma once

// The order in which the buckets of hash tables are probed. Buckets are generated lazily, in order
// of rising cost. For sign bits this is generate-to-probe (Li et al., 2018), and for p-stable
// hashes it is multi-probe LSH (Lv et al., 2007). In both, a bucket is a set of steps from the
// query's own key, and its cost is the sum of theirs.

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
  void add_table(uint32_t hash_key, std::span<Step> steps);

  // Returns false once every bucket has been given.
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

// How projections become a key in each hash table, and what a step from that key costs.
struct Keying {
  size_t n_tables, n_coordinates;  // a table reads n_coordinates adjacent projections
  // With a power, coordinates are p-stable hashes, floor(projection), and a step costs the gap to
  // the next integer to this power. With none, they are sign bits, and a flip costs |projection|.
  float power = 0;

  uint32_t hash_key(const float* projections, size_t table) const;
};

// One query's probes. Tables of sign bits share one order of cost. p-stable tables take turns
// instead: where the query is near many bucket boundaries, a table has many cheap probes that each
// hold few neighbours, and in order of cost it would take nearly all the probes.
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
