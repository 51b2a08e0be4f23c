// Additive codes, in which each byte names one of 256 codewords.

void extend_beam(const BeamStep& step, float* out) {
  constexpr size_t kVectors = kRegisters / 2;
  for (size_t first = 0; first < kCodewords; first += kVectors * kLanes) {
    Floats cross[kVectors] = {};
    for (size_t j = 0; j < step.n_earlier; ++j) {
      BITKIN_UNROLL
      for (size_t v = 0; v < kVectors; ++v)
        cross[v] += load<Floats>(step.products[j] + first + v * kLanes);
    }
    BITKIN_UNROLL
    for (size_t v = 0; v < kVectors; ++v) {
      const size_t at = first + v * kLanes;
      const Floats excess = step.excess + cross[v] - load<Floats>(step.offsets + at);
      const Floats error = step.error + cross[v] + load<Floats>(step.own + at);
      store(out + at, error + step.penalty * excess * excess);
    }
  }
}

void lower_tables(float* costs, size_t n_tables) {
  for (float* table = costs; table != costs + n_tables * kCodewords; table += kCodewords) {
    Floats values[kCodewords / kLanes], minima = splat(kMaxTableCost);
    BITKIN_UNROLL
    for (size_t v = 0; v < kCodewords / kLanes; ++v) {
      const Floats own = load<Floats>(table + v * kLanes);
      values[v] = Floats(Bits(own) & 0x7fffffff) < kMaxTableCost ? own : kMaxTableCost;
      minima = minimum(minima, values[v]);
    }
    float lowest = minima[0];
    for (size_t lane = 1; lane < kLanes; ++lane)
      lowest = minima[lane] < lowest ? minima[lane] : lowest;
    BITKIN_UNROLL
    for (size_t v = 0; v < kCodewords / kLanes; ++v) store(table + v * kLanes, values[v] - lowest);
  }
}

void round_tables(const float* costs, size_t n_tables, float scale, uint8_t* __restrict out) {
  for (size_t i = 0; i < n_tables * kCodewords; ++i) {
    const float scaled = costs[i] * scale;
    out[i] = uint8_t(int32_t(scaled < 255 ? scaled : 255));
  }
}
