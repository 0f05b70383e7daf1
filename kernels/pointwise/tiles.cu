// A loop with inputs that are contiguous along its second dimension. A block computes kRows rows of
// kColumns results; it reads those inputs column by column, and turns them in shared memory.

#include "kernels/pointwise/operands.cuh"

constexpr int kSteps = kRows * kColumns / (kThreads * kWidth);

// A block's share of the loop, which is smaller at the edges.
struct Tile {
  explicit Tile(const Part& part) {
    const Index all_columns = part.dims[0].extent;
    const Index all_rows = part.dims[1].extent;
    const unsigned across = (all_columns + kColumns - 1) / kColumns;
    const unsigned down = (all_rows + kRows - 1) / kRows;
    const unsigned block = block_in_part();
    const Index column = Index{block % across} * kColumns;
    const Index row = Index{block / across % down} * kRows;
    origin = locate<2>(part, block / across / down).moved(part, 0, column).moved(part, 1, row);
    columns = min(all_columns - column, Index{kColumns});
    rows = min(all_rows - row, Index{kRows});
  }

  // Of this thread's pack of results in one step.
  static unsigned row(int step) { return (step * kThreads + threadIdx.x) / (kColumns / kWidth); }
  static unsigned column() { return threadIdx.x % (kColumns / kWidth) * kWidth; }
  bool holds(int step) const { return row(step) < rows && column() < columns; }

  // Beyond an edge, the nearest pack within: a branch would keep the loads apart.
  Place place(const Part& part, int step) const {
    return origin.moved(part, 0, min(column(), columns - kWidth))
        .moved(part, 1, min(row(step), rows - 1));
  }

  Place origin;
  unsigned columns;
  unsigned rows;
};

// An input's elements for one tile. They can be read after a barrier.
template <typename X, typename Access = typename X::Access>
struct Input {
  Input(const PointwiseArguments& arguments, const Tile& tile) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const Place place = tile.place(own_part(arguments), step);
      packs[step] = fetch<X, kWidth>(arguments, place, place);
    }
  }

  Pack<typename X::Type, kWidth> read(int step) const { return packs[step]; }

  Pack<typename X::Type, kWidth> packs[kSteps];
};

template <typename X>
struct Input<X, Transposed> {
  using T = typename X::Type;
  static constexpr int kLanes = kRows / kTransposedWidth;
  static constexpr int kLoads = kLanes * kColumns / kThreads;
  // One word more, so that the elements of a row fall into different banks.
  static constexpr int kPitch = kRows + (sizeof(T) < 4 ? 4 / sizeof(T) : 1);

  static T& shared(unsigned column, unsigned row) {
    __shared__ T elements[kColumns * kPitch];
    return elements[column * kPitch + row];
  }

  Input(const PointwiseArguments& arguments, const Tile& tile) {
    const Part& part = own_part(arguments);
    const unsigned row = threadIdx.x % kLanes * kTransposedWidth;
    const auto column = [](int step) { return (step * kThreads + threadIdx.x) / kLanes; };
    const Index top = tile.origin.offsets[X::kIndex] + min(row, tile.rows - kTransposedWidth);
    Pack<T, kTransposedWidth> packs[kLoads];
#pragma unroll
    for (int step = 0; step < kLoads; ++step) {
      const Index offset = top + min(column(step), tile.columns - 1) * X::stride(part, 0);
      packs[step] = load<kTransposedWidth>(X::data(part) + offset);
    }
#pragma unroll
    for (int step = 0; step < kLoads; ++step) {
#pragma unroll
      for (int i = 0; i < kTransposedWidth; ++i) {
        shared(column(step), row + i) = packs[step][i];
      }
    }
  }

  Pack<T, kWidth> read(int step) const {
    Pack<T, kWidth> pack;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      pack[i] = shared(Tile::column() + i, Tile::row(step));
    }
    return pack;
  }
};

extern "C" __global__ void __launch_bounds__(kThreads)
    tiles(const __grid_constant__ PointwiseArguments arguments) {
  static_assert(kThreads % kColumns == 0 && kThreads % kRows == 0 && kSteps > 0);
  const Part& part = own_part(arguments);
  const Tile tile(part);
  const Input<A> a(arguments, tile);
  const Input<B> b(arguments, tile);
  const Input<C> c(arguments, tile);
  __syncthreads();
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    if (tile.holds(step)) {
      store(Out::data(part) + tile.place(part, step).offsets[Out::kIndex],
            compute(a.read(step), b.read(step), c.read(step)));
    }
  }
}
