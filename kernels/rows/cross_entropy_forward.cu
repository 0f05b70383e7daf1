// Each row's loss and RowRecord, from one read of the logits.

#include "kernels/cross_entropy_arguments.cuh"
#include "kernels/rows/exponentials.cuh"

extern "C" __global__ void __launch_bounds__(kBlock)
    cross_entropy_forward(CrossEntropyArguments arguments, RowLoss* losses) {
  const long long index = team_index();
  const bool has_row = index < arguments.rows;
  const auto* const base = static_cast<const Logit*>(arguments.logits);
  const Logit* const logits = base + index * arguments.row_stride;
  const Row row(base, index * arguments.row_stride, has_row ? arguments.columns : 0);
  const auto weight_of = [&](int column) {
    return kWeighted ? to_float(static_cast<const Weight*>(arguments.weight)[column]) : 1.0f;
  };

  const bool is_leader = has_row && team_lane() == 0;
  const long long label = is_leader ? arguments.target[index * arguments.target_stride] : 0;

  Exponentials exponentials;
  // Smoothing needs the sum of weight * (max - logit). Its terms have one sign, so none cancel.
  float gaps = 0;
  float class_weights = 0;
  const auto widen_gaps = [&](float old_max) {
    gaps += class_weights == 0 ? 0 : class_weights * (exponentials.max - old_max);
  };
  for (int tile = 0; tile < row.tiles(); ++tile) {
    Tile<Logit> values;
    row.read(tile, logits, values);
    const float old_max = exponentials.max;
    exponentials.add(row, tile, values);
    if constexpr (kSmoothed) {
      widen_gaps(old_max);
      gaps += row.sum(tile, [&](auto slot, int i, int column) {
        return weight_of(column) * (exponentials.max - values[slot][i]);
      });
      class_weights += row.sum(tile, [&](auto, int, int column) { return weight_of(column); });
    }
  }
  const float own_max = exponentials.max;
  exponentials.merge<kThreads>();
  if constexpr (kSmoothed) {
    widen_gaps(own_max);
    gaps = add_up<kThreads>(Sum{gaps});
    class_weights = add_up<kThreads>(Sum{class_weights});
  }
  if (!is_leader) {
    return;
  }

  const bool is_ignored = label == arguments.ignore_index;
  const bool label_is_a_class = label >= 0 && label < arguments.columns;
  assert(is_ignored || label_is_a_class);
  const float sum = exponentials.sum;
  float label_weight = 0;
  float loss = 0;
  if (!is_ignored && label_is_a_class) {
    const float log_sum = logf(sum);
    label_weight = weight_of(label);
    loss = label_weight * (exponentials.max - to_float(logits[label]) + log_sum);
    if constexpr (kSmoothed) {
      loss = arguments.on_label * loss + arguments.spread * (gaps + class_weights * log_sum);
    }
  }
  arguments.records[index] = {exponentials.max, sum, label_weight, class_weights};
  losses[index] = from_float<RowLoss>(loss);
}
