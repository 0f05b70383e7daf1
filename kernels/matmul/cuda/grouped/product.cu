// Grouped products of 16-bit operands. One thread has the copy engine fill the stages, and two
// warpgroups multiply. The copy engine also stores the results, while the next tile begins.
//
// Variant: T; kWidth (a block has 128 × kWidth results at a time); kStages; kBoxes, those that a
// warp can have in flight; kCluster, the blocks that lie above one another and share B;
// kTransposesA and kTransposesB, for an operand whose terms are not neighbours in memory; and those
// of walk.cuh.

#include "kernels/cuda/wgmma/ring.cuh"
#include "kernels/cuda/wgmma/tiles.cuh"
#include "kernels/cuda/words.cuh"
#include "kernels/matmul/cuda/grouped/arguments.cuh"
#include "kernels/matmul/cuda/tiles/walk.cuh"

using Walk = TileWalk<kCluster * kTileHeight, kWidth, kCluster>;

constexpr int kSums = kWidth / 2;
constexpr int kPanelBytes = kLine * kLineBytes;
constexpr int kPanelsOfA = kTileHeight / kLine;
constexpr int kPanelsOfB = kWidth / kLine;
constexpr int kStageBytes = (kPanelsOfA + kPanelsOfB) * kPanelBytes;

__shared__ Ring<kStages> ring;

inline unsigned stage_at(unsigned turn) { return first_tile() + turn % kStages * kStageBytes; }

inline unsigned place_in_cluster() { return blockIdx.x % kCluster; }

inline void await_cluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// Where terms are divided, a last step has its zeros first, and in both operands alike.
template <bool kTransposed>
int3 corner_of(int side, Span terms, int matrix) {
  if constexpr (kDividesTerms) {
    return {side, min(terms.size() - kTileDepth, 0), terms.begin};
  } else {
    return kTransposed ? int3{side, terms.begin, matrix} : int3{terms.begin, side, matrix};
  }
}

template <int kBlocks>
void copy_panel(unsigned to, const TensorMap& map, int3 corner, StageBarrier& filled) {
  if constexpr (kBlocks == 1) {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(to),
        "l"(&map), "r"(corner.x), "r"(corner.y), "r"(corner.z), "r"(filled.address())
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
        "l"(&map), "r"(corner.x), "r"(corner.y), "r"(corner.z), "r"(filled.address()),
        "h"(static_cast<unsigned short>((1 << kBlocks) - 1))
        : "memory");
  }
}

__forceinline__ void load_tiles(const GroupedProduct& product) {
  unsigned turn = 0;
  for (Walk walk(product.shape); walk.settle(); walk.advance()) {
    const ResultTile tile = walk.tile();
    const int row = tile.rows.begin + place_in_cluster() * kTileHeight;
    // Warpgroups without rows do not multiply.
    const int panels_of_a = min(max(tile.rows.end - row + kLine - 1, 0) / kLine, kPanelsOfA);
#pragma unroll 1
    for (Span terms = tile.terms; terms.size() > 0; terms.begin += kTileDepth, ++turn) {
      ring.await_room(turn);
      StageBarrier& filled = ring.filled(turn);
      filled.arrive_and_expect((panels_of_a + kPanelsOfB) * kPanelBytes);
#pragma unroll
      for (int panel = 0; panel < kPanelsOfA; ++panel) {
        if (panel < panels_of_a) {
          copy_panel<1>(
              stage_at(turn) + panel * kPanelBytes, product.a,
              corner_of<kTransposesA>(row + panel * kLine, terms, kDividesRows ? 0 : tile.group),
              filled);
        }
      }
#pragma unroll
      for (int panel = place_in_cluster(); panel < kPanelsOfB; panel += kCluster) {
        copy_panel<kCluster>(
            stage_at(turn) + (kPanelsOfA + panel) * kPanelBytes, product.b,
            corner_of<kTransposesB>(tile.columns.begin + panel * kLine, terms, tile.group), filled);
      }
    }
  }
}

// Tells each block that fills the stage.
inline void release(unsigned turn) {
  if (const unsigned lane = threadIdx.x % kWarp; lane < kCluster) {
    kCluster == 1 ? ring.emptied(turn).arrive() : ring.emptied(turn).arrive_in(lane);
  }
}

