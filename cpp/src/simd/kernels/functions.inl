// Element-wise functions for the encoder's layers, by range reduction and Taylor series.

// Added to a float below 2^22, this leaves its nearest integer in the lowest bits.
constexpr float kRounder = 3 << 22;

constexpr double inverse_factorial(int n) { return n ? inverse_factorial(n - 1) / n : 1; }

// Returns the sum over i from First to Last of x^(i - First) / (Step * i)!
template <int Step, int Last, int First = 0>
BITKIN_INLINE Floats series(Floats x) {
  constexpr float kTerm = inverse_factorial(Step * First);
  if constexpr (First == Last)
    return splat(kTerm);
  else
    return fma(series<Step, Last, First + 1>(x), x, splat(kTerm));
}

// Returns x - n * unit by Cody-Waite reduction: `first_part` of the unit has so few bits that its
// product with n is exact.
BITKIN_INLINE Floats remainder(Floats x, Floats n, float first_part, double unit) {
  return fma(n, splat(float(first_part - unit)), fma(n, splat(-first_part), x));
}

BITKIN_INLINE Floats decay(Floats x) {
  constexpr double kLog2 = 0.6931471805599453;
  x = -minimum(-minimum(x, Floats{}), splat(-kMinExponent));
  const Floats rounded = fma(x, splat(float(1 / kLog2)), splat(kRounder));
  const Floats rest = remainder(x, rounded - kRounder, 177 / 256.f, kLog2);
  return Floats(Bits(series<1, 7>(rest)) + (Bits(rounded) << 23));
}

void decays(float* values, size_t n, float rate) {
  for (size_t i = 0; i < n; i += kLanes) store(values + i, decay(load<Floats>(values + i) * -rate));
}

void tanhs(float* values, size_t n) {
  for (size_t i = 0; i < n; i += kLanes) {
    const Bits sign = load<Bits>(values + i) & 0x80000000;
    const Floats x = Floats(load<Bits>(values + i) ^ sign), square = x * x, e = decay(-2 * x);
    const Floats near_zero = fma(x * square, fma(square, splat(2 / 15.f), splat(-1 / 3.f)), x);
    store(values + i, Bits(x < 0.125f ? near_zero : (1 - e) / (1 + e)) | sign);
  }
}

void cosines(float* values, size_t n) {
  constexpr double kPi = 3.141592653589793;
  for (size_t i = 0; i < n; i += kLanes) {
    const Floats x = load<Floats>(values + i);
    const Floats rounded = fma(x, splat(float(1 / kPi)), splat(kRounder));
    const Floats rest = remainder(x, rounded - kRounder, 201 / 64.f, kPi);
    store(values + i, Bits(series<2, 6>(-rest * rest)) ^ Bits(rounded) << 31);
  }
}
