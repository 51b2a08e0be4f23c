#include "bitkin/search/pipeline.h"

#include <unistd.h>

#include <algorithm>
#include <string>

#include "bitkin/costs.h"
#include "bitkin/rescore/shortlist.h"

namespace bitkin {
namespace {

constexpr size_t kRunRows = kStreamTiles * kTileRows;
constexpr size_t kHitsPerBlock = size_t{1} << 20;  // bounds the memory of one task's collectors
constexpr size_t kQueriesPerThread = 16;           // with fewer, threads share the rows instead
// A radius that holds 24 sampled hits is expected to hold 2k rows. It holds fewer than k with the
// probability that a Poisson count of mean 12 is 24 or more, which is about 1 in 700.
constexpr size_t kSampleHits = 24;
constexpr size_t kMaxDuplicates = 32768;
constexpr double kBytesPerHeldHit = 2 * sizeof(Hit) + 12;  // collected, gathered and returned

std::vector<Collector> make_collectors(size_t n, Goal goal) {
  std::vector<Collector> collectors;
  collectors.reserve(n);
  for (size_t i = 0; i < n; ++i) collectors.emplace_back(goal);
  return collectors;
}

// With a large k, most of the time goes on hits that better ones later push out. So a sample of the
// rows first guesses a radius that holds about 2k. The rare query whose radius holds fewer than k
// is searched again without it.
void find_with_guess(const Finder& finder, Goal goal, const Task& task) {
  const auto run = [&](size_t first, std::span<Collector> collectors, size_t tile_step) {
    Task piece{task.snapshot, task.job,   task.first_query + first,
               collectors,    task.share, task.n_shares,
               task.n_held,   tile_step};
    finder.find(piece);
    if (goal.k == kEveryHit) piece.checkpoint();
  };
  const size_t tile_step = 2 * goal.k / kSampleHits, n = task.collectors.size();
  if (!finder.scans() || goal.k == kEveryHit || tile_step < 6 ||
      task.snapshot.n_rows() < 4 * tile_step * kTileRows * task.n_shares)
    return run(0, task.collectors, 1);

  std::vector<Collector> samples = make_collectors(n, {kSampleHits});
  run(0, samples, tile_step);
  for (size_t q = 0; q < n; ++q)
    task.collectors[q] = Collector({goal.k, samples[q].bound().distance, goal.max_at_zero});
  run(0, task.collectors, 1);
  for (size_t q = 0; q < n; ++q) {
    if (task.collectors[q].size() >= goal.k || samples[q].size() < kSampleHits) continue;
    task.collectors[q] = Collector(goal);
    run(q, task.collectors.subspan(q, 1), 1);
  }
}

// The pipeline's rescoring stage, if the search has one, and then the delivery of one query's hits.
void finish(const Search& search, size_t query, Collector& found, const Sink& sink) {
  if (!search.rescoring) return sink(query, found.sorted());
  Shortlist shortlist;
  for (const Hit& hit : found.best()) {
    shortlist.candidates.push(hit.distance, hit.position);
    shortlist.n_duplicates += hit.distance == 0;
  }
  shortlist.is_complete = shortlist.candidates.size() < search.rescoring->rule.max_units;
  Collector nearest(search.goal);
  ShortlistRescorer(search.snapshot, *search.rescorer, *search.rescoring)
      .run(query, {&shortlist, 1}, {&nearest, 1});
  sink(query, nearest.sorted());
}

}  // namespace

void check_result_size(double n_results, double bytes_each, const char* remedy) {
  static const double budget =
      0.5 * double(sysconf(_SC_PHYS_PAGES)) * double(sysconf(_SC_PAGESIZE));
  if (n_results * bytes_each > budget)
    throw ResultTooLarge("at least " + std::to_string(uint64_t(n_results)) +
                         " results would take over half of this machine's memory; " + remedy);
}

void Task::checkpoint() {
  job.checkpoint();
  if (collectors.front().k() != kEveryHit) return;
  size_t held = 0;
  for (const Collector& collector : collectors) held += collector.size();
  const size_t total = n_held += held - n_counted;
  n_counted = held;
  check_result_size(double(total), kBytesPerHeldHit,
                    "use a smaller radius, or fewer queries in a call");
}

void Task::for_each_run(const std::function<void(const Part&, size_t, size_t)>& scan) {
  // A single query is limited by memory speed. Successive ones scan in opposite directions, so that
  // each starts on the rows that the last one left in the cache. Results do not depend on the
  // order.
  thread_local bool backwards = false;
  const bool reversed = collectors.size() == 1 && tile_step == 1 && (backwards = !backwards);
  size_t turn = 0;
  for (const Part& part : snapshot.parts()) {
    const size_t n_rows = part.segment->n_rows;
    const size_t n_even = round_up(ceil_div(n_rows, kRunRows), n_shares);
    const size_t run = tile_step > 1 ? kTileRows : round_up(ceil_div(n_rows, n_even), kTileRows);
    const size_t n_runs = ceil_div(n_rows, run);
    for (size_t i = tile_step / 2; i < n_runs; i += tile_step) {
      const size_t number = reversed ? n_runs - 1 - i : i;
      if (number / tile_step % n_shares != share) continue;
      if (turn++ > 0) checkpoint();
      scan(part, number * run, std::min(n_rows, (number + 1) * run));
    }
  }
}

void run_search(const Search& search, Job& job, const Sink& sink) {
  const size_t n_queries = search.n_queries, n_eligible = search.snapshot.n_eligible();
  if (n_queries == 0 || n_eligible == 0) return;
  const bool rescores = search.rescoring != nullptr;
  Goal goal = rescores ? Goal{search.rescoring->rule.max_units} : search.goal;
  if (goal.k != kEveryHit) goal.k = std::min(goal.k, n_eligible);
  if (rescores && search.rescoring->rule.predictor) goal.max_at_zero = kMaxDuplicates;
  const size_t kept = goal.k == kEveryHit ? 1 : goal.k;
  const double finishing =
      kept * (costs::kKeepHit + (rescores ? search.rescorer->nanoseconds_per_hit() : 0));
  const double finding = search.finder.nanoseconds();
  const size_t n_threads = job.threads_for(n_queries * (finding + finishing));
  const size_t max_block = std::clamp<size_t>(kHitsPerBlock / kept, 1, search.finder.block());
  std::atomic<size_t> n_held{0};
  const auto find = [&](size_t first, std::span<Collector> found, size_t share, size_t n_shares) {
    find_with_guess(search.finder, goal,
                    {search.snapshot, job, first, found, share, n_shares, n_held});
  };

  const bool few_queries = n_queries < n_threads * kQueriesPerThread && n_queries <= max_block;
  if (n_threads > 1 && few_queries && search.finder.scans() &&
      (n_queries < n_threads || finding > 4 * finishing)) {
    std::vector<std::vector<Collector>> shares(n_threads);
    job.run(n_threads, n_threads, [&](size_t share) {
      shares[share] = make_collectors(n_queries, goal);
      find(0, shares[share], share, n_threads);
    });
    job.run(n_queries, job.threads_for(n_queries * finishing), [&](size_t query) {
      for (size_t share = 1; share < n_threads; ++share)
        for (const Hit& hit : shares[share][query].best()) shares[0][query].offer(hit);
      finish(search, query, shares[0][query], sink);
    });
    return;
  }

  const size_t block = ceil_div(n_queries, round_up(ceil_div(n_queries, max_block), n_threads));
  job.run(ceil_div(n_queries, block), n_threads, [&](size_t b) {
    const size_t first = b * block;
    std::vector<Collector> found = make_collectors(std::min(block, n_queries - first), goal);
    find(first, found, 0, 1);
    for (size_t q = 0; q < found.size(); ++q) {
      if (kept > 1000) job.checkpoint();
      finish(search, first + q, found[q], sink);
    }
  });
}

}  // namespace bitkin
