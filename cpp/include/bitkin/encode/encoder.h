#pragma once

#include <memory>
#include <stdexcept>
#include <vector>

#include "bitkin/encode/layers.h"
#include "bitkin/parallel/job.h"

namespace bitkin {

// Thrown for NaN, infinity or a value beyond kMaxMagnitude. The caller finds and names the row.
struct BadValue : std::domain_error {
  BadValue() : std::domain_error("a value is not finite, or is too large") {}
};

void check_values(const Matrix& rows);

// A learned map from rows to real values, whose signs are the code.
class Encoder {
 public:
  explicit Encoder(std::vector<std::shared_ptr<const Layer>> layers);

  size_t n_inputs() const { return layers_.front()->n_inputs(); }
  size_t n_outputs() const { return layers_.back()->n_outputs(); }

  // These write (n_rows x n_outputs) values, or their packed signs. Both check the rows' values.
  void project(const Matrix& rows, float* out, Job& job) const;
  void encode(const Matrix& rows, uint8_t* out, Job& job) const;

 private:
  template <class Write>
  void run(const Matrix& rows, Job& job, Write write) const;

  std::vector<std::shared_ptr<const Layer>> layers_;
};

}  // namespace bitkin
