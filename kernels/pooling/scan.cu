// Max pooling. Each thread scans the windows of kWidth results, which run along the channels or, in
// NCHW, along a row. It loads packs of kReadWidth elements.
//
// As in stock, the first of equal elements wins, and the last NaN.

// Tensors are [images, rows, columns, channels]; in NCHW each channel counts as an image.
struct ScanShape {
  unsigned packs;
  unsigned channels;
  unsigned rows;
  unsigned columns;
  unsigned window_rows;
  unsigned window_columns;
};

#ifdef __CUDACC_RTC__

#include "kernels/cuda/words.cuh"

// A *line* is what a thread's windows cover of one row, in whole packs.
constexpr int kWindows = kChannelsLast ? 1 : kWidth;
constexpr int kPackColumns = kChannelsLast ? 1 : kReadWidth;
constexpr int kLead = (kPadAcross + kPackColumns - 1) / kPackColumns * kPackColumns;
constexpr int kLinePacks =
    (kLead - kPadAcross + (kWindows - 1) * kStrideAcross + kSizeAcross - 1) / kPackColumns + 1;

extern "C" __global__ void __launch_bounds__(kThreads)
    max_pool(const Element* __restrict__ x, Element* __restrict__ values,
             long long* __restrict__ indices, ScanShape shape) {
  const unsigned pack = blockIdx.x * kThreads + threadIdx.x;
  if (pack >= shape.packs) {
    return;
  }
  const unsigned channels = kChannelsLast ? shape.channels : 1;
  const unsigned channel = pack * kWidth % channels;
  const unsigned window = pack * kWidth / channels;
  const unsigned line = window / shape.window_columns;
  const unsigned image = line / shape.window_rows;
  const int top = line % shape.window_rows * kStrideDown - kPadDown;
  const int left = window % shape.window_columns * kStrideAcross - kLead;
  const auto first_column = [](int i) { return kLead - kPadAcross + i % kWindows * kStrideAcross; };

  float best[kWidth];
  int winners[kWidth];
#pragma unroll
  for (int i = 0; i < kWidth; ++i) {
    best[i] = -infinity();
    // Stock's answer for a window of nothing but -∞ differs between the layouts.
    winners[i] = kChannelsLast ? 0 : max(top, 0) * shape.columns + max(left + first_column(i), 0);
  }

  constexpr int kUnrolledRows = kSizeDown * kLinePacks <= 16 ? kSizeDown : 1;
#pragma unroll kUnrolledRows
  for (int y = 0; y < kSizeDown; ++y) {
    const unsigned row = top + y;
    Words<Element, kReadWidth> packs[kLinePacks];
    bool exists[kLinePacks];
#pragma unroll
    for (int k = 0; k < kLinePacks; ++k) {
      const unsigned column = left + k * kPackColumns;
      const unsigned pixel = (image * shape.rows + row) * shape.columns + column;
      exists[k] = row < shape.rows && column < shape.columns;
      packs[k].read_or_zeros(x + (pixel * channels + channel), exists[k]);
    }
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
#pragma unroll
      for (int column = first_column(i); column < first_column(i) + kSizeAcross; ++column) {
        const int k = column / kPackColumns;
        const float value = packs[k][kChannelsLast ? i : column % kPackColumns];
        if (exists[k] && (value > best[i] || value != value)) {
          best[i] = value;
          winners[i] = row * shape.columns + left + column;
        }
      }
    }
  }

  Pack<long long, kWidth> wide;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) {
    wide[i] = winners[i];
  }
  store(indices + pack * kWidth, wide);
  write<kWidth>(values + pack * kWidth, [&](int i) { return best[i]; });
}

#else

#include <algorithm>
#include <numeric>

#include "kernels/common/integer_math.h"
#include "kernels/cuda/jit.h"
#include "kernels/pooling/window.h"

namespace simmer::kernels::pooling {
namespace {

/// `width`: the results that a thread writes.
class Scan final : public JitImplementation {
 public:
  Scan() : JitImplementation(__FILE__, {.name = "scan", .exact = true, .compiles = true}) {}

  bool supports(const Case& /*c*/) const override { return true; }

  std::vector<Configuration> configurations(const Case& c) const override {
    const int widest = MaxPooling(c).widest;
    std::vector<Configuration> found{{{"width", std::min(widest, 4)}}};
    for (const int width : {2, 8}) {
      if (widest >= std::max(width, 4)) {
        found.push_back({{"width", width}});
      }
    }
    return found;
  }

  Program program(const Case& c, const Configuration& configuration) const override {
    const MaxPooling pooling(c);
    const std::int64_t width = configuration.get("width");
    if (width < 1 || pooling.widest % width != 0) {
      return {};
    }
    const std::int64_t step = c.attributes[Pooling::kStride + 1] * width;
    Prelude prelude = window_prelude(c);
    prelude.type("Element", pooling.values.dtype)
        .constant("kWidth", width)
        .constant("kReadWidth",
                  pooling.is_channels_last ? width : std::gcd(step, pooling.widest_read))
        .constant("kChannelsLast", pooling.is_channels_last ? 1 : 0);
    const auto narrow = [](std::int64_t value) { return static_cast<unsigned>(value); };
    const auto& sizes = c.inputs[0].sizes;
    const ScanShape shape{.packs = narrow(pooling.values.numel() / width),
                          .channels = narrow(sizes[1]),
                          .rows = narrow(sizes[2]),
                          .columns = narrow(sizes[3]),
                          .window_rows = narrow(pooling.values.sizes[2]),
                          .window_columns = narrow(pooling.values.sizes[3])};
    const auto launch = [=](const Call& call, Memory& memory, const Kernels& kernels) {
      Outputs results{memory.output(pooling.values), memory.output(pooling.indices)};
      kernels[0].launch({.grid = dim3(ceil_div(shape.packs, kThreads)), .block = dim3(kThreads)},
                        call.inputs[0]->const_data_ptr(), results[0].mutable_data_ptr(),
                        results[1].mutable_data_ptr(), shape);
      return results;
    };
    return launching({{"max_pool", prelude.text(), embedded(__FILE__)}}, launch);
  }

  Features features(const Case& /*c*/, const Configuration& configuration) const override {
    return {log2_parameter(configuration, "width") - 2};
  }
};

const Registered<Scan> kScan({"max_pool2d"});

}  // namespace
}  // namespace simmer::kernels::pooling

#endif
