#pragma once

// Encodes a row for an IVF index: its inverted list, and a binary code of its residual from that
// list's centroid. As in RaBitQ (Gao and Long, 2024), a factor stored with each code turns the
// code's product with a query into a distance estimate. Unlike RaBitQ, the axes are learned, the
// bits are shared unevenly among them, and the error has no proven bound.

#include <optional>

#include "bitkin/encode/short_panels.h"
#include "bitkin/ivf/centroids.h"
#include "bitkin/parallel/reused.h"
#include "bitkin/storage/snapshot.h"

namespace bitkin {

// A point is a row projected on the principal axes. An axis with more variance gets more bits: it
// is cut into 2, 4, 8 or 16 even steps, so that the decoded residual is a weighted sum of signs.
class IvfCodec {
 public:
  struct Bit {
    uint32_t axis;
    uint32_t place;  // which bit of the axis's step number; kUnused for padding
  };
  static constexpr uint32_t kUnused = 255, kMaxDepth = 4;

  // `spreads` is the residuals' standard deviation on each axis, and `outside` is a row's typical
  // squared length off the axes. The number of bits is a multiple of 32.
  IvfCodec(Metric metric, const Eigen::Ref<const RowMajorMatrix>& axes,
           const Eigen::RowVectorXf& mean, Centroids centroids, const Eigen::RowVectorXf& spreads,
           float outside, std::vector<Bit> bits);

  Metric metric() const { return metric_; }
  size_t dim() const { return size_t(mean_.size()); }
  size_t n_bits() const { return bits_.size(); }
  size_t row_bytes() const { return sizeof(CodeHeader) + n_bits() / 8; }
  const Centroids& centroids() const { return centroids_; }

  void encode(const Matrix& rows, uint8_t* codes, Job& job) const;

  // A point's residual from a centroid, quantized. ResidualCoding and ResidualSums explain the
  // fields.
  struct Residual {
    Buffer<float> decoded;
    Buffer<int32_t> numbers;
    float whole_square = 0, coded_square = 0, factor = 0;
  };

  // Prepares a few queries at a time: projects them, scores them against every centroid, and makes
  // their lookup tables.
  class Queries {
   public:
    static constexpr size_t kMaxQueries = 12;

    struct Scratch {
      Buffer<float> centred, points, scores, terms;
      Residual residual;
      Centroids::Scratch centroids;
      ShortPanels::Scratch axes;
    };

    Queries(const IvfCodec& codec, size_t max_rows, Scratch& scratch);
    void load(const Matrix& rows);

    float* scores(size_t i) { return &scores_[i * codec_.centroids_.stride()]; }

    // The corrections that one query applies to its scores and estimates.
    struct Traits {
      float excess_bonus = 0;  // subtracted from an estimate for each unit of the row's excess
      // Under "ip", a long row can be the best from any inverted list. So a list's score is lowered
      // by this times its largest factor, and by excess_bonus times its largest excess.
      float factor_bonus = 0;
      float own_factor = 0;    // the factor that the query would have if it were stored
      float score_offset = 0;  // added to an estimate, gives a squared distance or -2 x product
    };
    Traits traits_by_product(size_t i);
    Traits traits_by_distance(size_t i, size_t nearest_list);

    // Fills n_bits * 4 bytes of lookup tables, and the fields of `query` that turn their sums into
    // estimates.
    void fill_lookup_tables(size_t i, const Traits& traits, uint8_t* lookup_tables,
                            ListQuery& query);

   private:
    const float* point(size_t i) const { return &points_[i * codec_.centroids_.n_axes()]; }

    const IvfCodec& codec_;
    Matrix rows_;
    Scratch& scratch_;
    float *const centred_, *const points_, *const scores_;
    float constants_[kMaxQueries];
  };

 private:
  // Leaves `points` with n_axes values a row, and `centred` with the rows before projection.
  void project(const Matrix& rows, bool subtract_mean, float* centred, float* points,
               ShortPanels::Scratch& scratch) const;
  size_t point_stride() const { return round_up(centroids_.n_axes(), kCentroidGroup); }

  void quantize(const float* point, size_t list, Residual& residual) const;
  // Returns the squared length of the part of a centred row that no bit describes.
  float uncoded_square(const float* row, const float* point, const Residual& residual) const;
  float excess(float uncoded_square) const;

  Metric metric_;
  // Exactly one of these is set. The int16 axes go with int8 centroids, whose rounding error is far
  // larger than theirs.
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
