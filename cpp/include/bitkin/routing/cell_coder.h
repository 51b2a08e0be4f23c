#pragma once

// Rows as a cell and a binary code of their offset from its centre.

#include "bitkin/routing/centres.h"
#include "bitkin/storage/snapshot.h"

namespace bitkin {

// Starts each row-major code. With s the code's bits as +1 or -1, and z a query's terms, the
// squared distance is about (distance to the centre)^2 + constant - factor * z.s
struct CellHeader {
  uint32_t cell;
  float constant, factor;
};

// Rows are projected on some axes. An axis with more variance gets more bits: it is cut into 2, 4,
// 8 or 16 even steps, so that the offset is a weighted sum of signs.
class CellCoder {
 public:
  struct Bit {
    uint32_t axis;
    uint32_t place;  // in the axis's step number; kUnused for padding
  };
  static constexpr uint32_t kUnused = 255, kMaxDepth = 4;

  // `spreads` is each axis's typical offset, and `outside` a row's typical squared length off the
  // axes. There are a multiple of 32 bits.
  CellCoder(Metric metric, const Eigen::Ref<const RowMajorMatrix>& axes,
            const Eigen::RowVectorXf& mean, Centres centres, const Eigen::RowVectorXf& spreads,
            float outside, std::vector<Bit> bits);

  Metric metric() const { return metric_; }
  size_t dim() const { return axes_.dim(); }
  size_t n_bits() const { return bits_.size(); }
  size_t row_bytes() const { return sizeof(CellHeader) + n_bits() / 8; }
  const Centres& centres() const { return centres_; }

  void encode(const Matrix& rows, uint8_t* codes, Job& job) const;

  // A point's offset from a centre, cut into steps.
  struct Offset {
    explicit Offset(size_t n_axes) : values(n_axes), decoded(n_axes), numbers(n_axes) {}

    Eigen::RowVectorXf values, decoded;
    Eigen::RowVectorXi numbers;
    float whole_square = 0, coded_square = 0, factor = 0;
  };

  // A few queries at a time, as points on the axes and with their scores for every cell.
  class Queries {
   public:
    static constexpr size_t kMost = 12;

    Queries(const CellCoder& coder, size_t most);
    void load(const Matrix& rows);

    const float* scores(size_t i) const { return &scores_[i * coder_.centres_.stride()]; }
    // What a cell's lag behind the `best` score is measured against.
    float scale(size_t i, float best) const;
    // Fills n_bits * 4 bytes of tables, and the query's `step` and `start`.
    void fill(size_t i, uint8_t* tables, CellQuery& query);
    // The factor that the query would have as a row of this cell. Its twins have exactly that.
    float own_factor(size_t i, size_t cell);

   private:
    const CellCoder& coder_;
    Eigen::VectorXf centred_, points_, scores_, terms_;
    Offset offset_;
    Centres::Scratch scratch_;
    float constants_[kMost];
  };

 private:
  // Leaves `points` with n_axes values a row, and `centred` with the rows before projection.
  void project(const Matrix& rows, bool subtract_mean, float* centred, float* points) const;

  void quantize(const float* point, size_t cell, Offset& offset) const;

  Metric metric_;
  Panels axes_;
  Eigen::RowVectorXf mean_;
  Centres centres_;
  Eigen::RowVectorXf inverse_spreads_, steps_, half_counts_, per_step_, coded_;
  float outside_, offset_square_, n_coded_;
  std::vector<Bit> bits_;
  Eigen::VectorXf bit_weights_;
};

}  // namespace bitkin
