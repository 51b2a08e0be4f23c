// Lane operations for the instruction sets whose vectors hold four floats.

// Writes the chosen lanes side by side, and may write a whole vector.
BITKIN_INLINE void store_lanes(void* to, Bits values, uint32_t chosen) {
  char* out = static_cast<char*>(to);
  BITKIN_UNROLL
  for (size_t lane = 0; lane < kLanes; out += 4 * (chosen >> lane++ & 1))
    store(out, uint32_t(values[lane]));
}

BITKIN_INLINE uint32_t lanes_at_or_below(Floats values, float limit) {
  return negative_lanes(values <= limit);
}

BITKIN_INLINE Bytes widen_to_shorts(const uint8_t* bytes) {
  using Narrow = int8_t __attribute__((vector_size(kWidth / 2)));
  return Bytes(__builtin_convertvector(load<Narrow>(bytes), Shorts));
}
