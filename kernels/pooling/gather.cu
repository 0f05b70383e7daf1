// The gradient of pooling. Each thread loads the windows that cover a patch of kRows × kColumns
// pixels and kChannels channels, and adds their shares in stock's order. It stores packs of kWidth
// results, which run along the channels or, in NCHW, along a row.

#include "kernels/pooling/gather_shape.cuh"

// Along one direction, the windows that may cover kSpan positions from a multiple of kSpan on.
template <int kSpan, int kSize, int kStride, int kPad>
struct Windows {
  static constexpr int kCount = (kSpan + kSize - 2) / kStride + 1;

  Windows(unsigned position, unsigned extent, unsigned windows)
      : position(position), extent(extent), windows(windows) {
    // Where the phase is known to be 0, so is all that covers() answers.
    const int phase = kSpan % kStride == 0 ? 0 : position % kStride;
    const int ahead = (phase + kSpan - 1 + kPad) / kStride - (kCount - 1);
    first = position / kStride + ahead;
    first_begin = ahead * kStride - kPad - phase;
  }

  int begin(int window) const { return first_begin + window * kStride; }
  bool covers(int window, int i) const { return i >= begin(window) && i < begin(window) + kSize; }
  bool counts(int window) const {
    return static_cast<unsigned>(first + window) < windows && begin(window) + kSize > 0;
  }

  int covering(int i) const {
    int count = 0;
#pragma unroll
    for (int window = 0; window < kCount; ++window) {
      count += counts(window) && covers(window, i) ? 1 : 0;
    }
    return count;
  }

  // Of the part of a window that an average is taken over.
  int length(int window) const {
    constexpr int kCounted = kCountsPad ? kPad : 0;
    return min(begin(window) + kSize, extent - position + kCounted) -
           max(begin(window), -position - kCounted);
  }

  int position;
  int extent;
  unsigned windows;
  int first;
  int first_begin;  // relative to the position
};

constexpr int kChannels = kChannelsLast ? kWidth : 1;
constexpr int kPackColumns = kChannelsLast ? 1 : kWidth;
using Down = Windows<kRows, kSizeDown, kStrideDown, kPadDown>;
using Across = Windows<kColumns, kSizeAcross, kStrideAcross, kPadAcross>;

struct Patch {
  // Turns each window's gradient into the share of one of its pixels, rounded as stock rounds it.
  void divide() {
    constexpr int kWhole = kSizeDown * kSizeAcross;
    constexpr bool kHasExactReciprocal = (kWhole & (kWhole - 1)) == 0;
#pragma unroll
    for (int y = 0; y < Down::kCount; ++y) {
#pragma unroll
      for (int x = 0; x < Across::kCount; ++x) {
        Pack<float, kChannels> shares = to_float(values[y][x]);
        const int pixels = down.length(y) * across.length(x);
        if (kHasExactReciprocal && pixels == kWhole) {
#pragma unroll
          for (float& share : shares.elements) {
            share *= 1.0f / kWhole;
          }
        } else if (down.counts(y) && across.counts(x)) {
#pragma unroll
          for (float& share : shares.elements) {
            share /= pixels;
          }
        }
        values[y][x] = from_float<Element>(shares);
      }
    }
  }

  // `row` and `column` are those of the pack's first result within the patch.
  Pack<float, kWidth> sums(int row, int column) const {
    const long long first_index = (down.position + row) * across.extent + across.position + column;
    // With channels last stock copies a lone window's value, which keeps a negative zero.
    const bool copies = kChannelsLast && down.covering(row) * across.covering(column) == 1;
    Pack<float, kWidth> sums{};
#pragma unroll
    for (int y = 0; y < Down::kCount; ++y) {
#pragma unroll
      for (int x = 0; x < Across::kCount; ++x) {
#pragma unroll
        for (int i = 0; i < kWidth; ++i) {
          if (!down.counts(y) || !across.counts(x) || !down.covers(y, row) ||
              !across.covers(x, column + i % kPackColumns)) {
            continue;
          }
          const float value = to_float(values[y][x][i % kChannels]);
          if constexpr (!kIsMax) {
            sums[i] += value;
          } else if (winners[y][x][i % kChannels] == first_index + i % kPackColumns) {
            sums[i] = copies ? value : sums[i] + value;
          }
        }
      }
    }
    return sums;
  }

  Down down;
  Across across;
  Pack<Element, kChannels> values[Down::kCount][Across::kCount]{};
  Pack<long long, kChannels> winners[Down::kCount][Across::kCount]{};
};

extern "C" __global__ void __launch_bounds__(kThreads)
    gather(const Element* __restrict__ gradient, const long long* __restrict__ indices,
           Element* __restrict__ result, GatherShape shape) {
  unsigned rest = blockIdx.x * kThreads + threadIdx.x;
  if (rest >= shape.patches) {
    return;
  }
  const auto next_position = [&](unsigned extent, unsigned step) {
    const unsigned steps = (extent + step - 1) / step;
    const unsigned position = rest % steps * step;
    rest /= steps;
    return position;
  };
  const unsigned channels = kChannelsLast ? shape.channels : 1;
  const unsigned channel = next_position(channels, kChannels);
  const unsigned left = next_position(shape.columns, kColumns);
  const unsigned top = next_position(shape.rows, kRows);
  const unsigned image = rest;
  Patch patch{{top, shape.rows, shape.window_rows}, {left, shape.columns, shape.window_columns}};

#pragma unroll
  for (int y = 0; y < Down::kCount; ++y) {
#pragma unroll
    for (int x = 0; x < Across::kCount; ++x) {
      const unsigned line = image * shape.window_rows + patch.down.first + y;
      const unsigned window = line * shape.window_columns + patch.across.first + x;
      if (patch.down.counts(y) && patch.across.counts(x)) {
        patch.values[y][x] = load<kChannels>(gradient + (window * channels + channel));
        if constexpr (kIsMax) {
          patch.winners[y][x] = load<kChannels>(indices + (window * channels + channel));
        }
      }
    }
  }
  if constexpr (!kIsMax) {
    patch.divide();
  }

#pragma unroll
  for (int row = 0; row < kRows; ++row) {
#pragma unroll
    for (int column = 0; column < kColumns; column += kPackColumns) {
      if (top + row < shape.rows && left + column < shape.columns) {
        const unsigned pixel = (image * shape.rows + top + row) * shape.columns + left + column;
        store(result + (pixel * channels + channel), from_float<Element>(patch.sums(row, column)));
      }
    }
  }
}
