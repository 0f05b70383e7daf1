// The gradient of the logits, from one read of what the forward pass saved. Each thread reads its
// elements before it writes them, so the gradient may take their place.

#include "kernels/cross_entropy/arguments.cuh"
#include "kernels/cuda/rows/exponentials.cuh"

extern "C" __global__ void __launch_bounds__(kBlock)
    cross_entropy_backward(CrossEntropyArguments arguments, const Loss* cotangent,
                           long long cotangent_stride, bool is_mean, Logit* gradient,
                           const __grid_constant__ Ports ports) {
  const long long index = team_index();
  if (index >= arguments.rows) {
    return;
  }
  const long long offset = index * arguments.columns;
  const Logit* const saved = static_cast<const Logit*>(arguments.logits) + offset;
  const Row row(gradient, offset, arguments.columns);
  const RowRecord record = arguments.records[index];
  const long long target = arguments.target[index * arguments.target_stride];
  const int label = target;

  const Sum incoming = to_float(cotangent[index * cotangent_stride]);
  const Sum scale =
      target == arguments.ignore_index ? 0 : incoming / (is_mean ? *arguments.total_weight : 1);
  const float on_label = scale * arguments.on_label * record.label_weight;
  const float spread = kSmoothed ? scale * arguments.spread : 0;
  const float factor = (Sum{on_label} + Sum{spread} * record.class_weights) / record.sum;
  const auto wanted = [&](int column) {
    const float weight = kSmoothed && kWeighted
                             ? to_float(static_cast<const Weight*>(arguments.weight)[column])
                             : 1.0f;
    return column == label ? spread * weight + on_label : spread * weight;
  };

  // A masked language model ignores most rows, and these were not saved. One that held a NaN has
  // it in its sum, and so gets NaN as it does from stock, whatever is read.
  if (factor == 0) {
    for (int tile = 0; tile < row.tiles(); ++tile) {
      row.fill(tile, ports, gradient, offset,
               [&](auto, int, int column) { return 0 - wanted(column); });
    }
    return;
  }
  for (int tile = 0; tile < row.tiles(); ++tile) {
    Tile<Logit> values;
    row.read(tile, saved, values);
    row.fill(tile, ports, gradient, offset, [&](auto slot, int i, int column) {
      return fmaf(exponential(values[slot][i] - record.max), factor, -wanted(column));
    });
  }
}
