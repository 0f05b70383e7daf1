// How the depthwise kernels divide their work and reach their tensors.
// Variant: Element, kThreads, kChannelsLast; the window's kSize, kStride and kPad, each Down and
// Across; a tile's kRows, kColumns and kChannels; and the columns that one access moves in NCHW,
// kInputPack and kOutputPack. kPixelStep is the distance between columns: as a constant it becomes
// part of each load, where otherwise it costs four instructions and often a register.

#pragma once

#include "kernels/convolution/stencil/shape.cuh"
#include "kernels/cuda/words.cuh"

constexpr int kTaps = kSizeDown * kSizeAcross;

constexpr int floor_div(int value, int divisor) {
  return value >= 0 ? value / divisor : -((divisor - 1 - value) / divisor);
}

// A thread keeps its kChannels channels, and with them its weights, for all its tiles. Neighbouring
// threads take what is next in memory: the next channels, or in NCHW the next tile.
struct Worker {
  explicit Worker(const StencilShape& shape) {
    const unsigned thread = blockIdx.x * kThreads + threadIdx.x;
    const unsigned teams = kPixelStep / kChannels;
    channel = (kChannelsLast ? thread % teams : thread / shape.workers) * kChannels;
    index = kChannelsLast ? thread / teams : thread % shape.workers;
    is_needed = channel < shape.channels && index < shape.workers;
  }

  unsigned channel;
  unsigned index;
  bool is_needed;
};

struct Tile {
  Tile(unsigned index, const StencilShape& shape) {
    const unsigned band = index / shape.tiles_across;
    left = (index - band * shape.tiles_across) * kColumns;
    image = band / shape.tiles_down;
    top = (band - image * shape.tiles_down) * kRows;
  }

  unsigned image;
  unsigned top;  // in outputs
  unsigned left;
};

struct Weights {
  Weights(const Element* weight, unsigned channel) {
#pragma unroll
    for (int i = 0; i < kChannels * kTaps; ++i) {
      values[i / kTaps][i % kTaps] = to_float(weight[channel * kTaps + i]);
    }
  }

  float values[kChannels][kTaps];
};

// A tensor as seen from a tile's corner. Beyond its edges it reads as zeros, and ignores writes.
template <typename T, int kPack>
class View {
 public:
  // Columns kFirst to kLast of one row, in registers.
  template <int kFirst, int kLast>
  class Line {
   public:
    float at(int column, int channel) const {
      const int place = column - kFirstPack * kPack;
      return packs_[place / kPack][place % kPack + channel];
    }

   private:
    friend View;
    static constexpr int kFirstPack = floor_div(kFirst, kPack);
    static constexpr int kPacks = floor_div(kLast, kPack) - kFirstPack + 1;

    Words<Element, kPack * kChannels> packs_[kPacks];
  };

  View(T* data, unsigned channels, unsigned rows, unsigned columns, unsigned image,
       unsigned channel, unsigned top, unsigned left)
      : rows_(rows), columns_(columns), top_(top), left_(left) {
    const unsigned plane = kChannelsLast ? image : image * channels + channel;
    corner_ = data + ((1LL * plane * rows + top) * columns + left) * kPixelStep +
              (kChannelsLast ? channel : 0);
  }

  template <int kFirst, int kLast>
  Line<kFirst, kLast> read(int row) const {
    Line<kFirst, kLast> line;
#pragma unroll
    for (int i = 0; i < line.kPacks; ++i) {
      const int column = (line.kFirstPack + i) * kPack;
      line.packs_[i].read_or_zeros(address(row, column), holds(row, column));
    }
    return line;
  }

  template <int kCount>
  void write(int row, const float (&values)[kCount][kChannels]) const {
#pragma unroll
    for (int column = 0; column < kCount; column += kPack) {
      if (holds(row, column)) {
        ::write<kPack * kChannels>(address(row, column),
                                   [&](int i) { return values[column + i % kPack][i / kPack]; });
      }
    }
  }

 private:
  static_assert(kPack == 1 || kChannels == 1);

  bool holds(int row, int column) const { return top_ + row < rows_ && left_ + column < columns_; }
  T* address(int row, int column) const {
    return corner_ + row * static_cast<int>(columns_ * kPixelStep) + column * kPixelStep;
  }

  unsigned rows_;
  unsigned columns_;
  unsigned top_;
  unsigned left_;
  T* corner_;
};

template <typename T>
View<T, kInputPack> input_view(T* data, const StencilShape& shape, const Tile& tile,
                               unsigned channel) {
  return {data,       shape.channels, shape.input_rows,       shape.input_columns,
          tile.image, channel,        tile.top * kStrideDown, tile.left * kStrideAcross};
}

template <typename T>
View<T, kOutputPack> output_view(T* data, const StencilShape& shape, const Tile& tile,
                                 unsigned channel) {
  return {data,       shape.channels, shape.output_rows, shape.output_columns,
          tile.image, channel,        tile.top,          tile.left};
}
