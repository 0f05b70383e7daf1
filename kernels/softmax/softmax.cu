// Softmax, or log-softmax if kLog. A row of one tile (kResident) is read once; a wider one twice.

#include "kernels/cuda/rows/exponentials.cuh"

extern "C" __global__ void __launch_bounds__(kBlock)
    softmax_forward(const In* input, Out* output, long long rows, int columns) {
  const long long offset = team_index() * columns;
  const Row row(output, offset, team_index() < rows ? columns : 0);
  const int tiles = kResident ? 1 : row.tiles();

  Tile<In> values;
  Exponentials exponentials;
  for (int tile = 0; tile < tiles; ++tile) {
    row.read(tile, input + offset, values);
    exponentials.add(row, tile, values);
  }
  exponentials.merge<kThreads>();
  struct Plain {  // shared memory takes no type with initialisers
    Sum sum;
    float max;
  };
  const Plain of_block = exchange_in_cluster(Plain{exponentials.sum, exponentials.max});
  exponentials = {of_block.max, of_block.sum};
  exponentials.merge<kCluster>();

  const float max = exponentials.max;
  const float sum = exponentials.sum;
  const float log_sum = logf(sum);
  const float inverse = 1 / sum;
  const float inverse_rest = inverse * static_cast<float>(1 - exponentials.sum * inverse);
  // From the end, which is the most likely to be still in the cache.
  for (int tile = tiles - 1; tile >= 0; --tile) {
    if (tile != tiles - 1) {
      row.read(tile, input + offset, values);
    }
    row.fill(tile, output + offset, [&](auto slot, int i, int) {
      const float shifted = values[slot][i] - max;
      if constexpr (kLog) {
        return shifted - log_sum;
      } else {
        const float power = exponential(shifted);
        return kPrecise ? fmaf(power, inverse, power * inverse_rest) : power * inverse;
      }
    });
  }
  leave_cluster();
}
