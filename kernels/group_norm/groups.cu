// Group norm. A team holds one tile of one plane, so it has a single weight and bias, and the sums
// that it publishes are also its share of their gradients.

#include "kernels/cuda/channels/exchange.cuh"

// Phase::kFinish, after Phase::kWhole.
inline void sum_parameter_gradients(const NormData& data, const NormShape& shape) {
  Sums sums{};
  for (unsigned i = threadIdx.x; i < shape.outer * shape.parts; i += kThreads) {
    const unsigned plane = i / shape.parts * shape.channels + blockIdx.x;
    const Sums share = data.sums[plane * shape.parts + i % shape.parts];
    sums.first += share.first;
    sums.second += share.second * read<T>(data.saved_rstd, plane / shape.group_channels);
  }
  sums = reduce<kThreads>(sums, AddSums());
  if (threadIdx.x == 0 && data.grad_weight != nullptr) {
    write<Parameter>(data.grad_weight, blockIdx.x, sums.second);
  }
  if (threadIdx.x == 0 && data.grad_bias != nullptr) {
    write<Parameter>(data.grad_bias, blockIdx.x, sums.first);
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    group_norm(Phase phase, const __grid_constant__ NormData data,
               const __grid_constant__ NormShape shape,
               const __grid_constant__ PlaneTiling tiling) {
  if (kBackward && phase == Phase::kFinish) {
    sum_parameter_gradients(data, shape);
    return;
  }
  // Groups and planes are counted through the whole batch.
  const unsigned parts = shape.group_channels * shape.parts;
  const unsigned blocks = (parts + kTeams - 1) / kTeams;
  const unsigned group = blockIdx.x / blocks;
  const unsigned own_first = blockIdx.x % blocks * kTeams;
  const unsigned own_part = own_first + own_team();
  const unsigned first_plane = group * shape.group_channels;
  const unsigned first_channel = first_plane % unsigned(shape.channels);
  const auto tile = [&](unsigned part) {
    return Tile(shape, tiling, first_plane + part / shape.parts, part % shape.parts,
                kTeams == 1 || part < parts);
  };
  const auto parameter_of = [&](const void* vector, unsigned part, float absent) {
    return parameter(vector, first_channel + min(part, parts - 1) / shape.parts, absent);
  };

  const float origin =
      kBackward ? read<T>(data.saved_mean, group) : read<T>(data.x, first_plane * shape.plane);
  const float weight = parameter_of(data.weight, own_part, 1);
  const float bias = kBackward ? 0 : parameter_of(data.bias, own_part, 0);
  const float rstd = kBackward ? read<T>(data.saved_rstd, group) : 0;
  const Sums sums =
      exchange(data, data.sums + group * parts, parts, own_first, tiling.patience, origin, tile,
               [&](unsigned part) { return kBackward ? parameter_of(data.weight, part, 1) : 1; });

  auto* const out = static_cast<Elements*>(data.out);
  if constexpr (kBackward) {
    tile(own_part).apply(Coefficients::backward(sums, origin, rstd, weight, shape.inverse_count),
                         out);
  } else {
    const Moments moments(sums, origin, shape.inverse_count, data.eps);
    if (own_first == 0 && threadIdx.x == 0) {
      write<T>(data.mean, group, moments.mean);
      write<T>(data.rstd, group, moments.rstd);
    }
    tile(own_part).apply(Coefficients::forward(moments, weight, bias), out);
  }
}
