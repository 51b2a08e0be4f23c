#include "prelude.h"

#ifdef __x86_64__
#ifndef __clang__
// GCC 12 warns about the deliberately undefined registers inside its own intrinsics.
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

BITKIN_TARGET_BEGIN("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,avx2,fma,f16c,bmi,bmi2,popcnt")
namespace bitkin::avx512 {
namespace {

constexpr char kName[] = "avx512";
constexpr size_t kWidth = 64, kRegisters = 32;
#include "kernels/vectors.inl"

template <int Table>
BITKIN_INLINE Bits logic(Bits a, Bits b, Bits c) {
  return Bits(_mm512_ternarylogic_epi32(__m512i(a), __m512i(b), __m512i(c), Table));
}
BITKIN_INLINE Bits majority(Bits a, Bits b, Bits c) { return logic<0xe8>(a, b, c); }
// The carry comes from the sum, so that neither instruction needs a copy of an input.
BITKIN_INLINE void full_add(Bits a, Bits b, Bits c, Bits& sum, Bits& carry) {
  sum = logic<0x96>(c, a, b);
  carry = logic<0xd4>(a, b, sum);
}
BITKIN_INLINE bool any(Bits bits) { return _mm512_test_epi32_mask(__m512i(bits), __m512i(bits)); }

BITKIN_INLINE Bytes load_lookup_table(const uint8_t* table) {
  return Bytes(_mm512_broadcast_i32x4(load<__m128i>(table)));
}
BITKIN_INLINE Bytes look_up(Bytes table, Bytes nibbles) {
  return Bytes(_mm512_shuffle_epi8(__m512i(table), __m512i(nibbles)));
}
// Looks up in 256 bytes. Without VBMI only 16-bit words can be permuted, and each holds two
// entries.
BITKIN_INLINE Bytes look_up_bytes(const uint8_t* table, Bytes numbers) {
  const auto even = Shorts(numbers), odd = even >> 8;
  Shorts pairs[2];
  BITKIN_UNROLL
  for (size_t i = 0; i < 2; ++i) {
    const Shorts own = i ? odd : even;
    const auto words = __m512i(own >> 1);
    const auto low =
        Shorts(_mm512_permutex2var_epi16(load<__m512i>(table), words, load<__m512i>(table + 64)));
    const auto high = Shorts(
        _mm512_permutex2var_epi16(load<__m512i>(table + 128), words, load<__m512i>(table + 192)));
    pairs[i] = (own & 128) != 0 ? high : low;
  }
  return Bytes(logic<0xe4>(Bits(pairs[0] >> ((even & 1) << 3)), Bits(pairs[1] << ((~odd & 1) << 3)),
                           0x00ff00ff - Bits{}));
}
BITKIN_INLINE Bytes add_saturated(Bytes a, Bytes b) {
  return Bytes(_mm512_adds_epu8(__m512i(a), __m512i(b)));
}
BITKIN_INLINE uint64_t byte_signs(Bytes bytes) { return _mm512_movepi8_mask(__m512i(bytes)); }

BITKIN_INLINE uint32_t lanes_at_or_below(Floats values, float limit) {
  return _mm512_cmp_ps_mask(values, splat(limit), _CMP_LE_OQ);
}
BITKIN_INLINE void store_lanes(void* to, Bits values, uint32_t chosen) {
  store(to, _mm512_maskz_compress_epi32(uint16_t(chosen), __m512i(values)));
}

// Adds to each lane the dot product of its 4 bytes in `small`, below 128, and in `signed_bytes`.
BITKIN_INLINE Ints add_quad_dots(Ints sums, Bytes small, Bytes signed_bytes) {
  return Ints(_mm512_dpbusd_epi32(__m512i(sums), __m512i(small), __m512i(signed_bytes)));
}

// Adds to each lane the dot product of its two int16 values in `a` and in `b`.
BITKIN_INLINE Ints add_pair_dots(Ints sums, Bytes a, Bytes b) {
  return Ints(_mm512_dpwssd_epi32(__m512i(sums), __m512i(a), __m512i(b)));
}

// Reads half a vector of signed bytes.
BITKIN_INLINE Bytes widen_to_shorts(const uint8_t* bytes) {
  return Bytes(_mm512_cvtepi8_epi16(load<__m256i>(bytes)));
}

BITKIN_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
BITKIN_INLINE uint32_t negative_lanes(Ints values) { return _mm512_movepi32_mask(__m512i(values)); }
BITKIN_INLINE float sum_lanes(Floats values) { return _mm512_reduce_add_ps(values); }
BITKIN_INLINE Floats widen(const uint16_t* halves) {
  return _mm512_cvtph_ps(load<__m256i>(halves));
}
BITKIN_INLINE Floats widen(const uint8_t* bytes) {
  return __builtin_convertvector(Ints(_mm512_cvtepu8_epi32(load<__m128i>(bytes))), Floats);
}

#include "kernels/all.inl"

}  // namespace
}  // namespace bitkin::avx512
BITKIN_TARGET_END

constinit const bitkin::Kernels bitkin::kAvx512 = avx512::kKernels;

// VBMI permutes bytes, which only the scan of lookup tables needs. So that alone is compiled again,
// and CPUs without VBMI keep the other AVX-512 kernels.
BITKIN_TARGET_BEGIN(
    "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,avx512vbmi,avx2,fma,f16c,bmi,bmi2,popcnt")
namespace bitkin::avx512 {
namespace {
namespace vbmi {

BITKIN_INLINE Bytes look_up_bytes(const uint8_t* table, Bytes numbers) {
  const auto own = __m512i(numbers);
  const auto low = _mm512_permutex2var_epi8(load<__m512i>(table), own, load<__m512i>(table + 64));
  const auto high =
      _mm512_permutex2var_epi8(load<__m512i>(table + 128), own, load<__m512i>(table + 192));
  return Bytes(_mm512_mask_blend_epi8(_mm512_movepi8_mask(own), low, high));
}

#include "kernels/table_scan.inl"

}  // namespace vbmi
}  // namespace
}  // namespace bitkin::avx512
BITKIN_TARGET_END

constinit const bitkin::Kernels bitkin::kAvx512Vbmi = [] {
  Kernels set = avx512::kKernels;
  set.scan_tables = avx512::vbmi::scan_tables;
  return set;
}();
#endif
