// Nearest and bilinear resizing, and their gradients. A thread computes kChannels channels of
// kColumns neighbouring pixels, so it finds each position once for all those channels. A gradient
// is gathered from the pixels that read the original one, so it needs no atomics and no clearing.
//
// Variants: Element, kThreads, kChannels, kColumns, kChannelsLast, kIsBilinear, kIsBackward and
// kAlignsCorners.

struct ResampledSide {
  int from;  // the extent of the kernel's input
  int to;
  unsigned stride;  // in the input
  float scale;
};

struct ResampleShape {
  unsigned threads;
  unsigned channels;
  unsigned image_stride;  // of the input
  unsigned channel_stride;
  ResampledSide down;
  ResampledSide across;
};

#ifdef __CUDACC_RTC__

#include "kernels/cuda/words.cuh"

using Values = Pack<float, kChannels>;

// Where a resized pixel lies among the original ones, rounded as stock rounds it.
struct Position {
  Position(int resized, float scale, int originals) {
    const float exact = !kIsBilinear || kAlignsCorners
                            ? __fmul_rn(scale, resized)
                            : fmaxf(fmaf(scale, resized + 0.5f, -0.5f), 0);
    low = min(static_cast<int>(exact), originals - 1);
    high = min(low + 1, originals - 1);
    of_high = exact - low;
    of_low = 1 - of_high;
  }

  float weight_of(int original) const {
    return (low == original ? of_low : 0) + (high == original ? of_high : 0);
  }

  int low;
  int high;
  float of_low;
  float of_high;
};

// The resized pixels whose gradients go to an original one.
struct Readers {
  Readers(const ResampledSide& side, int original)
      : begin(first(side, kIsBilinear ? original - 1 : original)), end(first(side, original + 1)) {}

  // The first whose `low` is not below `original`.
  static int first(const ResampledSide& side, int original) {
    if constexpr (!kIsBilinear) {
      return min(static_cast<int>(ceilf(__fmul_rn(original, side.scale))), side.from);
    }
    if (original <= 0 || original >= side.to) {
      return original <= 0 ? 0 : side.from;
    }
    constexpr float kHalf = kAlignsCorners ? 0 : 0.5f;
    int found = fminf(ceilf(__fdividef(original + kHalf, side.scale) - kHalf), side.from);
    const auto reaches = [&](int i) { return Position(i, side.scale, side.to).low >= original; };
    while (found > 0 && reaches(found - 1)) {
      --found;
    }
    while (found < side.from && !reaches(found)) {
      ++found;
    }
    return found;
  }

  int begin;
  int end;
};

// A thread's channels of one image of the input.
struct Source {
  Values at(int row, int column) const {
    const unsigned pixel = first + row * shape.down.stride + column * shape.across.stride;
    if constexpr (kChannelsLast) {
      return to_float(load<kChannels>(data + pixel));
    }
    Values values;
#pragma unroll
    for (int i = 0; i < kChannels; ++i) {
      values[i] = to_float(data[pixel + min(i, channels - 1) * shape.channel_stride]);
    }
    return values;
  }

  Values interpolated(int row, int column) const {
    const Position y(row, shape.down.scale, shape.down.from);
    const Position x(column, shape.across.scale, shape.across.from);
    Values values = at(y.low, x.low);
    if constexpr (kIsBilinear) {
      const Values right = at(y.low, x.high);
      const Values below = at(y.high, x.low);
      const Values opposite = at(y.high, x.high);
#pragma unroll
      for (int i = 0; i < kChannels; ++i) {
        values[i] = y.of_low * (x.of_low * values[i] + x.of_high * right[i]) +
                    y.of_high * (x.of_low * below[i] + x.of_high * opposite[i]);
      }
    }
    return values;
  }

  // Nearest's is one sum in stock's order.
  Values gathered(int row, int column) const {
    const Readers rows(shape.down, row);
    const Readers columns(shape.across, column);
    Values total{};
    for (int y = rows.begin; y < rows.end; ++y) {
      Values line = kIsBilinear ? Values{} : total;
      constexpr int kBatch = kIsBilinear ? 4 : 2;  // all of a row, where the size is doubled
      for (int left = columns.begin; left < columns.end; left += kBatch) {
        Values batch[kBatch];
#pragma unroll
        for (int k = 0; k < kBatch; ++k) {
          batch[k] = at(y, min(left + k, columns.end - 1));
        }
#pragma unroll
        for (int k = 0; k < kBatch; ++k) {
          if (left + k < columns.end) {
            add(line, batch[k], weight(shape.across, left + k, column));
          }
        }
      }
      if constexpr (kIsBilinear) {
        add(total, line, weight(shape.down, y, row));
      } else {
        total = line;
      }
    }
    return total;
  }

  static float weight(const ResampledSide& side, int resized, int original) {
    return kIsBilinear ? Position(resized, side.scale, side.to).weight_of(original) : 1;
  }

  static void add(Values& sums, const Values& terms, float weight) {
#pragma unroll
    for (int i = 0; i < kChannels; ++i) {
      sums[i] += weight * terms[i];
    }
  }

  const Element* data;
  const ResampleShape& shape;
  unsigned first;
  int channels;  // from the thread's first to the image's last
};

