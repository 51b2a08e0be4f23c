#pragma once

// Rows as a list and a binary code of their offset from its centroid.

#include <optional>

#include "bitkin/encode/short_panels.h"
#include "bitkin/ivf/centroids.h"
#include "bitkin/storage/snapshot.h"

namespace bitkin {

// Starts each row-major code. With s the code's bits as +1 or -1, and z a query's terms, the
// squared distance is about (distance to the centroid)^2 + constant - factor * z.s
//
// The excess is the length by which a row reaches further into uncoded directions than typical rows
// do, as one of a new topic may. No code says where that part points, so a query's own such part is
// assumed to point the same way. That can rank the row too high, but never too low.
struct CodeHeader {
  uint32_t list;
  float constant, factor, excess;
};

// Rows are projected on some axes. An axis with more variance gets more bits: it is cut into 2, 4,
// 8 or 16 even steps, so that the offset is a weighted sum of signs.
class IvfCodec {
 public:
  struct Bit {
    uint32_t axis;
    uint32_t place;  // in the axis's step number; kUnused for padding
  };
  static constexpr uint32_t kUnused = 255, kMaxDepth = 4;

  // `spreads` is each axis's typical offset, and `outside` a row's typical squared length off the
  // axes. There are a multiple of 32 bits.
  IvfCodec(Metric metric, const Eigen::Ref<const RowMajorMatrix>& axes,
           const Eigen::RowVectorXf& mean, Centroids centroids, const Eigen::RowVectorXf& spreads,
           float outside, std::vector<Bit> bits);

  Metric metric() const { return metric_; }
  size_t dim() const { return size_t(mean_.size()); }
  size_t n_bits() const { return bits_.size(); }
  size_t row_bytes() const { return sizeof(CodeHeader) + n_bits() / 8; }
  const Centroids& centroids() const { return centroids_; }

  void encode(const Matrix& rows, uint8_t* codes, Job& job) const;

  // A point's offset from a centroid, cut into steps.
  struct Offset {
    explicit Offset(size_t n_axes)
        : decoded(round_up(n_axes, kPanelUnit)), numbers(decoded.size()) {}

    Eigen::RowVectorXf decoded;
    Eigen::RowVectorXi numbers;
    float whole_square = 0, coded_square = 0, factor = 0;
  };

  // A few queries at a time, as points on the axes and with their scores for every list.
  class Queries {
   public:
    static constexpr size_t kMost = 12;

    Queries(const IvfCodec& codec, size_t most);
    void load(const Matrix& rows);

    float* scores(size_t i) { return &scores_[i * codec_.centroids_.stride()]; }

    struct Traits {
      float excess_bonus = 0;  // taken off an estimate for each unit of the row's excess
      // Under "ip", a long row can win from any list. So a list's score gains this for each unit of
      // its largest factor, and excess_bonus for each of its largest excess.
      float factor_bonus = 0;
      float own_factor = 0;    // that the query would have as a row of its nearest list
      float score_offset = 0;  // from an estimate to a squared distance, or to -2 times a product
    };
    Traits traits_by_product(size_t i);
    Traits traits_by_distance(size_t i, size_t nearest_list);

    // Fills n_bits * 4 bytes of tables, and what the query's estimates need.
    void fill(size_t i, const Traits& traits, uint8_t* tables, ListQuery& query);

   private:
    const float* point(size_t i) const { return &points_[i * codec_.centroids_.n_axes()]; }

    const IvfCodec& codec_;
    Matrix rows_;
    Eigen::VectorXf centred_, points_, scores_, terms_;
    Offset offset_;
    Centroids::Scratch scratch_;
    ShortPanels::Scratch short_scratch_;
    float constants_[kMost];
  };

 private:
  // Leaves `points` with n_axes values a row, and `centred` with the rows before projection.
  void project(const Matrix& rows, bool subtract_mean, float* centred, float* points,
               ShortPanels::Scratch& scratch) const;
  size_t point_stride() const { return round_up(centroids_.n_axes(), kCentroidGroup); }

  void quantize(const float* point, size_t list, Offset& offset) const;
  // The squared length of the part of a centred row that no bit describes.
  float uncoded_square(const float* row, const float* point, const Offset& offset) const;
  float excess(float uncoded_square) const;

  Metric metric_;
  // One of these. Rows that 8-bit centroids can tell apart lose nothing to 16-bit axes.
  std::optional<Panels> axes_;
  std::optional<ShortPanels> short_axes_;
  Eigen::RowVectorXf mean_;
  Centroids centroids_;
  Eigen::RowVectorXf inverse_spreads_, steps_, half_counts_, per_step_, coded_, code_spreads_;
  float usual_uncoded_, n_coded_;
  std::vector<Bit> bits_;
  Eigen::VectorXf bit_weights_;
};

}  // namespace bitkin
