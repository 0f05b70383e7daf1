// The tile of a plain loop. A block takes a stretch of one lane.
// Variant: kWidth, kUnroll, kThreads.

#pragma once

#include "kernels/chain/slots.cuh"

namespace chain {

struct Tile {
  static constexpr int kPacks = kUnroll;
  static constexpr int kSize = kWidth;
  static constexpr unsigned kElements = kThreads * kUnroll * kWidth;

  explicit Tile(const Arguments& arguments) : arguments(arguments), lane(lane_of(arguments)) {
    const Index begin = Index{blockIdx.x - unsigned(lane.first_block)} * kElements;
    first = begin + threadIdx.x * kWidth;
    is_whole = begin + kElements <= lane.elements;
  }

  static const Lane& lane_of(const Arguments& arguments) {
    int found = 0;
#pragma unroll
    for (int step = 64; step > 0; step /= 2) {
      if (step < kLanes && found + step < arguments.lanes &&
          unsigned(arguments.lanes_[found + step].first_block) <= blockIdx.x) {
        found += step;
      }
    }
    return arguments.lanes_[found];
  }

  Index element(int pack) const { return first + pack * (kThreads * kWidth); }
  static bool owns(int) { return true; }

  const Arguments& arguments;
  const Lane& lane;
  Index first;
  bool is_whole;
};

}  // namespace chain
