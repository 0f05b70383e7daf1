// An fp32 product on tensor cores. Each element is cut into three bf16 slices that add up to it
// exactly, and six of their nine products reach fp32's last bit.
//
// One warpgroup copies A to shared memory, and stores B's slices there. The other two cut A in
// their registers, and multiply.
//
// Variant: kWidth (a block has 128 × kWidth results at a time); kTransposesA and kTransposesB, for
// an operand whose terms are not neighbours in memory; kPackOfA, kPackOfB and kPackOfOut, the
// elements of one access; kIsLong, for sums whose roundings would add up; and those of walk.cuh.

#include "kernels/cuda/wgmma/ring.cuh"
#include "kernels/cuda/wgmma/tiles.cuh"
#include "kernels/cuda/words.cuh"
#include "kernels/matmul/cuda/sliced/arguments.cuh"
#include "kernels/matmul/cuda/tiles/walk.cuh"

using Walk = TileWalk<kTileHeight, kWidth>;

constexpr int kSums = kWidth / 2;
constexpr int kSliceBytes = kWidth * kLineBytes;
constexpr int kPitchOfA = kTransposesA ? kTileHeight + 4 : kTileDepth + 8;
// With this factor, bf16 holds the last bit of fp32's smallest numbers.
constexpr float kScale = 0x1p16f;

__shared__ Ring<kStagesOfA> ring_of_a;
__shared__ Ring<kStagesOfB> ring_of_b;

inline unsigned stage_of_b(unsigned turn) {
  return first_tile() + turn % kStagesOfB * kSlices * kSliceBytes;
}

inline unsigned stage_of_a(unsigned turn) {
  return first_tile() + kStagesOfB * kSlices * kSliceBytes + turn % kStagesOfA * kStageBytesOfA;
}

// Takes one slice after another off two elements.
class Cutter {
 public:
  Cutter(float low, float high) : low_(low * kScale), high_(high * kScale) {}

  unsigned cut() {
    unsigned both;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high_), "f"(low_));
    low_ -= __uint_as_float(both << 16);
    high_ -= __uint_as_float(both & 0xffff0000);
    return both;
  }

 private:
  float low_;
  float high_;
};

inline void release(StageBarrier& emptied) {
  __syncwarp();
  if (threadIdx.x % kWarp == 0) {
    emptied.arrive();
  }
}

// What the loading warpgroup's thread takes of one step of an operand: kCount packs, kGap lines
// apart. A line is contiguous in memory.
template <int kSide, bool kTransposed, int kPack>
struct Share {
  static constexpr int kAlong = (kTransposed ? kSide : kTileDepth) / kPack;
  static constexpr int kGap = kWarpgroup / kAlong;
  static constexpr int kCount = (kTransposed ? kTileDepth : kSide) / kGap;

  static unsigned line() { return threadIdx.x % kWarpgroup / kAlong; }
  static unsigned place() { return threadIdx.x % kAlong * kPack; }

  Share(const float* matrix, long long pitch, Span side, Span terms) : stride(pitch * kGap) {
    const Span lines = kTransposed ? terms : side;
    const Span places = kTransposed ? side : terms;
    first = matrix + (lines.begin + line()) * pitch + (places.begin + place());
    places_left = places.size() - place();
    lines_left = places_left > 0 ? lines.size() - line() : 0;
  }

  bool has(int pack) const { return pack * kGap < lines_left; }

  const float* first;
  long long stride;
  int places_left;
  int lines_left;
};

using ShareOfA = Share<kTileHeight, kTransposesA, kPackOfA>;
using ShareOfB = Share<kWidth, kTransposesB, 4>;

// What does not exist becomes zero, and is not read.
inline void copy_a(const ShareOfA& share, unsigned stage) {
  const float* from = share.first;
  stage += (ShareOfA::line() * kPitchOfA + ShareOfA::place()) * 4;
#pragma unroll 16
  for (int i = 0; i < ShareOfA::kCount; ++i, from += share.stride) {
    const unsigned to = stage + i * ShareOfA::kGap * kPitchOfA * 4;
    if constexpr (kPackOfA == 4) {
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                   "r"(share.has(i) ? 16 : 0));
    } else {
      asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to), "l"(from),
                   "r"(share.has(i) ? 4 : 0));
    }
  }
}

