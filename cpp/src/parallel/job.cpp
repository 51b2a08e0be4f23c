#include "bitkin/parallel/job.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <condition_variable>
#include <exception>
#include <future>
#include <mutex>
#include <system_error>
#include <vector>

#include "bitkin/costs.h"
#include "bitkin/parallel/quotas.h"

namespace bitkin {

using namespace std::chrono_literals;

namespace {

constexpr size_t kRoomForThread = 32 << 20;
constexpr auto kPollInterval = 50ms;
constexpr auto kSpin = 100us;  // waking a sleeping thread costs about as much as a small query

template <class Ready>
void spin_until(Ready ready) {
  const auto deadline = std::chrono::steady_clock::now() + kSpin;
  while (!ready() && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
}

bool has_address_space(size_t bytes) {
  void* room = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return room != MAP_FAILED && munmap(room, bytes) == 0;
}

// The loader allocates each library's thread-local data on first use, and aborts if it cannot.
void claim_thread_locals() {
  [[maybe_unused]] static thread_local volatile int ours;
  ours = std::uncaught_exceptions();  // this allocates the C++ runtime's thread-local data
}

}  // namespace

// Workers help whichever batches are open. A caller works on its own batch too, so it finishes
// even when every worker is busy or none can be started.
class Pool {
 public:
  static Pool& instance() {
    // The pool is never destroyed, because its workers outlive main. A forked child has no workers,
    // so it makes a new pool without touching the parent's locks.
    static Pool* pool = [] {
      pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
      return new Pool;
    }();
    return *pool;
  }

  void run(Job& job, size_t n_tasks, size_t n_helpers, const std::function<void(size_t)>& task) {
    Batch batch{job, task, n_tasks, n_helpers};
    open(batch);
    batch.work();
    close(batch);
    if (batch.failure) std::rethrow_exception(batch.failure);
  }

 private:
  struct Batch {
    Job& job;
    const std::function<void(size_t)>& task;
    size_t n_tasks;
    size_t vacancies;
    std::atomic<size_t> next{0};
    std::atomic<size_t> helpers{0};
    std::exception_ptr failure{};

    template <class Step>
    void attempt(Step step) {
      try {
        step();
      } catch (...) {
        if (!job.cancelled_.exchange(true)) failure = std::current_exception();
      }
    }

    void work() {
      attempt([&] {
        for (size_t i; (i = next.fetch_add(1)) < n_tasks;) {
          job.checkpoint();
          task(i);
        }
      });
    }
  };

  void start_worker() {
    std::promise<void> started;
    const auto ready = started.get_future();
    std::thread([this, started = std::move(started)]() mutable {
      claim_thread_locals();
      started.set_value();
      serve();
    }).detach();
    ready.wait();
    ++n_workers_;
  }

  void open(Batch& batch) {
    std::lock_guard lock(mutex_);
    try {
      while (n_workers_ < batch.vacancies && has_address_space(kRoomForThread)) start_worker();
    } catch (const std::system_error&) {
      // At the system's thread limit, the threads that exist do the work.
    }
    open_.push_back(&batch);
    n_open_ = open_.size();
    for (size_t i = 0; i < batch.vacancies; ++i) opened_.notify_one();
  }

  void close(Batch& batch) {
    std::unique_lock lock(mutex_);
    std::erase(open_, &batch);
    n_open_ = open_.size();
    lock.unlock();
    const auto finished = [&] { return batch.helpers == 0; };
    spin_until(finished);
    while (!finished()) {
      batch.attempt([&] { batch.job.checkpoint(); });
      lock.lock();
      finished_.wait_for(lock, kPollInterval, finished);
      lock.unlock();
    }
  }

  void serve() {
    for (;;) {
      spin_until([&] { return n_open_ > 0; });
      std::unique_lock lock(mutex_);
      if (open_.empty()) opened_.wait(lock);
      if (open_.empty()) continue;
      Batch& batch = *open_.front();
      ++batch.helpers;
      if (--batch.vacancies == 0) open_.erase(open_.begin());
      n_open_ = open_.size();
      lock.unlock();
      batch.work();
      lock.lock();
      --batch.helpers;  // the batch may be gone after this
      finished_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable opened_, finished_;
  std::vector<Batch*> open_;
  std::atomic<size_t> n_open_{0};
  size_t n_workers_ = 0;
};

size_t Job::threads_for(double nanoseconds) const {
  const double useful = nanoseconds / costs::kMinWorkPerThread;
  if (useful < 2 || max_threads_ == 1) return 1;
  const size_t cpus = available_cpus();
  return size_t(std::min(useful, double(max_threads_ ? std::min(max_threads_, cpus) : cpus)));
}

void Job::run(size_t n_tasks, size_t n_threads, const std::function<void(size_t)>& task) {
  n_threads = std::min(n_threads, n_tasks);
  if (n_threads > 1) return Pool::instance().run(*this, n_tasks, n_threads - 1, task);
  for (size_t i = 0; i < n_tasks; ++i) {
    if (i > 0) checkpoint();
    task(i);
  }
}

void Job::for_blocks(size_t n, double nanoseconds_each,
                     const std::function<void(size_t, size_t)>& body) {
  if (n == 0) return;
  const double total = double(n) * nanoseconds_each;
  const size_t n_threads = threads_for(total);
  const size_t block = ceil_div(n, n_threads * (1 + size_t(total / costs::kMaxWorkPerBlock)));
  run(ceil_div(n, block), n_threads,
      [&](size_t i) { body(i * block, std::min(n, (i + 1) * block)); });
}

void Job::checkpoint() {
  if (cancelled_.load(std::memory_order_relaxed)) throw Cancelled{};
  if (!poll_ || std::this_thread::get_id() != caller_) return;
  const auto now = Clock::now();
  if (now < next_poll_) return;
  if (next_poll_ != Clock::time_point{}) poll_();
  next_poll_ = now + kPollInterval;
}

}  // namespace bitkin
