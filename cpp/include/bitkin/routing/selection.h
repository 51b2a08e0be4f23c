#pragma once

// Choosing the least of a few hundred floats, by counting.

#include "bitkin/simd/kernels.h"

namespace bitkin {

// Cuts a query's hits to the best `least` or more, and to at most `most` unless they tie. Counting
// against a halved interval runs in SIMD, and beats any partition at these sizes.
void keep_within(CellQuery& query, size_t least, size_t most);

// Likewise, with ties cut by slot.
void keep_best(CellQuery& query, size_t least, size_t most);

// The largest lag, to about 3%, at which the lag times the count of scores within it is in budget.
float widest_lag(const float* scores, size_t n, float best, float budget, float most);

}  // namespace bitkin