__forceinline__ void read_b(const ShareOfB& share, float4 (&packs)[ShareOfB::kCount]) {
  const float* from = share.first;
#pragma unroll
  for (int i = 0; i < ShareOfB::kCount; ++i, from += share.stride) {
    if constexpr (kPackOfB == 4) {
      packs[i] = share.has(i) ? __ldg(reinterpret_cast<const float4*>(from)) : float4{};
    } else {
      const auto at = [&](int j) {
        return share.has(i) && j < share.places_left ? __ldg(from + j) : 0;
      };
      packs[i] = {at(0), at(1), at(2), at(3)};
    }
  }
}

__forceinline__ void store_slices(const float4 (&packs)[ShareOfB::kCount], unsigned stage) {
  stage += ShareOfB::place() / kLine * kLine * kLineBytes;
#pragma unroll
  for (int i = 0; i < ShareOfB::kCount; ++i) {
    const int lines = i * ShareOfB::kGap;
    const unsigned to = stage + lines / 8 * 8 * kLineBytes +
                        offset_in_panel(ShareOfB::line() + lines % 8, ShareOfB::place() % kLine);
    Cutter first(packs[i].x, packs[i].y);
    Cutter second(packs[i].z, packs[i].w);
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      *shared_at<uint2>(to + slice * kSliceBytes) = {first.cut(), second.cut()};
    }
  }
}

__forceinline__ void load_tiles(const SlicedProduct& product) {
  const auto& [shape, a, b, result] = product;
  unsigned turn = 0;
  for (Walk walk(shape); walk.settle(); walk.advance()) {
    const ResultTile tile = walk.tile();
#pragma unroll 1
    for (Span terms = tile.terms; terms.size() > 0; terms.begin += kTileDepth, ++turn) {
      float4 packs[ShareOfB::kCount];
      read_b({b.data + tile.group * b.batch_stride, kTransposesB ? b.row_stride : b.column_stride,
              tile.columns, terms},
             packs);
      ring_of_a.await_room(turn);
      copy_a({a.data + tile.group * a.batch_stride, kTransposesA ? a.column_stride : a.row_stride,
              tile.rows, terms},
             stage_of_a(turn));
      ring_of_a.filled(turn).arrive_after_copies();
      ring_of_b.await_room(turn);
      store_slices(packs, stage_of_b(turn));
      publish_stores();
      ring_of_b.filled(turn).arrive();
    }
  }
  asm volatile("cp.async.wait_all;" ::: "memory");
}

inline unsigned row_in_tile(int i) { return threadIdx.x / kWarpgroup * kLine + row_of_sum(i); }

// Of 16 terms. A thread holds the same places of A as it would of 16 columns of sums.
struct SlicesOfA {
  __forceinline__ void read(unsigned stage, int term) {
    const float* const first =
        shared_at<float>(stage) + (kTransposesA ? column_of_sum(0) * kPitchOfA + row_in_tile(0)
                                                : row_in_tile(0) * kPitchOfA + column_of_sum(0));
    unsigned words[kSlices][4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int down = i % 2 * 8;
      const int along = term + i / 2 * 8;
      const Pack<float, 2> pair = kTransposesA
                                      ? Pack<float, 2>{{first[along * kPitchOfA + down],
                                                        first[(along + 1) * kPitchOfA + down]}}
                                      : load<2>(first + down * kPitchOfA + along);
      Cutter cutter(pair[0], pair[1]);
#pragma unroll
      for (int slice = 0; slice < kSlices; ++slice) {
        words[slice][i] = cutter.cut();
        asm volatile("" : "+r"(words[slice][i]));  // or it is cut between two products
      }
    }
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      slices[slice] = {words[slice][0], words[slice][1], words[slice][2], words[slice][3]};
    }
  }

  uint4 slices[kSlices];
};

__forceinline__ void add_sums(float (&totals)[kSums], const float (&sums)[kSums]) {
#pragma unroll
  for (int i = 0; i < kSums; ++i) {
    totals[i] += sums[i];
  }
}

