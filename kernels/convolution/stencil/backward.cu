// All gradients of a depthwise convolution in one pass: those of input and weight pair the same
// inputs, taps and outputs. A thread holds a tile of inputs, and loads the gradient of every output
// that they reach. Further variant: kOfInput, kOfWeight and kOfBias, for the gradients wanted.

#include "kernels/convolution/stencil/tile.cuh"

constexpr int kInputRows = kRows * kStrideDown;
constexpr int kInputColumns = kColumns * kStrideAcross;
constexpr int kFirstRow = -((kSizeDown - 1 - kPadDown) / kStrideDown);
constexpr int kLastRow = (kInputRows - 1 + kPadDown) / kStrideDown;
constexpr int kFirstColumn = -((kSizeAcross - 1 - kPadAcross) / kStrideAcross);
constexpr int kLastColumn = (kInputColumns - 1 + kPadAcross) / kStrideAcross;

// A thread's share of the parameters' gradients: a sum for each tap, and then the bias's.
using Shares = float[kTaps + 1][kChannels];

// As [workers, taps + 1, channels]. In NCHW a warp works on one channel, and counts as one worker.
inline void hand_in(const Shares& sums, const Worker& worker, const StencilShape& shape,
                    float* shares) {
  const unsigned share = kChannelsLast ? worker.index : worker.index / kWarp;
  float* const first = shares + 1LL * share * (kTaps + 1) * shape.channels + worker.channel;
#pragma unroll
  for (int slot = kOfWeight ? 0 : kTaps; slot < kTaps + kOfBias; ++slot) {
    float* const address = first + slot * shape.channels;
    if constexpr (kChannelsLast) {
      write<kChannels>(address, [&](int c) { return sums[slot][c]; });
    } else if (const float sum = reduce<kWarp>(sums[slot][0], Add{}); threadIdx.x % kWarp == 0) {
      *address = sum;
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads)
    stencil_backward(const Element* __restrict__ input, const Element* __restrict__ weight,
                     const Element* __restrict__ gradient, Element* __restrict__ of_input,
                     float* __restrict__ shares, StencilShape shape) {
  const Worker worker(shape);
  if (!worker.is_needed) {
    return;
  }
  const Weights weights(weight, worker.channel);
  Shares of_parameters{};

  for (unsigned index = worker.index; index < shape.tiles; index += shape.workers) {
    const Tile tile(index, shape);
    const auto inputs = input_view(input, shape, tile, worker.channel);
    const auto gradients = output_view(gradient, shape, tile, worker.channel);
    decltype(inputs.read<0, kInputColumns - 1>(0)) values[kInputRows];
#pragma unroll
    for (int y = 0; y < (kOfWeight ? kInputRows : 0); ++y) {
      values[y] = inputs.read<0, kInputColumns - 1>(y);
    }
    float sums[kInputRows][kInputColumns][kChannels]{};

#pragma unroll
    for (int row = kFirstRow; row <= kLastRow; ++row) {
      const auto line = gradients.read<kFirstColumn, kLastColumn>(row);
#pragma unroll
      for (int column = kFirstColumn; column <= kLastColumn; ++column) {
#pragma unroll
        for (int c = 0; c < kChannels; ++c) {
          const float from_above = line.at(column, c);
          if (kOfBias && row >= 0 && row < kRows && column >= 0 && column < kColumns) {
            of_parameters[kTaps][c] += from_above;
          }
#pragma unroll
          for (int tap = 0; tap < kTaps; ++tap) {
            const int y = row * kStrideDown - kPadDown + tap / kSizeAcross;
            const int x = column * kStrideAcross - kPadAcross + tap % kSizeAcross;
            if (y >= 0 && y < kInputRows && x >= 0 && x < kInputColumns) {
              sums[y][x][c] += from_above * weights.values[c][tap];
              if constexpr (kOfWeight) {
                of_parameters[tap][c] += from_above * values[y].at(x, c);
              }
            }
          }
        }
      }
    }

    const auto results = input_view(of_input, shape, tile, worker.channel);
#pragma unroll
    for (int y = 0; y < (kOfInput ? kInputRows : 0); ++y) {
      results.write(y, sums[y]);
    }
  }
  hand_in(of_parameters, worker, shape, shares);
}
