#include "bitkin/encode/panels.h"

#include <algorithm>

#include "bitkin/parallel/job.h"
#include "bitkin/simd/kernels.h"

namespace bitkin {

Panels::Panels(const Eigen::Ref<const RowMajorMatrix>& matrix, const Eigen::RowVectorXf& start)
    : dim_(matrix.rows()),
      columns_(matrix.cols()),
      start_(Eigen::RowVectorXf::Zero(round_up(columns_, kPanelUnit))) {
  start_.head(start.size()) = start;
  for (size_t first = 0; first < columns_; first += kPanelWidth) {
    const size_t width = std::min(kPanelWidth, columns_ - first);
    panels_.emplace_back(RowMajorMatrix::Zero(dim_, round_up(width, kPanelUnit)));
    panels_.back().leftCols(width) = matrix.middleCols(first, width);
  }
}

template <class Kernel>
void Panels::apply(Kernel kernel, const Matrix& rows, float* out) const {
  for (size_t p = 0; p < panels_.size(); ++p)
    kernel({rows.values, rows.dim, rows.n_rows, dim_, panels_[p].data(), size_t(panels_[p].cols()),
            start_.data() + p * kPanelWidth, out + p * kPanelWidth, stride()});
}

void Panels::dots(const Matrix& rows, float* out) const {
  if (!rows.sparse()) return apply(kernels().panel_dots, rows, out);
  Eigen::Map<RowMajorMatrix> result(out, rows.n_rows, stride());
  result.rowwise() = start_;
  for (size_t p = 0; p < panels_.size(); ++p) {
    for (size_t i = 0; i < rows.n_rows; ++i) {
      auto sums = result.row(i).segment(p * kPanelWidth, panels_[p].cols());
      for (size_t at = rows.start(i); at < rows.start(i + 1); ++at)
        sums += rows.values[at] * panels_[p].row(rows.columns[at]);
    }
  }
}

void Panels::squared_distances(const Matrix& rows, float* out) const {
  apply(kernels().panel_squared_distances, rows, out);
}

void Panels::l1_distances(const Matrix& rows, float* out) const {
  apply(kernels().panel_l1_distances, rows, out);
}

}  // namespace bitkin