// A result is totals + sums. Moves kTimes the sums to the totals, and leaves in the sums whatever
// keeps that true, the rounding error of the totals included.
template <int kTimes>
__forceinline__ void move_sums(float (&totals)[kSums], float (&sums)[kSums]) {
#pragma unroll
  for (int i = 0; i < kSums; ++i) {
    const float total = fmaf(kTimes, sums[i], totals[i]);
    const float moved = total - totals[i];
    sums[i] -= moved;
    // The same value. But a single move in each step would make the totals change registers, and
    // there are none to spare.
    totals[i] = kIsLong ? total : totals[i] + moved;
  }
}

template <int kSliceOfA, int kSliceOfB>
__forceinline__ void multiply(float (&sums)[kSums], const SlicesOfA (&a)[4], unsigned stage,
                              int quarter, bool adds = true) {
  const int offset = kSliceOfB * kSliceBytes + 16 * quarter * (kTransposesB ? kLineBytes : 2);
  product<0, kTransposesB>(sums, a[quarter].slices[kSliceOfA],
                           descriptor<kTransposesB>(stage, 0) + offset / 16, adds);
}

__forceinline__ void multiply_leading(float (&sums)[kSums], const SlicesOfA (&a)[4], unsigned stage,
                                      int quarter) {
  begin_products(sums);
  multiply<0, 0>(sums, a, stage, quarter);
  multiply<0, 0>(sums, a, stage, quarter + 1);
  end_products();
}

// Tensor cores truncate their sums toward zero, which would shrink every result. So the leading
// slices' second 32 terms are added to minus twice their first 32: those sums have the other sign,
// and the two errors cancel. The smaller slices' products come while the sums are small.
__forceinline__ void multiply_step(unsigned turn, float (&totals)[kSums], float (&sums)[kSums]) {
  SlicesOfA a[4];
  const unsigned stage = stage_of_b(turn);
  ring_of_a.await_data(turn);
  a[0].read(stage_of_a(turn), 0);
  a[1].read(stage_of_a(turn), 16);
  ring_of_b.await_data(turn);
  multiply_leading(sums, a, stage, 0);
  a[2].read(stage_of_a(turn), 32);
  a[3].read(stage_of_a(turn), 48);
  release(ring_of_a.emptied(turn));
  await_products(sums);
  move_sums<3>(totals, sums);

  multiply_leading(sums, a, stage, 2);
  await_products(sums);
  kIsLong ? move_sums<1>(totals, sums) : add_sums(totals, sums);

  begin_products(sums);
#pragma unroll
  for (int quarter = 0; quarter < 4; ++quarter) {
    multiply<2, 0>(sums, a, stage, quarter, kIsLong || quarter > 0);
    multiply<1, 1>(sums, a, stage, quarter);
    multiply<0, 2>(sums, a, stage, quarter);
    multiply<1, 0>(sums, a, stage, quarter);
    multiply<0, 1>(sums, a, stage, quarter);
  }
  end_products();
  await_products(sums);
  release(ring_of_b.emptied(turn));
}

// Sets the totals that are not finite to zero, and returns a bit for each.
__forceinline__ unsigned long long clear_non_finite(float (&totals)[kSums]) {
  float size = 0;
#pragma unroll
  for (int i = 0; i < kSums; ++i) {
    size += fabsf(totals[i]);
  }
  unsigned long long cleared = 0;
  if (!isfinite(size)) {
#pragma unroll
    for (int i = 0; i < kSums; ++i) {
      cleared |= isfinite(totals[i]) ? 0 : 1ULL << i;
      totals[i] = isfinite(totals[i]) ? totals[i] : 0;
    }
  }
  return cleared;
}