extern "C" __global__ void __launch_bounds__(kThreads)
    resample(const Element* __restrict__ input, Element* __restrict__ result,
             const __grid_constant__ ResampleShape shape) {
  unsigned rest = blockIdx.x * kThreads + threadIdx.x;
  if (rest >= shape.threads) {
    return;
  }
  const auto next_position = [&](unsigned extent, unsigned step) {
    const unsigned steps = (extent + step - 1) / step;
    const unsigned position = rest % steps * step;
    rest /= steps;
    return position;
  };
  unsigned channel = kChannelsLast ? next_position(shape.channels, kChannels) : 0;
  const unsigned column = next_position(shape.across.to, kColumns);
  const unsigned row = next_position(shape.down.to, 1);
  channel = kChannelsLast ? channel : next_position(shape.channels, kChannels);
  const unsigned image = rest;
  const Source source{input, shape, image * shape.image_stride + channel * shape.channel_stride,
                      static_cast<int>(shape.channels - channel)};

  Values values[kColumns];
#pragma unroll
  for (int k = 0; k < kColumns; ++k) {
    values[k] =
        kIsBackward ? source.gathered(row, column + k) : source.interpolated(row, column + k);
  }

  const unsigned pixels = 1U * shape.down.to * shape.across.to;
  const unsigned pixel = row * shape.across.to + column;
  if constexpr (kChannelsLast) {
    write<kChannels>(result + ((image * pixels + pixel) * shape.channels + channel),
                     [&](int i) { return values[0][i]; });
  } else {
#pragma unroll
    for (int i = 0; i < kChannels; ++i) {
      if (i < source.channels) {
        write<kColumns>(result + ((image * shape.channels + channel + i) * pixels + pixel),
                        [&](int k) { return values[k][i]; });
      }
    }
  }
}

#else

#include <algorithm>

#include "kernels/common/integer_math.h"
#include "kernels/cuda/jit.h"
#include "references/ops/upsampling.h"

namespace simmer::kernels::upsampling {
namespace {

constexpr int kThreads = 256;

/// `channels` and `columns`: the results of one thread.
template <bool kIsBilinear>
class Resample final : public JitImplementation {
 public:
  Resample()
      : JitImplementation(__FILE__, {.name = kIsBilinear ? "bilinear" : "nearest",
                                     .exact = !kIsBilinear,
                                     .compiles = true}) {}

  bool supports(const Case& /*c*/) const override { return true; }

  std::vector<Configuration> configurations(const Case& c) const override {
    const Upsampling resize(c);
    const auto tile = [](int channels, int columns) {
      return Configuration{{"channels", channels}, {"columns", columns}};
    };
    if (resize.is_channels_last) {
      return {tile(resize.widest, 1)};
    }
    if (resize.is_backward) {
      return {tile(kIsBilinear ? 8 : 4, 1), tile(kIsBilinear ? 4 : 8, 1)};
    }
    const int columns = std::min(resize.widest, 4);
    return {tile(4, columns), tile(8, std::min(columns, 2)), tile(2, resize.widest)};
  }

  Program program(const Case& c, const Configuration& configuration) const override {
    if (std::ranges::count(configurations(c), configuration) == 0) {
      return {};
    }
    const Upsampling resize(c);
    const std::int64_t channels = configuration.get("channels");
    const std::int64_t columns = configuration.get("columns");
    Prelude prelude;
    prelude.type("Element", resize.result.dtype)
        .constant("kThreads", kThreads)
        .constant("kChannels", channels)
        .constant("kColumns", columns)
        .constant("kChannelsLast", resize.is_channels_last)
        .constant("kIsBilinear", kIsBilinear)
        .constant("kIsBackward", resize.is_backward)
        .constant("kAlignsCorners", c.attributes[Upsampling::kAlignsCorners] != 0);

    const TensorSpec& input = c.inputs[0];
    const auto& sizes = resize.result.sizes;
    const auto narrow = [](std::int64_t value) { return static_cast<unsigned>(value); };
    const auto side = [&](int i) {
      return ResampledSide{static_cast<int>(input.sizes[2 + i]), static_cast<int>(sizes[2 + i]),
                           narrow(input.strides[2 + i]), resize.scales[i]};
    };
    const ResampleShape shape{
        .threads = narrow(sizes[0] * ceil_div(sizes[1], channels) * sizes[2] * sizes[3] / columns),
        .channels = narrow(sizes[1]),
        .image_stride = narrow(input.strides[0]),
        .channel_stride = narrow(input.strides[1]),
        .down = side(0),
        .across = side(1)};
    const auto launch = [=](const Call& call, Memory& memory, const Kernels& kernels) {
      Outputs results{memory.output(resize.result)};
      kernels[0].launch({.grid = dim3(ceil_div(shape.threads, kThreads)), .block = dim3(kThreads)},
                        call.inputs[0]->const_data_ptr(), results[0].mutable_data_ptr(), shape);
      return results;
    };
    return launching({{"resample", prelude.text(), embedded(__FILE__)}}, launch);
  }

  Features features(const Case& /*c*/, const Configuration& configuration) const override {
    return {log2_parameter(configuration, "channels") - 2,
            log2_parameter(configuration, "columns")};
  }
};

const Registered<Resample<false> > kNearest({"upsample_nearest2d", "upsample_nearest2d_backward"});
const Registered<Resample<true> > kBilinear({"upsample_bilinear2d",
                                             "upsample_bilinear2d_backward"});

}  // namespace
}  // namespace simmer::kernels::upsampling

#endif
