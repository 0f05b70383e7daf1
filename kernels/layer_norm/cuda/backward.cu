// The gradients of layer and RMS norm in one pass over the data. A block walks down the rows and
// keeps its share of the parameters' gradients in registers; column_sums.cu adds up the shares.

#include "kernels/layer_norm/cuda/backward.cuh"

// `length` counts packs. `shares` is [blocks, weight and bias if centred, length]. It may be null,
// as may `weight` and `out`.
extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    layer_norm_backward(const Elements* grad, const Elements* x, const float* means,
                        const float* rstds, const Elements* weight, Elements* out, Floats* shares,
                        long long rows, int length, int prefetching,
                        const __grid_constant__ Ports ports) {
  const float count = length * kWidth;
  const long long step = 1LL * gridDim.x * kRowsPerBlock;
  Floats of_weight[kPacks] = {};
  Floats of_bias[kPacks] = {};

  for (long long first = 1LL * blockIdx.x * kRowsPerBlock; first < rows; first += step) {
    // Threads past the last row repeat it, since all must take part in the reduction.
    const long long own_row = first + threadIdx.x / kRowThreads;
    const long long row = min(own_row, rows - 1);
    Floats normal[kPacks];
    Floats weighted[kPacks];
#pragma unroll
    for (int k = 0; k < kPacks; ++k) {
      normal[k] = load_pack(x + row * length, k, length);
    }
    IncomingRow incoming(ports, grad, row, length);
    const float mean = kCentred ? means[row] : 0;
    const float rstd = rstds[row];
    prefetch_row<Outgoing<T, kWidth>>(ports, row, length);
    if (prefetching && row + step < rows) {
      prefetch(x + (row + step) * length, length);
      if constexpr (kHasOpsBefore) {
        prefetch_row<Incoming<T, kWidth>>(ports, row + step, length);
      } else {
        prefetch(grad + (row + step) * length, length);
      }
    }
    incoming.finish(weighted, own_row < rows);

    float2 sums{};
#pragma unroll
    for (int k = 0; k < kPacks; ++k) {
      const Floats scale = load_parameter(weight, k, length, 1);
      float2 of_pack{};
#pragma unroll
      for (int j = 0; j < kWidth; ++j) {
        normal[k][j] = is_in_row(k, length) ? (normal[k][j] - mean) * rstd : 0;
        if (own_row < rows) {
          of_weight[k][j] += weighted[k][j] * normal[k][j];
          of_bias[k][j] += weighted[k][j];
        }
        weighted[k][j] *= scale[j];
        of_pack.x += kCentred ? weighted[k][j] : 0;
        of_pack.y += weighted[k][j] * normal[k][j];
      }
      sums = AddPairs()(sums, of_pack);
    }
    sums = reduce<kRowThreads>(sums, AddPairs());
    const float offset = kCentred ? sums.x / count : 0;
    const float slope = sums.y / count;

    if (out != nullptr && own_row < rows) {
      write_row(ports, out, row, length, [&](int k) {
        Floats result;
#pragma unroll
        for (int j = 0; j < kWidth; ++j) {
          result[j] = (weighted[k][j] - (normal[k][j] * slope + offset)) * rstd;
        }
        return result;
      });
    }
  }

  if (shares != nullptr) {
    Floats* const to = shares + 1LL * blockIdx.x * (kCentred ? 2 : 1) * length;
    write_shares(of_weight, to, length);
    if constexpr (kCentred) {
      write_shares(of_bias, to + length, length);
    }
  }
}
