// Vector types of kWidth bytes. The compiler maps their operators to the target's instructions;
// each instruction set adds only the few operations that have no operator.

using Bits = uint32_t __attribute__((vector_size(kWidth)));
using Bytes = uint8_t __attribute__((vector_size(kWidth)));
using Shorts = uint16_t __attribute__((vector_size(kWidth)));
using Words = uint64_t __attribute__((vector_size(kWidth)));
using Ints = int32_t __attribute__((vector_size(kWidth)));
using Floats = float __attribute__((vector_size(kWidth)));

constexpr size_t kLanes = kWidth / sizeof(float);
constexpr size_t kVectorWords = kWidth / sizeof(uint64_t);

template <class T>
BITKIN_INLINE T load(const void* from) {
  T value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
BITKIN_INLINE void store(void* to, T value) {
  __builtin_memcpy(to, &value, sizeof value);
}

BITKIN_INLINE Floats splat(float value) { return value - Floats{}; }
BITKIN_INLINE Floats minimum(Floats a, Floats b) { return a < b ? a : b; }
