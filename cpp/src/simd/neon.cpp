#include "prelude.h"

#ifdef __aarch64__
namespace bitkin::neon {
namespace {

constexpr char kName[] = "neon";
constexpr size_t kWidth = 16, kRegisters = 32;
#include "kernels/vectors.inl"

#include "kernels/adders.inl"
BITKIN_INLINE bool any(Bits bits) { return vmaxvq_u32(uint32x4_t(bits)); }

BITKIN_INLINE Bytes load_lookup_table(const uint8_t* table) { return load<Bytes>(table); }
BITKIN_INLINE Bytes look_up(Bytes table, Bytes nibbles) {
  return Bytes(vqtbl1q_u8(uint8x16_t(table), uint8x16_t(nibbles)));
}
// Looks up in 256 bytes, 64 at a time. An index beyond those 64 leaves its lane as it is.
BITKIN_INLINE Bytes look_up_bytes(const uint8_t* table, Bytes numbers) {
  uint8x16_t found = {};
  BITKIN_UNROLL
  for (size_t first = 0; first < 256; first += 64)
    found = vqtbx4q_u8(found, vld1q_u8_x4(table + first), uint8x16_t(numbers - uint8_t(first)));
  return Bytes(found);
}
BITKIN_INLINE Bytes add_saturated(Bytes a, Bytes b) {
  return Bytes(vqaddq_u8(uint8x16_t(a), uint8x16_t(b)));
}
BITKIN_INLINE uint64_t byte_signs(Bytes bytes) {
  const auto placed =
      uint8x16_t((bytes >> 7) << Bytes{0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 2, 3, 4, 5, 6, 7});
  return vaddv_u8(vget_low_u8(placed)) | vaddv_u8(vget_high_u8(placed)) << 8;
}

BITKIN_INLINE Ints add_quad_dots(Ints sums, Bytes small, Bytes signed_bytes) {
  const auto a = int8x16_t(small), b = int8x16_t(signed_bytes);
  const int16x8_t pairs = vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b));
  return Ints(vpadalq_s16(int32x4_t(sums), pairs));
}

BITKIN_INLINE Ints add_pair_dots(Ints sums, Bytes a, Bytes b) {
  const auto x = int16x8_t(a), y = int16x8_t(b);
  return sums + Ints(vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y)));
}

BITKIN_INLINE Floats fma(Floats a, Floats b, Floats c) {
  return Floats(vfmaq_f32(float32x4_t(c), float32x4_t(a), float32x4_t(b)));
}
BITKIN_INLINE uint32_t negative_lanes(Ints values) {
  return vaddvq_u32(uint32x4_t(Bits(values < 0) & Bits{1, 2, 4, 8}));
}
BITKIN_INLINE float sum_lanes(Floats values) { return vaddvq_f32(float32x4_t(values)); }
BITKIN_INLINE Floats widen(const uint16_t* halves) {
  return Floats(vcvt_f32_f16(load<float16x4_t>(halves)));
}
BITKIN_INLINE Floats widen(const uint8_t* bytes) {
  return Floats(
      vcvtq_f32_u32(vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(load<uint32_t>(bytes)))))));
}

#include "kernels/lanes.inl"

#include "kernels/all.inl"

}  // namespace
}  // namespace bitkin::neon

constinit const bitkin::Kernels bitkin::kNeon = neon::kKernels;
#endif
