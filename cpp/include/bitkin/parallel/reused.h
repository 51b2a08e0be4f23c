#pragma once

#include <cstddef>
#include <memory>
#include <new>

namespace bitkin {

// Lends a thread's scratch arrays to one search. Page faults on fresh memory cost a batch a tenth
// of its time, and so do allocations a single query. Arrays whose `max_size()` is large are freed.
template <class Arrays>
class Reused {
 public:
  // The arrays are moved out, because a signal handler may start a search during this one.
  Reused() : arrays_(kept() ? std::move(kept()) : std::make_unique<Arrays>()) {}
  ~Reused() {
    if (arrays_->max_size() <= kMaxKeptValues) kept() = std::move(arrays_);
  }

  Arrays* operator->() const { return arrays_.get(); }

 private:
  static constexpr size_t kMaxKeptValues = size_t{1} << 22;

  static std::unique_ptr<Arrays>& kept() {
    thread_local std::unique_ptr<Arrays> arrays;
    return arrays;
  }

  std::unique_ptr<Arrays> arrays_;
};

// An array that starts on a cache line, only grows, and is never cleared or copied.
template <class T>
class Buffer {
 public:
  T* with_room(size_t size) {
    if (size > size_) {
      values_.reset(static_cast<T*>(::operator new(size * sizeof(T), kLine)));
      size_ = size;
    }
    return data();
  }
  T* data() const { return values_.get(); }
  size_t size() const { return size_; }

 private:
  static constexpr std::align_val_t kLine{64};
  struct Free {
    void operator()(T* values) const { ::operator delete(values, kLine); }
  };

  std::unique_ptr<T, Free> values_;
  size_t size_ = 0;
};

}  // namespace bitkin
