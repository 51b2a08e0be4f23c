// For instruction sets without mask registers.

// Writes the chosen lanes side by side.
BITKIN_INLINE void store_lanes(void* to, Bits values, uint32_t chosen) {
  for (char* out = static_cast<char*>(to); chosen; chosen &= chosen - 1, out += 4)
    store(out, uint32_t(values[__builtin_ctz(chosen)]));
}

BITKIN_INLINE uint32_t lanes_at_most(Floats values, float limit) {
  return negative_lanes(values <= limit);
}
