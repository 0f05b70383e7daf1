// The gradient of softmax, y * (g - sum(g * y)), or if kLog of log-softmax, g - exp(y) * sum(g).
// A row of one tile (kResident) is read once; a wider one twice.

#include "kernels/cuda/rows/exponentials.cuh"

extern "C" __global__ void __launch_bounds__(kBlock)
    softmax_backward(const In* cotangent, const In* result, Out* gradient, long long rows,
                     int columns) {
  const long long offset = team_index() * columns;
  const Row row(gradient, offset, team_index() < rows ? columns : 0);
  const int tiles = kResident ? 1 : row.tiles();
  constexpr bool kSumReadsResult = !kLog || kResident;

  Tile<In> g;
  Tile<In> y;
  Sum own = 0;
  for (int tile = 0; tile < tiles; ++tile) {
    row.read(tile, cotangent + offset, g);
    if constexpr (kSumReadsResult) {
      row.read(tile, result + offset, y);
    }
    own += row.sum(
        tile, [&](auto slot, int i, int) { return kLog ? g[slot][i] : g[slot][i] * y[slot][i]; });
  }
  const float sum = add_up<kCluster>(exchange_in_cluster(add_up<kThreads>(own)));

  // From the end, which is the most likely to be still in the cache.
  for (int tile = tiles - 1; tile >= 0; --tile) {
    if constexpr (!kResident) {
      row.read(tile, cotangent + offset, g);
      row.read(tile, result + offset, y);
    }
    // Multiplied out, so that an infinite cotangent gives NaN and infinity where stock has them.
    row.fill(tile, gradient + offset, [&](auto slot, int i, int) {
      return kLog ? fmaf(-exponential(y[slot][i]), sum, g[slot][i])
                  : fmaf(-y[slot][i], sum, g[slot][i] * y[slot][i]);
    });
  }
  leave_cluster();
}
