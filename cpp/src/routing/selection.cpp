#include "bitkin/routing/selection.h"

#include <Eigen/Core>
#include <algorithm>
#include <cmath>

#include "bitkin/search/collector.h"

namespace bitkin {

void keep_within(CellQuery& query, size_t least, size_t most) {
  const Kernels& kernel = kernels();
  const Eigen::Map<const Eigen::VectorXf> estimates(query.estimates, query.size);
  float low = estimates.minCoeff(), high = estimates.maxCoeff();
  if (kernel.count_at_most(query.estimates, query.size, low) >= least) high = low;
  for (float middle; middle = low / 2 + high / 2, low < middle && middle < high;) {
    const size_t count = kernel.count_at_most(query.estimates, query.size, middle);
    low = count < least ? middle : low;
    high = count < least ? high : middle;
    if (count - least <= most - least) break;
  }
  query.limit = high;
  query.size = uint32_t(kernel.keep_at_most(query.estimates, query.slots, query.size, high,
                                            query.estimates, query.slots));
}

void keep_best(CellQuery& query, size_t least, size_t most) {
  if (query.size > most) keep_within(query, least, most);
  if (query.size <= most) return;
  std::vector<Hit> ties(query.size);
  for (size_t i = 0; i < ties.size(); ++i)
    ties[i] = {query.estimates[i], query.slots[i], query.slots[i]};
  std::nth_element(ties.begin(), ties.begin() + least, ties.end());
  query.size = uint32_t(least);
  for (size_t i = 0; i < least; ++i) {
    query.estimates[i] = ties[i].distance;
    query.slots[i] = ties[i].position;
  }
}

float widest_lag(const float* scores, size_t n, float best, float budget, float most) {
  float low = budget / float(n), high = std::min(budget, most);
  if (high <= low) return high;
  while (high > 1.03f * low) {
    const float middle = std::sqrt(low) * std::sqrt(high);
    const bool fits = middle * float(kernels().count_at_most(scores, n, best + middle)) <= budget;
    low = fits ? middle : low;
    high = fits ? high : middle;
  }
  return high;
}

}  // namespace bitkin
