#pragma once

// Every header that a kernel needs. A header first included inside a target region would have its
// inline functions compiled for that target, and the linker could hand them to baseline code.

#include <cstddef>
#include <cstdint>
#include <cstring>

#if defined(__x86_64__) && !defined(BITKIN_EMULATE_AVX512)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "bitkin/simd/kernels.h"

#define BITKIN_PRAGMA(text) _Pragma(#text)
#if defined(BITKIN_EMULATE_AVX512)
#define BITKIN_TARGET_BEGIN(features)
#define BITKIN_TARGET_END
#elif defined(__clang__)
#define BITKIN_TARGET_BEGIN(features) \
  BITKIN_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define BITKIN_TARGET_END BITKIN_PRAGMA(clang attribute pop)
#else
#define BITKIN_TARGET_BEGIN(features) \
  BITKIN_PRAGMA(GCC push_options) BITKIN_PRAGMA(GCC target(features))
#define BITKIN_TARGET_END BITKIN_PRAGMA(GCC pop_options)
#endif

#define BITKIN_INLINE __attribute__((always_inline)) inline
#define BITKIN_UNROLL BITKIN_PRAGMA(GCC unroll 32)

namespace bitkin {
extern const Kernels kPortable, kAvx2, kAvx512, kAvx512Vbmi, kNeon;
}
