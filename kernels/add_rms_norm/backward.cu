// The gradients of forward.cu, in the manner of layer norm's. The gradient of x gets the addend
// added, and is written in a second dtype too.
//
// More variants: Weight, Grad and Converted, the types of those and of that copy; kAdds.

#include "kernels/layer_norm/cuda/backward.cuh"

// `length` counts packs. `shares` is [blocks, length]. It may be null, as may `weight` and `copy`.
extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    add_rms_norm_backward(const Elements* x, const Pack<Weight, kWidth>* weight,
                          const Elements* addend, const Pack<Grad, kWidth>* grad,
                          const float* rstds, Elements* out, Pack<Converted, kWidth>* copy,
                          Floats* shares, long long rows, int length, int prefetching) {
  const float count = length * kWidth;
  const long long step = 1LL * gridDim.x * kRowsPerBlock;
  Floats of_weight[kPacks] = {};

  for (long long first = 1LL * blockIdx.x * kRowsPerBlock; first < rows; first += step) {
    // Threads past the last row repeat it, since all must take part in the reduction.
    const long long own_row = first + threadIdx.x / kRowThreads;
    const long long row = min(own_row, rows - 1);
    const long long start = row * length;
    Floats normal[kPacks];
    Floats weighted[kPacks];
    Floats results[kPacks];
#pragma unroll
    for (int k = 0; k < kPacks; ++k) {
      normal[k] = load_pack(x + start, k, length);
      weighted[k] = load_pack(grad + start, k, length);
      results[k] = kAdds ? load_pack(addend + start, k, length) : filled(-0.0f);
    }
    const float rstd = rstds[row];
    if (prefetching && row + step < rows) {
      prefetch(x + start + step * length, length);
      prefetch(grad + start + step * length, length);
      if constexpr (kAdds) {
        prefetch(addend + start + step * length, length);
      }
    }

    float products = 0;
#pragma unroll
    for (int k = 0; k < kPacks; ++k) {
      const Floats scale = load_parameter(weight, k, length, 1);
      float of_pack = 0;
#pragma unroll
      for (int j = 0; j < kWidth; ++j) {
        normal[k][j] = is_in_row(k, length) ? normal[k][j] * rstd : 0;
        if (own_row < rows) {
          of_weight[k][j] += weighted[k][j] * normal[k][j];
        }
        weighted[k][j] *= scale[j];
        of_pack += weighted[k][j] * normal[k][j];
      }
      products += of_pack;
    }
    const float slope = reduce<kRowThreads>(products, Add()) / count;

#pragma unroll
    for (int k = 0; k < kPacks; ++k) {
      if (own_row < rows && is_in_row(k, length)) {
#pragma unroll
        for (int j = 0; j < kWidth; ++j) {
          results[k][j] += (weighted[k][j] - normal[k][j] * slope) * rstd;
        }
        out[start + position(k)] = from_float<T>(results[k]);
        if (copy != nullptr) {
          copy[start + position(k)] = from_float<Converted>(results[k]);
        }
      }
    }
  }

  if (shares != nullptr) {
    write_shares(of_weight, shares + 1LL * blockIdx.x * length, length);
  }
}
