#pragma once

// The pipeline that every search runs through. run_search divides the queries among threads, and a
// Finder offers rows to each query's Collector. If Search::rescoring is set, the collected hits are
// then rescored. IvfFinder does not use that stage, and rescores inside its own find().

#include <functional>
#include <span>
#include <stdexcept>

#include "bitkin/parallel/job.h"
#include "bitkin/search/collector.h"
#include "bitkin/search/stopping.h"
#include "bitkin/storage/snapshot.h"

namespace bitkin {

struct ResultTooLarge : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Throws ResultTooLarge once `n_results` of `bytes_each` would crowd this machine's memory.
void check_result_size(double n_results, double bytes_each, const char* remedy);

// One thread's piece of a search: some adjacent queries, against every `n_shares`-th run of rows.
struct Task {
  const Snapshot& snapshot;
  Job& job;
  size_t first_query;
  std::span<Collector> collectors;
  size_t share, n_shares;
  std::atomic<size_t>& n_held;  // hits in all the unlimited collectors of this search
  size_t tile_step = 1;         // above 1, only a sample of the tiles is scanned
  size_t n_counted = 0;

  // Finders call this every few milliseconds.
  void checkpoint();

  // Calls scan(part, begin, end) on this task's rows. Runs begin on a tile.
  void for_each_run(const std::function<void(const Part&, size_t, size_t)>& scan);

  // Hands some queries over to another search, by calling find(their rows side by side, a task of
  // only those queries). `rows` holds `width` values for each query of the whole search.
  template <class T, class Find>
  void delegate(const std::vector<size_t>& queries, const T* rows, size_t width,
                const Snapshot& over, Find find) {
    if (queries.empty()) return;
    std::vector<T> gathered;
    std::vector<Collector> theirs;
    for (size_t q : queries) {
      gathered.insert(gathered.end(), rows + (first_query + q) * width,
                      rows + (first_query + q + 1) * width);
      theirs.push_back(std::move(collectors[q]));
    }
    Task piece{over, job, 0, theirs, 0, 1, n_held};
    find(gathered.data(), piece);
    n_held -= piece.n_counted;  // this task counts those hits itself
    for (size_t i = 0; i < queries.size(); ++i) collectors[queries[i]] = std::move(theirs[i]);
  }
};

// A search method: a scan, inverted lists or hash tables. It offers rows to a task's collectors.
class Finder {
 public:
  virtual ~Finder() = default;
  // Estimates one query's time (see costs.h), which decides the number of threads.
  virtual double nanoseconds() const = 0;
  // Returns the maximum number of queries that one task should search together.
  virtual size_t block() const = 0;
  // Returns whether the finder takes its rows from Task::for_each_run, which can then split and
  // sample them.
  virtual bool scans() const { return true; }
  virtual void find(Task& task) const = 0;
};

// Replaces the distance of each hit by the true one.
class Rescorer {
 public:
  virtual ~Rescorer() = default;
  virtual double nanoseconds_per_hit() const = 0;
  // Rescores the hits of adjacent queries. Those of query first_query + i end at ends[i].
  virtual void rescore(size_t first_query, std::span<const size_t> ends,
                       std::span<Hit> hits) const = 0;
};

struct Search {
  const Snapshot& snapshot;
  const Finder& finder;
  size_t n_queries;
  Goal goal;
  // If these are set, the finder's best hits are a shortlist, which is rescored until the stage
  // ends.
  const Stage* rescoring = nullptr;
  const Rescorer* rescorer = nullptr;
};

// Receives each query's hits, in order, from any thread.
using Sink = std::function<void(size_t query, std::span<const Hit> hits)>;

void run_search(const Search& search, Job& job, const Sink& sink);

}  // namespace bitkin
