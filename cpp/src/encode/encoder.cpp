#include "bitkin/encode/encoder.h"

#include <algorithm>
#include <cstring>

#include "bitkin/costs.h"
#include "bitkin/simd/kernels.h"

namespace bitkin {
namespace {

constexpr size_t kRowsPerStep = 48;  // a multiple of the kernel's tile that stays in cache

void copy_rows(const float* from, size_t stride, size_t n_rows, size_t width, float* to) {
  for (size_t i = 0; i < n_rows; ++i)
    std::memmove(to + i * width, from + i * stride, width * sizeof(float));
}

}  // namespace

void check_values(const Matrix& rows) {
  if (!kernels().all_within(rows.row(0), rows.n_values(), kMaxMagnitude)) throw BadValue();
}

Encoder::Encoder(std::vector<std::shared_ptr<const Layer>> layers) : layers_(std::move(layers)) {
  if (layers_.empty()) throw std::invalid_argument("an encoder needs a layer");
  for (size_t i = 1; i < layers_.size(); ++i)
    if (layers_[i]->n_inputs() != layers_[i - 1]->n_outputs())
      throw std::invalid_argument("a layer's inputs differ from the outputs of the one before");
}

template <class Write>
void Encoder::run(const Matrix& rows, Job& job, Write write) const {
  if (rows.dim != n_inputs()) throw std::invalid_argument("rows do not match the encoder");
  if (rows.n_rows == 0) return;
  double multiplies =
      double(rows.n_values()) / rows.n_rows * (layers_[0]->cost() + costs::kInputMultiplyAdds);
  for (size_t i = 1; i < layers_.size(); ++i)
    multiplies += layers_[i]->n_inputs() * layers_[i]->cost();

  job.for_blocks(rows.n_rows, multiplies * costs::kMultiplyAdd, [&](size_t begin, size_t end) {
    struct Buffers {
      Eigen::VectorXf out, scratch;
    };
    std::vector<Buffers> buffers(layers_.size());
    for (size_t first = begin; first < end; first += kRowsPerStep) {
      Matrix step = rows.slice(first, std::min(end, first + kRowsPerStep));
      check_values(step);
      for (size_t i = 0; i < layers_.size(); ++i) {
        const size_t width = layers_[i]->n_outputs(), stride = round_up(width, kPanelUnit);
        auto& [out, scratch] = buffers[i];
        resize(out, step.n_rows * stride);
        layers_[i]->apply(step, out.data(), scratch);
        if (i + 1 == layers_.size()) {
          write(first, step.n_rows, out.data(), stride);
        } else {
          copy_rows(out.data(), stride, step.n_rows, width, out.data());
          step = {step.n_rows, width, out.data()};
        }
      }
    }
  });
}

void Encoder::project(const Matrix& rows, float* out, Job& job) const {
  const size_t width = n_outputs();
  run(rows, job, [&](size_t first, size_t n_rows, const float* values, size_t stride) {
    copy_rows(values, stride, n_rows, width, out + first * width);
  });
}

void Encoder::encode(const Matrix& rows, uint8_t* out, Job& job) const {
  const size_t n_bits = n_outputs();
  run(rows, job, [&](size_t first, size_t n_rows, const float* values, size_t stride) {
    kernels().pack_signs(values, stride, n_rows, n_bits, out + first * ceil_div(n_bits, 8));
  });
}

}  // namespace bitkin
