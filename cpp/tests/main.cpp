// Usage: bitkin_tests [the kernel set that dispatch must choose]

#include <cstdio>

#include "check.h"

namespace bitkin {
extern const Kernels kEmulatedAvx512, kEmulatedAvx512Vbmi;

std::vector<tests::Test>& tests::all_tests() {
  static std::vector<Test> tests;
  return tests;
}
}  // namespace bitkin

int main(int argc, char** argv) {
  using namespace bitkin;
  if (argc > 1 && std::string(argv[1]) != kernels().name) {
    std::printf("dispatch chose %s, not %s\n", kernels().name, argv[1]);
    return 1;
  }
  std::vector<const Kernels*> sets(supported_kernels().begin(), supported_kernels().end());
  for (const Kernels* set : sets) std::printf("kernels: %s\n", set->name);
#ifdef BITKIN_HAS_EMULATED_AVX512
  if (argc == 1) {
    sets.insert(sets.end(), {&kEmulatedAvx512, &kEmulatedAvx512Vbmi});
    std::printf("kernels: avx512, emulated\n");
  }
#endif
  int passed = 0, failed = 0;
  for (const tests::Test& test : tests::all_tests()) {
    for (const Kernels* set : test.each_kernel_set ? sets : std::vector{&kernels()}) {
      try {
        tests::Random random(1);
        test.body(*set, random);
        ++passed;
      } catch (const std::exception& error) {
        std::printf("FAILED %s [%s]: %s\n", test.name, set->name, error.what());
        ++failed;
      }
    }
  }
  std::printf("%d passed, %d failed\n", passed, failed);
  return failed > 0;
}
