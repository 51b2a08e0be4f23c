#include "prelude.h"

namespace bitkin::portable {
namespace {

constexpr char kName[] = "portable";
constexpr size_t kWidth = 16, kRegisters = 16;
#include "kernels/vectors.inl"

#include "kernels/adders.inl"
BITKIN_INLINE bool any(Bits bits) { return bits[0] | bits[1] | bits[2] | bits[3]; }

BITKIN_INLINE Bytes load_lookup_table(const uint8_t* table) { return load<Bytes>(table); }
inline Bytes look_up(Bytes table, Bytes nibbles) {
  for (size_t i = 0; i < kWidth; ++i) nibbles[i] = table[nibbles[i]];
  return nibbles;
}
inline Bytes look_up_bytes(const uint8_t* table, Bytes numbers) {
  for (size_t i = 0; i < kWidth; ++i) numbers[i] = table[numbers[i]];
  return numbers;
}
BITKIN_INLINE Bytes add_saturated(Bytes a, Bytes b) { return (a + b) | Bytes(a + b < a); }
inline uint64_t byte_signs(Bytes bytes) {
  uint64_t signs = 0;
  for (size_t i = 0; i < kWidth; ++i) signs |= uint64_t(bytes[i] >> 7) << i;
  return signs;
}

BITKIN_INLINE Ints add_quad_dots(Ints sums, Bytes small, Bytes signed_bytes) {
  using Signed = int16_t __attribute__((vector_size(kWidth)));
  const Signed pairs = Signed(Shorts(small) & 255) * (Signed(Shorts(signed_bytes) << 8) >> 8) +
                       Signed(Shorts(small) >> 8) * (Signed(signed_bytes) >> 8);
  return sums + (Ints(Bits(pairs) << 16) >> 16) + (Ints(pairs) >> 16);
}

BITKIN_INLINE Ints add_pair_dots(Ints sums, Bytes a, Bytes b) {
  return sums + (Ints(Bits(a) << 16) >> 16) * (Ints(Bits(b) << 16) >> 16) +
         (Ints(a) >> 16) * (Ints(b) >> 16);
}

BITKIN_INLINE Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }
BITKIN_INLINE uint32_t negative_lanes(Ints values) {
  const Ints bits = (values < 0) & Ints{1, 2, 4, 8};
  return bits[0] | bits[1] | bits[2] | bits[3];
}
BITKIN_INLINE float sum_lanes(Floats values) {
  return (values[0] + values[2]) + (values[1] + values[3]);
}
// For finite halves, moving the fields and rescaling the exponent is exact, subnormals included.
BITKIN_INLINE Floats widen(const uint16_t* halves) {
  const Bits bits{halves[0], halves[1], halves[2], halves[3]};
  return Floats((bits & 0x7fff) << 13 | (bits & 0x8000) << 16) * 0x1p112f;
}
BITKIN_INLINE Floats widen(const uint8_t* bytes) {
  return __builtin_convertvector((Ints{bytes[0], bytes[1], bytes[2], bytes[3]}), Floats);
}

#include "kernels/lanes.inl"

#include "kernels/all.inl"

}  // namespace
}  // namespace bitkin::portable

constinit const bitkin::Kernels bitkin::kPortable = portable::kKernels;
