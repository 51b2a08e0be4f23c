// The AVX-512 source with its intrinsics emulated. It checks that source's logic on any CPU.

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>

#include <cstring>

// Debian's SIMDe lacks these.
#undef _mm512_reduce_add_ps
#undef _mm512_cvtph_ps
#undef _mm512_cvtepu8_epi32

static float _mm512_reduce_add_ps(__m512 values) {
  float sum = 0;
  for (int i = 0; i < 16; ++i) sum += values[i];
  return sum;
}

static __m512 _mm512_cvtph_ps(__m256i halves) {
  const __m256 parts[] = {simde_mm256_cvtph_ps(simde_mm256_extracti128_si256(halves, 0)),
                          simde_mm256_cvtph_ps(simde_mm256_extracti128_si256(halves, 1))};
  __m512 result;
  std::memcpy(&result, parts, sizeof result);
  return result;
}

static __m512i _mm512_cvtepu8_epi32(__m128i bytes) {
  const __m256i parts[] = {simde_mm256_cvtepu8_epi32(bytes),
                           simde_mm256_cvtepu8_epi32(simde_mm_srli_si128(bytes, 8))};
  __m512i result;
  std::memcpy(&result, parts, sizeof result);
  return result;
}

#define BITKIN_EMULATE_AVX512
#define kAvx512 kEmulatedAvx512
#define kAvx512Vbmi kEmulatedAvx512Vbmi
#include "../../src/simd/avx512.cpp"
