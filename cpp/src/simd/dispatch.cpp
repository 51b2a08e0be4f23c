#include <bit>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <vector>

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "prelude.h"

namespace bitkin {
namespace {

static_assert(std::endian::native == std::endian::little, "layouts and files are little-endian");

std::vector<const Kernels*> detect() {
  std::vector<const Kernels*> found;
#if defined(__x86_64__)
  // __builtin_cpu_supports also checks that the operating system saves the wide registers.
  unsigned eax, ebx, ecx = 0, edx;
  __get_cpuid(1, &eax, &ebx, &ecx, &edx);
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2") &&
                    __builtin_cpu_supports("popcnt") && (ecx & bit_F16C);
  if (avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512vnni"))
    found.push_back(__builtin_cpu_supports("avx512vbmi") ? &kAvx512Vbmi : &kAvx512);
  if (avx2) found.push_back(&kAvx2);
#elif defined(__aarch64__)
  found.push_back(&kNeon);
#endif
  found.push_back(&kPortable);
  return found;
}

const Kernels& choose() {
  const char* variable = std::getenv("BITKIN_SIMD");
  const std::string wanted = variable ? variable : "";
  std::string names;
  for (const Kernels* candidate : supported_kernels()) {
    if (wanted.empty() || wanted == candidate->name) return *candidate;
    names += (names.empty() ? "" : ", ") + std::string(candidate->name);
  }
  throw std::invalid_argument("BITKIN_SIMD=" + wanted + " cannot run on this CPU; choose from " +
                              names);
}

}  // namespace

std::span<const Kernels* const> supported_kernels() {
  static const std::vector<const Kernels*> found = detect();
  return found;
}

const Kernels& kernels() {
  static const Kernels& chosen = choose();
  return chosen;
}

}  // namespace bitkin
