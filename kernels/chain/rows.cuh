// The tile of a chain that adds up rows. A block takes kRows whole rows of kColumns.
// Variant: those, and kWidth, kUnroll, kThreads.

#pragma once

#include "kernels/chain/slots.cuh"

namespace chain {

struct Tile {
  static constexpr int kPacks = kUnroll;
  static constexpr int kSize = kWidth;
  static constexpr bool is_whole = true;

  explicit Tile(const Arguments& arguments)
      : arguments(arguments),
        lane(arguments.lanes_[0]),
        begin(blockIdx.x * (kRows * kColumns)),
        length(min(unsigned{kRows * kColumns}, unsigned(lane.elements) - begin)) {}

  static unsigned own_place(int pack) { return (pack * kThreads + threadIdx.x) * kWidth; }
  bool owns(int pack) const { return own_place(pack) < length; }
  // Packs past the end repeat the last.
  unsigned place(int pack) const { return min(own_place(pack), length - kWidth); }
  Index element(int pack) const { return begin + place(pack); }
  bool begins_row(int pack) const { return owns(pack) && own_place(pack) % kColumns == 0; }

  const Arguments& arguments;
  const Lane& lane;
  unsigned begin;
  unsigned length;
};

// For each of a tile's packs, the sum of its row.
struct RowSums {
  Number operator[](int i) const { return {of_pack[i / kWidth]}; }

  float of_pack[kUnroll];
};

__shared__ Pack<float, kWidth> terms[kRows * kColumns / kWidth];
__shared__ float of_row[kRows];

// In the order of stock's Reduce.cuh: a row has up to a warp, each of whose threads keeps several
// running sums. It takes the elements of a long row in vectors, and those of a short row singly.
template <typename T>
float add_as_stock(const float* row) {
  constexpr bool kIsLong = kColumns >= 128;
  constexpr int kSums = kIsLong ? 16 / sizeof(T) : 4;
  constexpr int kRowThreads = kIsLong && kColumns / kSums < kWarp ? kWarp / 2 : kWarp;
  const int thread = threadIdx.x % kRowThreads;
  Pack<float, kSums> sums{};
  if constexpr (kIsLong) {
#pragma unroll 4
    for (int column = thread * kSums; column < kColumns; column += kRowThreads * kSums) {
      const Pack<float, kSums> vector = load<kSums>(row + column);
#pragma unroll
      for (int i = 0; i < kSums; ++i) {
        sums[i] += vector[i];
      }
    }
  } else {
#pragma unroll
    for (int i = 0; i < kSums; ++i) {
      if (thread + i * kWarp < kColumns) {
        sums[i] += row[thread + i * kWarp];
      }
    }
  }
  float sum = sums[0];
#pragma unroll
  for (int i = 1; i < kSums; ++i) {
    sum += sums[i];
  }
  return reduce<kRowThreads>(sum, Add());
}

template <bool kAverages, typename Operand>
RowSums add_rows(const Tile& tile, const Operand& operand) {
#pragma unroll
  for (int pack = 0; pack < kUnroll; ++pack) {
    if (tile.owns(pack)) {
      terms[tile.place(pack) / kWidth] = to_float(operand.packs[pack]);
    }
  }
  __syncthreads();
  const unsigned elements = tile.lane.elements;
  const float factor = kAverages ? float(elements / kColumns) / float(elements) : 1;
  for (unsigned row = threadIdx.x / kWarp; row * kColumns < tile.length; row += kThreads / kWarp) {
    const float sum = add_as_stock<typename Operand::Type>(&terms[row * kColumns / kWidth][0]);
    if (threadIdx.x % kWarp == 0) {
      of_row[row] = kAverages ? sum * factor : sum;
    }
  }
  __syncthreads();
  RowSums sums;
#pragma unroll
  for (int pack = 0; pack < kUnroll; ++pack) {
    sums.of_pack[pack] = of_row[tile.place(pack) / kColumns];
  }
  return sums;
}

}  // namespace chain
