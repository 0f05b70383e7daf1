// The result of 64 queries of one head, with a running softmax over the tiles that are not empty.
//
// Variant: T, kWidth, kBias (else the mask is boolean), kDropout, kPrecise, kWgmma.

#include "kernels/attention/cuda/tiled/stages.cuh"

namespace tiled {

// Of the thread's two rows.
struct RunningSoftmax {
  // Turns scores into weights. `corrections` are for what has been added up so far.
  void add(Tile& scores, float to_base, float (&corrections)[2]) {
    float next[2] = {largest[0], largest[1]};
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      next[half_of(i)] = fmaxf(next[half_of(i)], scores[i]);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      next[half] = across_row(next[half], Max{});
      corrections[half] = power_of_2((largest[half] - next[half]) * to_base);
      totals[half] *= corrections[half];
      largest[half] = next[half];
    }
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      scores[i] = power_of_2((scores[i] - largest[half_of(i)]) * to_base);
      totals[half_of(i)] += scores[i];
    }
  }

  // Finite, so that hidden scores have a weight of 0 even where there are no others.
  float largest[2] = {-0x1.fffffep127f, -0x1.fffffep127f};
  float totals[2] = {};  // of the thread's own columns
};

// The blocks of a head, or of a group's first head, share its tiles.
inline void copy_operand(const Arguments& in, const TileIndex& own, const Strided& operand,
                         const Strided& copy, int group, int tokens) {
  if (copy.data != nullptr && own.head % group == 0) {
    const Head from(operand, own.batch, own.head / group, tokens);
    const Head to(copy, own.batch, own.head / group, tokens);
#pragma unroll 1
    for (int tile = own.queries; tile * kSide < tokens; tile += in.query_tiles) {
      from.copy(tile, to);
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, kResidentBlocks)
    attend_tiles(const __grid_constant__ Arguments in) {
  using Way = AlongKeys<1>;
  const TileIndex own = Way::own_tile(in);
  const unsigned queries = first_tile();
  Head(in.query, own.batch, own.head, in.queries).fetch(own.queries, queries);
  const Way way(in);
  way.fetch(0);
  if constexpr (kPrecise) {
    copy_operand(in, own, in.query, in.copies[0], 1, in.queries);
    copy_operand(in, own, in.key, in.copies[1], in.group, in.keys);
    copy_operand(in, own, in.value, in.copies[2], in.group, in.keys);
  }

  RunningSoftmax softmax;
  WeightedSums<false> result;
  await_fetches();
#pragma unroll 1
  for (int step = 0; step < way.live.count; ++step) {
    const Way::Step stage(step);
    Tile scores;
    start_dot_products(scores, queries, stage.slab(0));
    way.fetch(step + 1);
    await_tile(scores);
    stage.apply_mask(scores, way.live.is_mixed(step), in.scale);
    float corrections[2];
    softmax.add(scores, to_base_2(in), corrections);
    result.multiply(corrections);
    if constexpr (kDropout) {
      const OwnBits kept = stage.kept();
#pragma unroll
      for (int i = 0; i < kOwn; ++i) {
        scores[i] = kept[i] ? scores[i] : 0;
      }
    }
    result.add(scores, stage.slab(1));
    result.await();
    await_fetches();
  }

  float factors[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float total = across_row(softmax.totals[half], Add{});
    const unsigned row = row_of_sum(2 * half);
    const bool has_weights = total != 0 && own.queries * kSide + row < in.queries;
    factors[half] = has_weights ? in.kept_scale / total : 0;
    if (in.normalizers != nullptr && column_of_sum(0) == 0) {
      store(in.normalizers + 2 * (own.band(in) * kSide + row),
            has_weights ? Pack<float, 2>{{softmax.largest[half], log2f(total)}}
                        : Pack<float, 2>{{infinity(), 0}});
    }
  }
  result.multiply(factors);
  if (kPrecise && in.unrounded != nullptr) {
#pragma unroll
    for (int i = 0; i < kWidth / 2; i += 4) {
      write<4>(unrounded_at(in, own, i),
               [&](int j) { return result.sums[i / kOwn][i % kOwn + j]; });
    }
  }
  Head(in.result, own.batch, own.head, in.queries).put(own.queries, result.sums, queries);
}

}  // namespace tiled
