// What a chain's generated code is made of. A *tile* is the part of the loop that a thread has:
// kPacks packs of kSize elements. Variant: kSlots, kShapes, kNumbers, kLanes.

#pragma once

#include "kernels/chain/arguments.cuh"
#include "kernels/cuda/words.cuh"
#include "kernels/pointwise/formulas.cuh"

namespace chain {

using Index = unsigned long long;

struct Lane : LaneHeader {
  Index addresses[kSlots];
  float numbers[kNumbers];
};

struct Arguments : ChainHeader {
  ChainShape shapes[kShapes];
  Lane lanes_[kLanes];
};

// One operand's elements in a tile. kShape is the index of its shape if kRank is above 1.
template <typename Tile, int kSlot, typename T, int kRank, bool kRepeats, int kShape,
          bool kIsWindow>
struct Slot {
  using Type = T;
  static constexpr int kPacks = Tile::kPacks;
  static constexpr int kSize = Tile::kSize;

  // Only a lane of a list can be misaligned.
  static bool is_aligned(const Tile& tile) {
    return kLanes == 1 || kRepeats || tile.lane.addresses[kSlot] % sizeof(Pack<T, kSize>) == 0;
  }

  // Null outside a window.
  static T* locate(const Tile& tile, Index element) {
    T* const data = reinterpret_cast<T*>(tile.lane.addresses[kSlot]);
    if constexpr (kRank == 1) {
      // An absent slot has some other's address. A branch around its load would keep the loads
      // apart.
      const bool is_present = (tile.arguments.present >> kSlot & 1) != 0;
      return data + (!kRepeats && is_present ? element : 0);
    } else {
      const ChainShape& shape = tile.arguments.shapes[kShape];
      unsigned index = element;
      unsigned offset = 0;
      bool exists = true;
#pragma unroll
      for (int dim = 0; dim < kRank; ++dim) {
        const auto& [size, stride, magic, shift] = shape.dims[dim];
        const unsigned outer = dim == kRank - 1 ? 0 : (index + __umulhi(index, magic)) >> shift;
        unsigned inner = index - outer * size;
        if (kIsWindow && dim == 0) {
          inner -= shape.begin;
          exists = inner < shape.end - shape.begin;
        }
        offset += inner * stride;
        index = outer;
      }
      return exists ? data + offset : nullptr;
    }
  }

  static void prefetch(const Tile& tile) {
    if constexpr (!kRepeats && !kIsWindow) {
      asm volatile("prefetch.global.L2 [%0];" ::"l"(locate(tile, tile.element(0))));
    }
  }

  void read_whole(const Tile& tile) {
#pragma unroll
    for (int pack = 0; pack < kPacks; ++pack) {
      const T* const address = locate(tile, tile.element(pack));
      if constexpr (kRepeats) {
        const T value = *address;
#pragma unroll
        for (T& element : packs[pack].elements) {
          element = value;
        }
      } else if constexpr (kIsWindow) {
        Words<T, kSize> words;
        words.read_or_zeros(address, address != nullptr);
        packs[pack] = words.pack();
      } else {
        packs[pack] = load<kSize>(address);
      }
    }
  }

  // Past the end, it reads the last element again.
  void read_each(const Tile& tile) {
#pragma unroll
    for (int i = 0; i < kPacks * kSize; ++i) {
      const T* const address =
          locate(tile, min(tile.element(i / kSize) + i % kSize, tile.lane.elements - 1));
      packs[i / kSize][i % kSize] = !kIsWindow || address != nullptr ? *address : T{};
    }
  }

  void write(const Tile& tile, int bit) const {
    if ((tile.lane.stores >> bit & 1) == 0) {
      return;
    }
#pragma unroll
    for (int pack = 0; pack < kPacks; ++pack) {
      T* const address = locate(tile, tile.element(pack));
      if constexpr (kRepeats) {
        if (tile.begins_row(pack)) {
          *address = packs[pack][0];
        }
      } else if (tile.is_whole) {
        if (tile.owns(pack)) {
          store(address, packs[pack]);
        }
      } else {
#pragma unroll
        for (int i = 0; i < kSize; ++i) {
          if (tile.element(pack) + i < tile.lane.elements) {
            address[i] = packs[pack][i];
          }
        }
      }
    }
  }

  T operator[](int i) const { return packs[i / kSize][i % kSize]; }

  Pack<T, kSize> packs[kPacks];
};

inline Number element_of(Number number, int) { return number; }

auto element_of(const auto& slot, int i) { return slot[i]; }

// Stock rounds each op's result. In fp32 nothing else would keep the compiler from contracting one
// op's product with the next one's sum.
template <typename T>
T rounded_off(T value, const Arguments& arguments) {
  if constexpr (kIsSame<T, float>) {
    return __int_as_float(__float_as_int(value) ^ arguments.zero);
  } else {
    return value;
  }
}

template <typename Node, typename Tile>
void compute(const Tile& tile, auto& result, const auto&... operands) {
#pragma unroll
  for (int i = 0; i < Tile::kPacks * Tile::kSize; ++i) {
    result.packs[i / Tile::kSize][i % Tile::kSize] =
        rounded_off(Node::apply(element_of(operands, i)...), tile.arguments);
  }
}

}  // namespace chain
