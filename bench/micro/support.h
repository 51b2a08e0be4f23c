#pragma once

#include <benchmark/benchmark.h>

#include <Eigen/Core>
#include <random>
#include <string>
#include <vector>

#include "bitkin/simd/kernels.h"

namespace bitkin::micro {

using benchmark::State;

template <class T>
using Aligned = std::vector<T, Eigen::aligned_allocator<T>>;

template <class T>
Aligned<T> noise(size_t n, uint64_t modulus = 0) {
  std::mt19937_64 random(n);
  Aligned<T> values(n);
  for (T& value : values) value = T(modulus ? random() % modulus : random());
  return values;
}

template <class Call>
void measure(State& state, size_t items, Call call) {
  for (auto _ : state) {
    call();
    benchmark::ClobberMemory();
  }
  state.SetItemsProcessed(int64_t(state.iterations() * items));
}

// Registers a benchmark for each instruction set, at three sizes.
inline void add(const std::string& name, void (*body)(State&, const Kernels*)) {
  for (const Kernels* set : supported_kernels())
    benchmark::RegisterBenchmark((name + "/" + set->name).c_str(), body, set)
        ->Arg(64)
        ->Arg(256)
        ->Arg(1024);
}

}  // namespace bitkin::micro
