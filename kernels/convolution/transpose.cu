// Transposes a batch of dense matrices through shared memory, so that both sides are coalesced.
// Where the target is larger it is filled with zeros; where it is smaller it crops.
//
// The prelude defines Element, kTile and kThreads.

#include "kernels/convolution/matrices.cuh"
#include "kernels/cuda/ports.cuh"

// One word of padding puts the elements of a column in different banks.
using Tile = Element[kTile][kTile + 4 / sizeof(Element)];

// The packs that a thread moves between a tile and its place in a matrix.
template <int kWidth>
struct Packs {
  static constexpr int kLanes = kTile / kWidth;
  static constexpr int kCount = kTile * kLanes / kThreads;

  unsigned row(int i) const { return threadIdx.x / kLanes + i * (kThreads / kLanes); }
  unsigned column() const { return threadIdx.x % kLanes * kWidth; }
  bool exists(int i) const {
    return top + row(i) < matrices.rows && left + column() < matrices.columns;
  }
  long long element(int i) const {
    return matrix * matrices.rows * matrices.columns +
           ((top + row(i)) * matrices.columns + left + column());
  }

  Matrices matrices;
  long long matrix;
  unsigned top;
  unsigned left;
};

template <int kWidth>
void fetch(const Ports& ports, const Element* from, Packs<kWidth> packs, Tile& tile) {
  Incoming<Element, kWidth> loaded[packs.kCount] = {};
#pragma unroll
  for (int i = 0; i < packs.kCount; ++i) {
    if (packs.exists(i)) {
      loaded[i].read(ports, from, packs.element(i));
    }
  }
#pragma unroll
  for (int i = 0; i < packs.kCount; ++i) {
    const Pack<Element, kWidth> pack = !kHasOpsBefore || packs.exists(i)
                                           ? loaded[i].finish(ports, true).pack()
                                           : Pack<Element, kWidth>{};
#pragma unroll
    for (int j = 0; j < kWidth; ++j) {
      tile[packs.row(i)][packs.column() + j] = pack[j];
    }
  }
}

template <int kWidth>
void put(Element* to, const Element* bias, Packs<kWidth> packs, const Tile& tile) {
#pragma unroll
  for (int i = 0; i < packs.kCount; ++i) {
    if (!packs.exists(i)) {
      continue;
    }
    Pack<Element, kWidth> pack;
#pragma unroll
    for (int j = 0; j < kWidth; ++j) {
      pack[j] = tile[packs.column() + j][packs.row(i)];
    }
    if (bias == nullptr) {
      store(to + packs.element(i), pack);
    } else {
      const float addend = to_float(bias[packs.top + packs.row(i)]);
      write<kWidth>(to + packs.element(i), [&](int j) { return to_float(pack[j]) + addend; });
    }
  }
}

// The widths are chosen at run time, because one plan transposes tensors of several shapes.
inline void with_packs(Matrices matrices, long long matrix, unsigned top, unsigned left,
                       auto visit) {
  constexpr int kWidest = 16 / sizeof(Element);
  if (matrices.width == kWidest) {
    visit(Packs<kWidest>{matrices, matrix, top, left});
  } else if (matrices.width == kWidest / 2) {
    visit(Packs<kWidest / 2>{matrices, matrix, top, left});
  } else {
    visit(Packs<1>{matrices, matrix, top, left});
  }
}

// A block takes one tile of the target. No matrix has 2^31 elements. The bias, if there is one, has
// an addend for each row of the target.
extern "C" __global__ void __launch_bounds__(kThreads)
    transpose(const Element* __restrict__ from, const Element* __restrict__ bias,
              Element* __restrict__ to, Matrices source, Matrices target,
              const __grid_constant__ Ports ports) {
  __shared__ Tile tile;
  const unsigned across = (target.columns - 1) / kTile + 1;
  const unsigned down = (target.rows - 1) / kTile + 1;
  const unsigned left = blockIdx.x % across * kTile;
  const unsigned top = blockIdx.x / across % down * kTile;
  const long long matrix = blockIdx.x / across / down;
  with_packs(source, matrix, left, top, [&](auto packs) { fetch(ports, from, packs, tile); });
  __syncthreads();
  with_packs(target, matrix, top, left, [&](auto packs) { put(to, bias, packs, tile); });
}