__forceinline__ void write_results(const SlicedResult& result, const ResultTile& tile,
                                   const float (&totals)[kSums]) {
  const auto& [out, addend, alpha, beta] = result;
  const int column = tile.columns.begin + column_of_sum(0);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = tile.rows.begin + row_in_tile(2 * half);
    const int columns_left = row < tile.rows.end ? tile.columns.end - column : 0;
    const auto place = [](int i) { return i / 2 * 8 + i % 2; };
    float values[kSums / 2];
#pragma unroll
    for (int i = 0; i < kSums / 2; ++i) {
      values[i] = alpha * (totals[i / 2 * 4 + half * 2 + i % 2] * (1 / (kScale * kScale)));
    }
    // The addend may be the output, so a store would hold up the loads after it.
    if (addend.data != nullptr) {
      const float* const from = addend.at(tile.group, row, column);
#pragma unroll
      for (int i = 0; i < kSums / 2; ++i) {
        values[i] = fmaf(beta, place(i) < columns_left ? from[place(i)] : 0, values[i]);
      }
    }
    float* const to = out.at(tile.group, row, column);
#pragma unroll
    for (int i = 0; i < kSums / 2; i += kPackOfOut) {
      if (place(i) < columns_left) {
        write<kPackOfOut>(to + place(i), [&](int j) { return values[i + j]; });
      }
    }
  }
}

// Slices cannot hold an infinity, and kScale makes the largest numbers overflow. A warp computes
// such sums from the operands themselves, one at a time, and adds them to the output.
__forceinline__ void add_plainly(const SlicedProduct& product, const ResultTile& tile,
                                 unsigned long long wanted) {
  const auto term_of = [&](int row, int column, int term) {
    return double{*product.a.at(tile.group, row, term)} * *product.b.at(tile.group, term, column);
  };
  const int lane = threadIdx.x % kWarp;
  // A term that has made one result NaN mostly does so to the rest, which saves their sums.
  int suspect = tile.terms.begin;
#pragma unroll 1
  for (int i = 0; i < kSums; ++i) {
    const int row = tile.rows.begin + row_in_tile(i);
    const int column = tile.columns.begin + column_of_sum(i);
    const bool is_wanted = (wanted >> i & 1) && row < tile.rows.end && column < tile.columns.end;
    double sum = is_wanted ? term_of(row, column, suspect) : 0;
    for (unsigned open = __ballot_sync(kAllLanes, is_wanted && !isnan(sum)); open != 0;
         open &= open - 1) {
      const int owner = __ffs(open) - 1;
      const int its_row = __shfl_sync(kAllLanes, row, owner);
      const int its_column = __shfl_sync(kAllLanes, column, owner);
      double part = 0;
      int found = -1;
#pragma unroll 8
      for (int term = tile.terms.begin + lane; term < tile.terms.end; term += kWarp) {
        const double value = term_of(its_row, its_column, term);
        part += value;
        found = isnan(value) ? term : found;
      }
      found = __reduce_max_sync(kAllLanes, found);
      suspect = found < 0 ? suspect : found;
      part = reduce<kWarp>(part, [](double x, double y) { return x + y; });
      sum = lane == owner ? part : sum;
    }
    if (is_wanted) {
      *product.result.out.at(tile.group, row, column) += product.result.alpha * sum;
    }
  }
}

__forceinline__ void multiply_tiles(const SlicedProduct& product) {
  unsigned turn = 0;
  for (Walk walk(product.shape); walk.settle(); walk.advance()) {
    float totals[kSums];
    float sums[kSums];
#pragma unroll
    for (int i = 0; i < kSums; ++i) {
      totals[i] = sums[i] = 0;
    }
#pragma unroll 1
    for (const unsigned end = turn + walk.tile().steps(); turn != end; ++turn) {
      multiply_step(turn, totals, sums);
    }
    add_sums(totals, sums);
    const ResultTile tile = walk.tile();
    const unsigned long long left_out = clear_non_finite(totals);
    write_results(product.result, tile, totals);
    if (__any_sync(kAllLanes, left_out != 0)) {
      add_plainly(product, tile, left_out);
    }
  }
}

extern "C" __global__ void __launch_bounds__(kTileThreads, 1)
    sliced_product(const __grid_constant__ SlicedProduct product) {
  sort_groups(product.shape);
  if (threadIdx.x == 0) {
    ring_of_a.initialize(kWarpgroup, 2 * kWarpgroup / kWarp);
    ring_of_b.initialize(kWarpgroup, 2 * kWarpgroup / kWarp);
  }
  __syncthreads();
  // The shuffle tells the compiler that a warp branches as one.
  if (__shfl_sync(kAllLanes, threadIdx.x / kWarpgroup, 0) == 2) {
    keep_registers<88>();
    load_tiles(product);
  } else {
    take_registers<208>();
    multiply_tiles(product);
  }
}