__forceinline__ void multiply(unsigned first, unsigned end, float (&sums)[kSums]) {
#pragma unroll 1
  for (unsigned turn = first; turn != end; ++turn) {
    const unsigned a = stage_at(turn) + threadIdx.x / kWarpgroup * kPanelBytes;
    const unsigned b = stage_at(turn) + kPanelsOfA * kPanelBytes;
    ring.await_data(turn);
    begin_products(sums);
#pragma unroll
    for (int term = 0; term < kTileDepth; term += 16) {
      product<kTransposesA, kTransposesB>(sums, descriptor<kTransposesA>(a, term),
                                          descriptor<kTransposesB>(b, term), 1);
    }
    end_products();
    asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
    if (turn != first) {
      release(turn - 1);
    }
  }
  await_products(sums);
  if (first != end) {
    release(end - 1);
  }
}

// A warp's rows, from `row` on. `stored` counts its boxes.
__forceinline__ void store_results(const TensorMap& out, const ResultTile& tile, int row,
                                   const float (&sums)[kSums], unsigned& stored) {
  const int rows = min(tile.rows.end - row, kRowsOfBox);
  const unsigned lane = threadIdx.x % kWarp;
#pragma unroll
  for (int panel = 0; panel < kPanelsOfB; ++panel, ++stored) {
    const unsigned box = first_tile() + kStages * kStageBytes +
                         (threadIdx.x / kWarp * kBoxes + stored % kBoxes) * kBoxBytes;
    if (lane == 0) {
      asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kBoxes - 1) : "memory");
    }
    __syncwarp();
#pragma unroll
    for (int column = 0; column < kLine; column += 16) {
      Pack<unsigned, 4> words;
      write<8>(reinterpret_cast<T*>(&words),
               [&](int i) { return sums[(panel * kLine + column) / 2 + i]; });
      asm volatile("stmatrix.sync.aligned.x4.m8n8.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                       box + offset_in_panel(lane % 16, column + lane / 16 * 8)),
                   "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                   : "memory");
    }
    publish_stores();
    __syncwarp();
    if (lane == 0) {
      asm volatile(
          "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];"
          "cp.async.bulk.commit_group;" ::"l"(&out),
          "r"(tile.columns.begin + panel * kLine), "r"(kDividesRows ? kRowsOfBox - rows : row),
          "r"(kDividesRows ? row + rows : tile.group), "r"(box)
          : "memory");
    }
  }
}

__forceinline__ void multiply_tiles(const GroupedProduct& product) {
  // The shuffle tells the compiler that a warp branches as one.
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarp, 0);
  unsigned turn = 0;
  unsigned stored = 0;
  for (Walk walk(product.shape); walk.settle(); walk.advance()) {
    const ResultTile tile = walk.tile();
    const int first_row = tile.rows.begin + place_in_cluster() * kTileHeight;
    const unsigned end = turn + tile.steps();
    if (first_row + warp / 4 * kLine >= tile.rows.end) {
      for (; turn != end; ++turn) {
        ring.await_data(turn);
        __syncwarp();
        release(turn);
      }
      continue;
    }
    float sums[kSums] = {};
    multiply(turn, end, sums);
    turn = end;
    if (const int row = first_row + warp * kRowsOfBox; row < tile.rows.end) {
      store_results(product.out, tile, row, sums, stored);
    }
  }
  asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
}

extern "C" __global__ void __launch_bounds__(kTileThreads, 1)
    grouped_product(const __grid_constant__ GroupedProduct product) {
  sort_groups(product.shape);
  if (threadIdx.x == 0) {
    ring.initialize(1, kCluster * kStoringWarps);
  }
  kCluster == 1 ? __syncthreads() : await_cluster();
  if (threadIdx.x >= 2 * kWarpgroup) {
    keep_registers<40>();
    if (threadIdx.x == 2 * kWarpgroup) {
      load_tiles(product);
    }
  } else {
    take_registers<232>();
    multiply_tiles(product);
  }
  if constexpr (kCluster > 1) {
    await_cluster();  // the other block may still arrive at this one's barriers
  }
}
