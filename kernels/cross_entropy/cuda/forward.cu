// Each row's loss and RowRecord from one read of the logits, which also copies them. Only
// log-probabilities take a second read.

#include "kernels/cross_entropy/arguments.cuh"
#include "kernels/cuda/rows/exponentials.cuh"

// Infinite where stock, which holds the value in T, overflows.
template <typename T>
float in_range(float value) {
  const float rounded = to_float(from_float<T>(value));
  return isinf(rounded) ? rounded : value;
}

// `results` has a RowTerms for each row if kReduced, and else a Loss.
extern "C" __global__ void __launch_bounds__(kBlock)
    cross_entropy_forward(CrossEntropyArguments arguments, CrossEntropySaves saves, void* results,
                          const __grid_constant__ Ports ports) {
  const long long index = team_index();
  const bool has_row = index < arguments.rows;
  const auto* const base = static_cast<const Logit*>(arguments.logits);
  const long long offset = index * arguments.row_stride;
  const Row row(base, offset, has_row ? arguments.columns : 0);
  const auto weight_of = [&](int column) {
    return kWeighted ? to_float(static_cast<const Weight*>(arguments.weight)[column]) : 1.0f;
  };

  const auto row_in = [&](void* saved) {
    return static_cast<Logit*>(saved) + index * arguments.columns;
  };
  const long long label = has_row ? arguments.target[index * arguments.target_stride] : 0;
  const bool is_ignored = label == arguments.ignore_index;

  Exponentials exponentials;
  // Smoothing needs the sum of weight * (max - logit). Its terms have one sign, so none cancel.
  float gaps = 0;
  float class_weights = 0;
  float lowest = infinity();
  const auto widen_gaps = [&](float old_max) {
    gaps += class_weights == 0 ? 0 : class_weights * (exponentials.max - old_max);
  };
  for (int tile = 0; tile < row.tiles(); ++tile) {
    Tile<Logit> values;
    row.read(tile, ports, base, offset, values, true);
    if (kSaves && saves.copy != nullptr && !is_ignored) {
      row.fill(tile, row_in(saves.copy), [&](auto slot, int i, int) { return values[slot][i]; });
    }
    const float old_max = exponentials.max;
    exponentials.add(row, tile, values);
    if constexpr (kSmoothed) {
      widen_gaps(old_max);
      gaps += row.sum(tile, [&](auto slot, int i, int column) {
        return weight_of(column) * (exponentials.max - values[slot][i]);
      });
      class_weights += row.sum(tile, [&](auto, int, int column) { return weight_of(column); });
      row.for_elements(tile,
                       [&](auto slot, int i, int) { lowest = fminf(lowest, values[slot][i]); });
    }
  }
  const float own_max = exponentials.max;
  exponentials.merge<kThreads>();
  const float sum = exponentials.sum;
  const float log_sum = logf(sum);
  const auto log_probability = [&](float logit) { return logit - exponentials.max - log_sum; };
  const auto surprisal = [&](float logit) {
    const float value = -log_probability(logit);
    return arguments.is_wide ? value : in_range<Logit>(value);
  };
  if constexpr (kSmoothed) {
    widen_gaps(own_max);
    gaps += surprisal(lowest) == infinity() ? infinity() : 0;
    gaps = add_up<kThreads>(Sum{gaps});
    class_weights = add_up<kThreads>(Sum{class_weights});
  }

  const bool saves_logs = kSaves && saves.log_probabilities != nullptr;
  // Backwards, since the end of the row is the likeliest to be in the cache still.
  for (int tile = saves_logs ? row.tiles() : 0; tile-- > 0;) {
    Tile<Logit> values;
    row.read(tile, ports, base, offset, values, false);
    row.fill(tile, row_in(saves.log_probabilities),
             [&](auto slot, int i, int) { return log_probability(values[slot][i]); });
  }
  if (!has_row || team_lane() != 0) {
    return;
  }

  const bool label_is_a_class = label >= 0 && label < arguments.columns;
  assert(is_ignored || label_is_a_class);
  float label_weight = 0;
  RowTerms terms{};
  if (!is_ignored && label_is_a_class) {
    label_weight = weight_of(label);
    terms = {in_range<Loss>(label_weight * surprisal(peek<Logit>(ports, base, offset + label))),
             kSmoothed ? in_range<Loss>(gaps + class_weights * log_sum) : 0};
  }
  // The quotient is NaN for a row that has no probabilities.
  arguments.records[index] = {saves_logs ? 0 : exponentials.max, saves_logs ? sum / sum : sum,
                              label_weight, class_weights};
  if constexpr (kReduced) {
    static_cast<RowTerms*>(results)[index] = terms;
  } else {
    static_cast<Loss*>(results)[index] = from_float<Loss>(
        kSmoothed ? arguments.on_label * terms.of_label + arguments.spread * terms.of_classes
                  : terms.of_label);
    if (index == 0) {
      *arguments.total_weight = 0;
    }
  }
}
