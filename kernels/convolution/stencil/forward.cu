// A depthwise convolution. A thread sums a tile of outputs in registers, so that each input that it
// loads serves every output in reach.

#include "kernels/convolution/stencil/tile.cuh"

constexpr int kFirstRow = -kPadDown;
constexpr int kLastRow = (kRows - 1) * kStrideDown + kSizeDown - 1 - kPadDown;
constexpr int kFirstColumn = -kPadAcross;
constexpr int kLastColumn = (kColumns - 1) * kStrideAcross + kSizeAcross - 1 - kPadAcross;

// `bias` may be null.
extern "C" __global__ void __launch_bounds__(kThreads)
    stencil_forward(const Element* __restrict__ input, const Element* __restrict__ weight,
                    const Element* __restrict__ bias, Element* __restrict__ output,
                    StencilShape shape) {
  const Worker worker(shape);
  if (!worker.is_needed) {
    return;
  }
  const Weights weights(weight, worker.channel);
  float biases[kChannels];
#pragma unroll
  for (int c = 0; c < kChannels; ++c) {
    biases[c] = bias == nullptr ? 0 : to_float(bias[worker.channel + c]);
  }

  for (unsigned index = worker.index; index < shape.tiles; index += shape.workers) {
    const Tile tile(index, shape);
    const auto inputs = input_view(input, shape, tile, worker.channel);
    float sums[kRows][kColumns][kChannels];
#pragma unroll
    for (int i = 0; i < kRows * kColumns * kChannels; ++i) {
      sums[i / kChannels / kColumns][i / kChannels % kColumns][i % kChannels] =
          biases[i % kChannels];
    }
#pragma unroll
    for (int row = kFirstRow; row <= kLastRow; ++row) {
      const auto line = inputs.read<kFirstColumn, kLastColumn>(row);
#pragma unroll
      for (int y = 0; y < kRows; ++y) {
        const int down = row - kFirstRow - y * kStrideDown;
        if (down < 0 || down >= kSizeDown) {
          continue;
        }
#pragma unroll
        for (int across = 0; across < kSizeAcross; ++across) {
#pragma unroll
          for (int x = 0; x < kColumns; ++x) {
#pragma unroll
            for (int c = 0; c < kChannels; ++c) {
              sums[y][x][c] += line.at(kFirstColumn + x * kStrideAcross + across, c) *
                               weights.values[c][down * kSizeAcross + across];
            }
          }
        }
      }
    }
    const auto outputs = output_view(output, shape, tile, worker.channel);
#pragma unroll
    for (int y = 0; y < kRows; ++y) {
      outputs.write(y, sums[y]);
    }
  }
}
