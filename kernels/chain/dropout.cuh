// The mask of stock's dropout. Each of its threads has a Philox 4x32-10 stream of its own, and
// takes 16 bytes of the tensor in each turn of a loop over the grid.

#pragma once

#include "kernels/chain/slots.cuh"
#include "kernels/cuda/philox.cuh"

namespace chain {

// For an operand of type T.
template <typename T, typename Tile>
void draw_mask(const Tile& tile, auto& mask, Number chance_to_keep) {
  constexpr unsigned kVector = 16 / sizeof(T);
  constexpr int kAtOnce = Tile::kSize < 4 ? Tile::kSize : 4;
  const Arguments& arguments = tile.arguments;
#pragma unroll
  for (int pack = 0; pack < Tile::kPacks; ++pack) {
#pragma unroll
    for (int first = 0; first < Tile::kSize; first += kAtOnce) {
      const unsigned element = unsigned(tile.element(pack)) / Tile::kSize * Tile::kSize + first;
      const unsigned turn = element / kVector / arguments.drawing_threads;
      const unsigned thread = element / kVector - turn * arguments.drawing_threads;
      const Pack<unsigned, 4> words = philox(
          arguments.seed, arguments.counter + turn * (kVector / 4) + element % kVector / 4, thread);
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const unsigned place = kAtOnce == 4 ? i : (element + i) % 4;
        const unsigned word =
            place < 2 ? (place == 0 ? words[0] : words[1]) : (place == 2 ? words[2] : words[3]);
        mask.packs[pack][first + i] = {uniform_of(word) < chance_to_keep.value};
      }
    }
  }
}

}  // namespace chain
