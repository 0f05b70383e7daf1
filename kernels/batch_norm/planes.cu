// Batch norm of channels-first data. A block holds one tile of one channel.

#include "kernels/batch_norm/channel.cuh"
#include "kernels/cuda/channels/exchange.cuh"

extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    batch_norm_planes(Phase phase, const __grid_constant__ NormData data,
                      const __grid_constant__ NormShape shape,
                      const __grid_constant__ PlaneTiling tiling) {
  if (phase == Phase::kFinish) {
    finish_channel(data, shape);
    return;
  }
  // The second pass starts with what the first has left in the cache.
  const unsigned block = phase == Phase::kApply ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  const unsigned index = block / shape.parts;
  const unsigned own_part = block % shape.parts;
  const auto tile = [&](unsigned part) { return Tile(shape, tiling, index, part); };
  auto* const out = static_cast<Elements*>(data.out);
  if (phase == Phase::kApply) {
    const Coefficients coefficients = static_cast<const Coefficients*>(data.coefficients)[index];
    tile(own_part).fetch(data);
    tile(own_part).apply(coefficients, out);
    return;
  }

  const Channel channel(data, shape, index);
  Sums sums;
  if (phase == Phase::kWhole && shape.parts > 1) {
    sums = exchange(data, data.sums + (block - own_part), shape.parts, own_part, tiling.patience,
                    channel.origin(), tile, [](unsigned) { return 1.0f; });
  } else {
    tile(own_part).fetch(data);
    sums = tile(own_part).sum(channel.origin());
  }
  if (phase == Phase::kWhole) {
    tile(own_part).apply(channel.finish(sums, own_part == 0 && threadIdx.x == 0), out);
  } else if (threadIdx.x == 0) {
    data.sums[block] = sums;
  }
}
