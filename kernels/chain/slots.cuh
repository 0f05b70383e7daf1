// What a chain's generated kernel is made of. A block takes one tile of one lane, and each of its
// threads kUnroll packs of kWidth elements.
// Variant: kSlots, kShapes, kNumbers, kLanes, kWidth, kUnroll, kThreads.

#pragma once

#include "kernels/chain/arguments.cuh"
#include "kernels/pointwise/formulas.cuh"

using Index = unsigned long long;

struct Lane : LaneHeader {
  Index addresses[kSlots];
  float numbers[kNumbers];
};

struct Arguments : ChainHeader {
  ChainShape shapes[kShapes];
  Lane lanes_[kLanes];
};

// This thread's share of the loop.
struct Tile {
  static constexpr unsigned kElements = kThreads * kUnroll * kWidth;

  explicit Tile(const Arguments& arguments) : arguments(arguments), lane(lane_of(arguments)) {
    const Index begin = Index{blockIdx.x - lane.first_block} * kElements;
    first = begin + threadIdx.x * kWidth;
    is_whole = begin + kElements <= lane.elements;
  }

  static const Lane& lane_of(const Arguments& arguments) {
    int found = 0;
#pragma unroll
    for (int step = 64; step > 0; step /= 2) {
      if (step < kLanes && found + step < arguments.lanes &&
          arguments.lanes_[found + step].first_block <= blockIdx.x) {
        found += step;
      }
    }
    return arguments.lanes_[found];
  }

  Index element(int pack) const { return first + pack * (kThreads * kWidth); }
  Number number(int index) const { return {lane.numbers[index]}; }

  const Arguments& arguments;
  const Lane& lane;
  Index first;
  bool is_whole;
};

// One operand's elements in this thread. kShape is the index of its shape if kRank is above 1.
template <int kSlot, typename T, int kRank, bool kRepeats, int kShape>
struct Slot {
  using Type = T;

  // Only a lane of a list can be misaligned.
  static bool is_aligned(const Tile& tile) {
    return kLanes == 1 || kRepeats || tile.lane.addresses[kSlot] % sizeof(Pack<T, kWidth>) == 0;
  }

  static T* locate(const Tile& tile, Index element) {
    T* const data = reinterpret_cast<T*>(tile.lane.addresses[kSlot]);
    if constexpr (kRank == 1) {
      // An absent slot has some other's address. A branch around its load would keep the loads
      // apart.
      const bool is_present = (tile.arguments.present >> kSlot & 1) != 0;
      return data + (!kRepeats && is_present ? element : 0);
    } else {
      unsigned index = element;
      unsigned offset = 0;
#pragma unroll
      for (int dim = 0; dim < kRank; ++dim) {
        const auto& [size, stride, magic, shift] = tile.arguments.shapes[kShape].dims[dim];
        const unsigned outer = dim == kRank - 1 ? 0 : (index + __umulhi(index, magic)) >> shift;
        offset += (index - outer * size) * stride;
        index = outer;
      }
      return data + offset;
    }
  }

  void read_whole(const Tile& tile) {
#pragma unroll
    for (int pack = 0; pack < kUnroll; ++pack) {
      const T* const address = locate(tile, tile.element(pack));
      if constexpr (kRepeats) {
        const T value = *address;
#pragma unroll
        for (T& element : packs[pack].elements) {
          element = value;
        }
      } else {
        packs[pack] = load<kWidth>(address);
      }
    }
  }

  // Past the end, it reads the last element again.
  void read_each(const Tile& tile) {
#pragma unroll
    for (int i = 0; i < kUnroll * kWidth; ++i) {
      packs[i / kWidth][i % kWidth] =
          *locate(tile, min(tile.element(i / kWidth) + i % kWidth, tile.lane.elements - 1));
    }
  }

  void write(const Tile& tile, int node) const {
    if ((tile.lane.stores >> node & 1) == 0) {
      return;
    }
#pragma unroll
    for (int pack = 0; pack < kUnroll; ++pack) {
      T* const address = locate(tile, tile.element(pack));
      if (tile.is_whole) {
        store(address, packs[pack]);
      } else {
#pragma unroll
        for (int i = 0; i < kWidth; ++i) {
          if (tile.element(pack) + i < tile.lane.elements) {
            address[i] = packs[pack][i];
          }
        }
      }
    }
  }

  T operator[](int i) const { return packs[i / kWidth][i % kWidth]; }

  Pack<T, kWidth> packs[kUnroll];
};

inline Number element_of(Number number, int) { return number; }

auto element_of(const auto& slot, int i) { return slot[i]; }

// Stock rounds each op's result. In fp32 nothing else would keep the compiler from contracting one
// op's product with the next one's sum.
template <typename T>
T rounded_off(T value, const Tile& tile) {
  if constexpr (kIsSame<T, float>) {
    return __int_as_float(__float_as_int(value) ^ tile.arguments.zero);
  } else {
    return value;
  }
}

template <typename Node>
void compute(const Tile& tile, auto& result, const auto&... operands) {
#pragma unroll
  for (int i = 0; i < kUnroll * kWidth; ++i) {
    result.packs[i / kWidth][i % kWidth] =
        rounded_off(Node::apply(element_of(operands, i)...), tile);
  }
}
