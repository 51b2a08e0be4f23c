#include "prelude.h"

#ifdef __x86_64__
BITKIN_TARGET_BEGIN("avx2,fma,f16c,bmi,bmi2,popcnt")
namespace bitkin::avx2 {
namespace {

constexpr char kName[] = "avx2";
constexpr size_t kWidth = 32, kRegisters = 16;
#include "kernels/vectors.inl"

#include "kernels/adders.inl"
BITKIN_INLINE bool any(Bits bits) { return !_mm256_testz_si256(__m256i(bits), __m256i(bits)); }

BITKIN_INLINE Bytes load_lookup_table(const uint8_t* table) {
  return Bytes(_mm256_broadcastsi128_si256(load<__m128i>(table)));
}
BITKIN_INLINE Bytes look_up(Bytes table, Bytes nibbles) {
  return Bytes(_mm256_shuffle_epi8(__m256i(table), __m256i(nibbles)));
}
// Looks up in 256 bytes, 16 at a time. A shuffle gives 0 for an index that the addition has taken
// past 127, which is every index outside those 16.
BITKIN_INLINE Bytes look_up_bytes(const uint8_t* table, Bytes numbers) {
  Bytes low = {}, high = {};
  BITKIN_UNROLL
  for (uint8_t first = 0; first < 128; first += 16) {
    const auto own =
        Bytes(_mm256_adds_epu8(__m256i((numbers & 127) ^ first), _mm256_set1_epi8(0x70)));
    low |= look_up(load_lookup_table(table + first), own);
    high |= look_up(load_lookup_table(table + 128 + first), own);
  }
  return Bytes(_mm256_blendv_epi8(__m256i(low), __m256i(high), __m256i(numbers)));
}
BITKIN_INLINE Bytes add_saturated(Bytes a, Bytes b) {
  return Bytes(_mm256_adds_epu8(__m256i(a), __m256i(b)));
}
BITKIN_INLINE uint64_t byte_signs(Bytes bytes) {
  return uint32_t(_mm256_movemask_epi8(__m256i(bytes)));
}

BITKIN_INLINE Ints add_quad_dots(Ints sums, Bytes small, Bytes signed_bytes) {
  const __m256i pairs = _mm256_maddubs_epi16(__m256i(small), __m256i(signed_bytes));
  return sums + Ints(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
}

BITKIN_INLINE Ints add_pair_dots(Ints sums, Bytes a, Bytes b) {
  return sums + Ints(_mm256_madd_epi16(__m256i(a), __m256i(b)));
}

BITKIN_INLINE Bytes widen_to_shorts(const uint8_t* bytes) {
  return Bytes(_mm256_cvtepi8_epi16(load<__m128i>(bytes)));
}

BITKIN_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
BITKIN_INLINE uint32_t negative_lanes(Ints values) { return _mm256_movemask_ps(__m256(values)); }
BITKIN_INLINE float sum_lanes(Floats values) {
  __m128 sums = _mm256_castps256_ps128(values) + _mm256_extractf128_ps(values, 1);
  sums += _mm_movehl_ps(sums, sums);
  return sums[0] + sums[1];
}
BITKIN_INLINE Floats widen(const uint16_t* halves) {
  return _mm256_cvtph_ps(load<__m128i>(halves));
}
BITKIN_INLINE Floats widen(const uint8_t* bytes) {
  return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load<int64_t>(bytes))));
}

BITKIN_INLINE uint32_t lanes_at_or_below(Floats values, float limit) {
  return negative_lanes(values <= limit);
}

// For each mask of lanes, this holds the chosen lanes' numbers side by side, a byte each.
struct LaneOrders {
  uint64_t of[256] = {};

  constexpr LaneOrders() {
    for (size_t chosen = 0; chosen < 256; ++chosen)
      for (size_t lane = 8; lane-- > 0;)
        if (chosen >> lane & 1) of[chosen] = of[chosen] << 8 | lane;
  }
};
constexpr LaneOrders kLaneOrders;

BITKIN_INLINE void store_lanes(void* to, Bits values, uint32_t chosen) {
  const __m256i order = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(int64_t(kLaneOrders.of[chosen])));
  store(to, _mm256_permutevar8x32_epi32(__m256i(values), order));
}

#include "kernels/all.inl"

}  // namespace
}  // namespace bitkin::avx2
BITKIN_TARGET_END

constinit const bitkin::Kernels bitkin::kAvx2 = avx2::kKernels;
#endif
