#pragma once

// A test runner with no dependency, so that the tests cross-compile as easily as the core.

#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "bitkin/simd/kernels.h"

namespace bitkin::tests {

using Random = std::mt19937_64;

struct Test {
  const char* name;
  bool each_kernel_set;
  void (*body)(const Kernels&, Random&);
};

std::vector<Test>& all_tests();

template <class T>
std::vector<T> random_values(Random& random, size_t n, double low, double high) {
  std::vector<T> values(n);
  for (T& value : values) value = T(low + (high - low) * double(random() >> 11) * 0x1p-53);
  return values;
}

}  // namespace bitkin::tests

#define BITKIN_DEFINE_TEST(name, each)                                   \
  static void name(const bitkin::Kernels&, bitkin::tests::Random&);      \
  static const bool name##_added =                                       \
      (bitkin::tests::all_tests().push_back({#name, each, name}), true); \
  static void name([[maybe_unused]] const bitkin::Kernels& set,          \
                   [[maybe_unused]] bitkin::tests::Random& random)

// A KERNEL_TEST runs once for each kernel `set` that this CPU supports.
#define KERNEL_TEST(name) BITKIN_DEFINE_TEST(name, true)
#define TEST(name) BITKIN_DEFINE_TEST(name, false)

#define CHECK(...)                                                                         \
  do {                                                                                     \
    if (!(__VA_ARGS__))                                                                    \
      throw std::logic_error(__FILE__ ":" + std::to_string(__LINE__) + ": " #__VA_ARGS__); \
  } while (false)
