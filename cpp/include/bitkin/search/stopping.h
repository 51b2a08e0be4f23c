#pragma once

// Adaptive stopping: deciding when a stage of an approximate search (probing or rescoring) has
// examined enough units for one query. evidence.h defines a unit. The decision follows from that
// query's evidence alone, so it is the same in any batch and on any thread.

#include "bitkin/encode/panels.h"
#include "bitkin/search/evidence.h"

namespace bitkin {

// A network of one hidden layer, from a stage's evidence to the log-odds that a true neighbour lies
// in a unit that has not been examined.
class MissPredictor {
 public:
  static constexpr size_t kHidden = 64;

  MissPredictor(const Eigen::Ref<const RowMajorMatrix>& weights, const Eigen::RowVectorXf& biases,
                const Eigen::RowVectorXf& output_weights, float output_bias, float distance_unit)
      : hidden_(weights, biases),
        output_weights_(output_weights),
        output_bias_(output_bias),
        distance_unit_(distance_unit) {}

  // Leaves the kEvidenceFeatures inputs in `features`.
  float log_odds(const Evidence& evidence, size_t k, float* features) const;

 private:
  Panels hidden_;
  Eigen::RowVector<float, kHidden> output_weights_;
  float output_bias_, distance_unit_;
};

struct StopRule {
  const MissPredictor* predictor;  // without one, the stage examines exactly `max_units`
  size_t k, n_hits;                // the evidence is the best `n_hits`, which is at least k
  size_t min_units, max_units;
  float tolerance;     // the stage ends when the log-odds of a miss fall to this
  float give_up;       // log-odds above this at `max_units` leave the query unfinished
  float growth;        // units grow by this share per unit of log-odds over `tolerance`
  size_t usual_units;  // the tolerance is tighter for a query that needs more units
  // The range of the k-th distance among the calibration queries. The tolerance is tighter for a
  // query whose hits are all nearer than this, or whose k-th hit is further.
  float usual_nearest, usual_furthest;
};

// One stage's rule, and the record of what each query did under it.
class Stage {
 public:
  // A query's record. The features of its last evidence follow, if there is room for them.
  enum Field { kUnfinished, kUnits, kRows, kFields };

  Stage(const StopRule& rule, float* records, size_t stride, bool keeps_features)
      : rule(rule), records_(records), stride_(stride), keeps_features_(keeps_features) {}

  // Returns how many units the query should have examined at its next check. If that is no more
  // than it has examined, the stage is over for it. `max_units` is this query's own limit.
  size_t next_check(size_t query, const Evidence& evidence, size_t max_units) const;

  void record(size_t query, Field field, size_t value) const {
    records_[query * stride_ + field] = float(value);
  }

  // A probing stage that picks its own rows to rescore counts them in the rescoring stage's record.
  void record_rescored(size_t query, size_t n) const {
    records_[query * stride_ + stride_ / 2 + kUnits] = float(n);
  }

  const StopRule rule;

 private:
  float with_caution(const Evidence& evidence, float log_odds) const;

  float* records_;
  size_t stride_;
  bool keeps_features_;
};

}  // namespace bitkin
