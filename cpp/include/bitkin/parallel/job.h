#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <functional>
#include <thread>

namespace bitkin {

constexpr size_t ceil_div(size_t a, size_t b) { return (a + b - 1) / b; }
constexpr size_t round_up(size_t a, size_t b) { return ceil_div(a, b) * b; }

// One call's share of the thread pool, and the means to interrupt it.
class Job {
 public:
  // `max_threads` of 0 means every available CPU. `poll` runs now and then on the constructing
  // thread, and stops the job by throwing.
  explicit Job(size_t max_threads = 0, void (*poll)() = nullptr)
      : max_threads_(max_threads), poll_(poll) {}

  // Returns the number of threads to use for work that takes one thread about this long.
  size_t threads_for(double nanoseconds) const;

  // Runs task(0) to task(n_tasks - 1), the caller among the threads. Rethrows the first failure.
  void run(size_t n_tasks, size_t n_threads, const std::function<void(size_t)>& task);

  // Runs body(begin, end) over blocks of [0, n) that are small enough to interrupt between.
  void for_blocks(size_t n, double nanoseconds_each,
                  const std::function<void(size_t, size_t)>& body);

  // Long tasks call this every few milliseconds. Throws if the job should stop.
  void checkpoint();

 private:
  friend class Pool;
  struct Cancelled {};
  using Clock = std::chrono::steady_clock;

  size_t max_threads_;
  void (*poll_)();
  std::thread::id caller_ = std::this_thread::get_id();
  Clock::time_point next_poll_{};
  std::atomic<bool> cancelled_{false};
};

}  // namespace bitkin
