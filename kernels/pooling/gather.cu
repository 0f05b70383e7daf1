// The gradient of pooling. Each thread loads the windows that cover a patch of kRows × kColumns
// pixels and kChannels channels, and adds their shares in stock's order. It stores packs of kWidth
// results, which run along the channels or, in NCHW, along a row.
//
// Stock writes one element a thread, with the window's size known only at run time, and for max
// pooling it first clears the result.

// Tensors are [images, rows, columns, channels]; in NCHW each channel counts as an image.
struct GatherShape {
  unsigned patches;
  unsigned channels;
  unsigned rows;
  unsigned columns;
  unsigned window_rows;
  unsigned window_columns;
};

#ifdef __CUDACC_RTC__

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

#else

#include <algorithm>
#include <utility>

#include "kernels/common/integer_math.h"
#include "kernels/cuda/jit.h"
#include "kernels/pooling/window.h"

namespace simmer::kernels::pooling {
namespace {

/// A thread holds the values of all its windows in registers.
constexpr std::int64_t kMostWindows = 9;

/// The pixels of one thread. With a stride of 2, neighbours share most of their windows.
struct Patch {
  Patch(const Case& c, const Pooling& pooling, int width)
      : rows(c.attributes[Pooling::kStride] == 2 ? 2 : 1), columns(width) {
    if (pooling.is_channels_last) {
      columns = c.attributes[Pooling::kStride + 1] == 2 ? 2 : 1;
    }
  }

  int rows;
  int columns;
};

KernelSource source_of(const Case& c, const Pooling& pooling, int width) {
  const Patch patch(c, pooling, width);
  Prelude prelude = window_prelude(c);
  prelude.type("Element", pooling.result.dtype)
      .constant("kWidth", width)
      .constant("kRows", patch.rows)
      .constant("kColumns", patch.columns)
      .constant("kIsMax", pooling.is_max ? 1 : 0)
      .constant("kChannelsLast", pooling.is_channels_last ? 1 : 0)
      .constant("kCountsPad", c.attributes[Pooling::kCountsPad]);
  return {"gather", prelude.text(), embedded(__FILE__)};
}

GatherShape shape_of(const Case& c, const Pooling& pooling, int width) {
  const auto size = [&](Pooling::Input input, int dim) {
    return static_cast<unsigned>(c.inputs[input].sizes[dim]);
  };
  const Patch patch(c, pooling, width);
  const auto& sizes = pooling.result.sizes;
  const std::int64_t patches = sizes[0] * (sizes[1] / (pooling.is_channels_last ? width : 1)) *
                               ceil_div(sizes[2], patch.rows) * ceil_div(sizes[3], patch.columns);
  return {.patches = static_cast<unsigned>(patches),
          .channels = size(Pooling::kX, 1),
          .rows = size(Pooling::kX, 2),
          .columns = size(Pooling::kX, 3),
          .window_rows = size(Pooling::kGradient, 2),
          .window_columns = size(Pooling::kGradient, 3)};
}

class Gather final : public JitImplementation {
 public:
  Gather() : JitImplementation(__FILE__, {.name = "gather", .exact = true, .compiles = true}) {}

  bool supports(const Case& c) const override {
    const auto windows = [&](int side) {
      return ceil_div(c.attributes[Pooling::kSize + side], c.attributes[Pooling::kStride + side]);
    };
    return windows(0) * windows(1) <= kMostWindows;
  }

  std::vector<Configuration> configurations(const Case& c) const override {
    const Pooling pooling(c);
    // More channels' indices than this would crowd the registers.
    const int widest =
        pooling.is_max && pooling.is_channels_last ? std::min(pooling.widest, 4) : pooling.widest;
    std::vector<Configuration> found;
    for (int width = widest; width > 0 && width >= widest / 2; width /= 2) {
      found.push_back({{"width", width}});
    }
    return found;
  }

  Program program(const Case& c, const Configuration& configuration) const override {
    const Pooling pooling(c);
    const std::int64_t width = configuration.get("width");
    if (width < 1 || pooling.widest % width != 0) {
      return {};
    }
    const GatherShape shape = shape_of(c, pooling, width);
    const auto launch = [=](const Call& call, Memory& memory, const Kernels& kernels) -> Outputs {
      at::Tensor result = memory.output(pooling.result);
      kernels[0].launch({.grid = dim3(ceil_div(shape.patches, kThreads)), .block = dim3(kThreads)},
                        call.inputs[Pooling::kGradient]->const_data_ptr(),
                        pooling.is_max ? call.inputs[Pooling::kIndices]->const_data_ptr() : nullptr,
                        result.mutable_data_ptr(), shape);
      return {std::move(result)};
    };
    return launching({source_of(c, pooling, width)}, launch);
  }

  Features features(const Case& /*c*/, const Configuration& configuration) const override {
    return {static_cast<float>(configuration.get("width")) / 4};
  }
};

const Registered<Gather> kRegistered({"pooling"});

}  // namespace
}  // namespace simmer::kernels::pooling

#endif
