// Transposes a batch of dense matrices through shared memory, so that both sides are coalesced.
// Where the target is larger it is filled with zeros; where it is smaller it crops.
//
// The prelude defines Element, kTile and kThreads.

#include "kernels/cuda/ports.cuh"

constexpr int kLinesAtOnce = kThreads / kTile;
constexpr int kSteps = kTile / kLinesAtOnce;

// A block takes one tile of the target. No matrix has 2^31 elements.
extern "C" __global__ void __launch_bounds__(kThreads)
    transpose(const Element* __restrict__ from, Element* __restrict__ to, int from_rows,
              int from_columns, int to_rows, int to_columns, const __grid_constant__ Ports ports) {
  // One word of padding puts the elements of a column in different banks.
  __shared__ Element tile[kTile][kTile + 4 / sizeof(Element)];
  const unsigned across = (to_columns - 1) / kTile + 1;
  const unsigned down = (to_rows - 1) / kTile + 1;
  const unsigned first_column = blockIdx.x % across * kTile;
  const unsigned first_row = blockIdx.x / across % down * kTile;
  const long long matrix = blockIdx.x / across / down;
  const long long first = matrix * from_rows * from_columns;
  to += matrix * to_rows * to_columns;
  const unsigned lane = threadIdx.x % kTile;
  const unsigned line = threadIdx.x / kTile;

  const auto exists = [&](int i) {
    return first_column + line + i * kLinesAtOnce < from_rows && first_row + lane < from_columns;
  };
  Incoming<Element, 1> loaded[kSteps] = {};
#pragma unroll
  for (int i = 0; i < kSteps; ++i) {
    if (exists(i)) {
      const unsigned row = first_column + line + i * kLinesAtOnce;
      loaded[i].read(ports, from, first + (row * from_columns + first_row + lane));
    }
  }
#pragma unroll
  for (int i = 0; i < kSteps; ++i) {
    tile[line + i * kLinesAtOnce][lane] =
        !kHasOpsBefore || exists(i) ? loaded[i].finish(ports, true).pack()[0] : Element{};
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kSteps; ++i) {
    const unsigned row = first_row + line + i * kLinesAtOnce;
    const unsigned column = first_column + lane;
    if (row < to_rows && column < to_columns) {
      to[row * to_columns + column] = tile[lane][line + i * kLinesAtOnce];
    }
  }
}
