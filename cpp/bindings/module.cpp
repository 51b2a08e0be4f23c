#include "bitkin/parallel/quotas.h"
#include "bitkin/simd/kernels.h"
#include "support.h"

PYBIND11_MODULE(_core, module) {
  using namespace bitkin;
  using namespace bitkin::bindings;

  kernels();  // a BITKIN_SIMD that cannot run fails the import
  module.attr("MAX_BITS") = kMaxBits;
  module.attr("MAX_MAGNITUDE") = kMaxMagnitude;
  module.def("simd", [] { return kernels().name; }, R"(The instruction set whose kernels are in use.

The environment variable BITKIN_SIMD, read on import, forces one.

Returns
-------
{"avx512", "avx2", "neon", "portable"}

Examples
--------
>>> import bitkin
>>> bitkin.simd() in ("avx512", "avx2", "neon", "portable")
True
)");
  module.def("supported_simd", [] {
    std::vector<std::string> names;
    for (const Kernels* set : supported_kernels()) names.emplace_back(set->name);
    return names;
  });
  module.def("available_cpus", available_cpus);
  module.def("cpu_quota", cpu_quota);
  module.def("memory_quota", memory_quota);
  module.def("aligned_empty", aligned_empty);
  bind_encoder(module);
  bind_storage(module);
  bind_stopping(module);
  bind_code_lists(module);
  bind_search(module);
  bind_hash_tables(module);
  bind_ivf(module);
  bind_joins(module);
  bind_sets(module);
  bind_additive(module);
  bind_hex(module);
}
