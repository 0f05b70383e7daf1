// The gradients. Each kernel computes the weights again, and alone writes its part of a gradient,
// so nothing is cleared or added with atomics. That of the queries runs first, and leaves the
// others its notes on each row. The variant is forward.cu's.

#include "kernels/attention/cuda/tiled/stages.cuh"

namespace tiled {

template <int kColumns>
using Gradient = WeightedSums<!kIsBFloat16<T>, kColumns>;
using Notes = Pack<float, 4>;

// Turns query · key into the weights after dropout, and incoming · value into
// the scores' gradient. `notes_of(i)` are those of the query of sum i.
void differentiate(const Arguments& in, const auto& stage, bool is_mixed, Tile& weights,
                   Tile& slopes, auto notes_of) {
  await_tile(weights);
  await_tile(slopes);
  stage.apply_mask(weights, is_mixed, in.scale);
  const float to_base = to_base_2(in);
  const OwnBits kept = stage.kept();
#pragma unroll
  for (int i = 0; i < kOwn; ++i) {
    const Notes notes = notes_of(i);
    weights[i] = power_of_2(fmaf(weights[i] - notes[0], to_base, -notes[1]));
    if constexpr (kDropout) {
      const float factor = kept[i] ? in.kept_scale : 0;  // which keeps a NaN, as stock does
      slopes[i] = weights[i] * fmaf(slopes[i], factor, -notes[2]);
      weights[i] *= factor;
    } else {
      slopes[i] = weights[i] * (slopes[i] - notes[2]);
    }
  }
}

#ifdef ENTRY_differentiate_queries
// `results` is a slab unless kPrecise.
inline void make_notes(const Arguments& in, const TileIndex& own, unsigned incoming,
                       unsigned results, Notes (&notes)[2]) {
  float sums[2] = {};
#pragma unroll
  for (int column = 0; column < kWidth; column += 16) {
    const unsigned panel = column / kSide * kPanelBytes;
    const Words<T, 8> slopes = elements_of(own_fragment(incoming + panel, column % kSide));
    if constexpr (kPrecise) {
#pragma unroll
      for (int first = 0; first < 8 && column + 2 * first < kWidth; first += 4) {
        const Pack<float, 4> result = load<4>(unrounded_at(in, own, column / 2 + first));
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          sums[half_of(i)] += slopes[first + i] * result[i];
        }
      }
    } else {
      const Words<T, 8> result = elements_of(own_fragment(results + panel, column % kSide));
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        sums[half_of(i)] += slopes[i] * result[i];
      }
    }
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const long long row = own.band(in) * kSide + row_of_sum(2 * half);
    const Pack<float, 2> normalizer = load<2>(in.normalizers + 2 * row);
    notes[half] = {{normalizer[0], normalizer[1], across_row(sums[half], Add{}), 0}};
    if (column_of_sum(0) == 0) {
      store(in.row_notes + 4 * row, notes[half]);
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, kResidentBlocks)
    differentiate_queries(const __grid_constant__ Arguments in) {
  using Way = AlongKeys<2>;
  const TileIndex own = Way::own_tile(in);
  const auto head_of = [&](const Strided& tensor) {
    return Head(tensor, own.batch, own.head, in.queries);
  };
  const unsigned queries = first_tile();
  const unsigned incoming = queries + kSlabBytes;
  const unsigned results = Way::Step(1).slab(0);
  head_of(in.query).fetch(own.queries, queries);
  head_of(in.incoming).fetch(own.queries, incoming);
  if constexpr (!kPrecise) {
    head_of(in.result).fetch(own.queries, results);
  }
  const Way way(in);
  way.fetch(0);
  await_fetches();
  Notes notes[2];
  make_notes(in, own, incoming, results, notes);
  __syncthreads();

  Gradient<kWidth> gradient;
#pragma unroll 1
  for (int step = 0; step < way.live.count; ++step) {
    const Way::Step stage(step);
    Tile weights;
    Tile slopes;
    start_dot_products(weights, queries, stage.slab(0));
    start_dot_products(slopes, incoming, stage.slab(1));
    way.fetch(step + 1);
    differentiate(in, stage, way.live.is_mixed(step), weights, slopes,
                  [&](int i) { return notes[half_of(i)]; });
    gradient.add(slopes, stage.slab(0));
    gradient.await();
    await_fetches();
  }
  gradient.finish(in.scale);
  head_of(in.of_query).put(own.queries, gradient.sums, queries);
}
#endif

#ifdef ENTRY_differentiate_keys
// Of 64 keys and their values, over all heads of their group.
extern "C" __global__ void __launch_bounds__(kThreads, kResidentBlocks)
    differentiate_keys(const __grid_constant__ Arguments in) {
  using Step = Stage<2, 2, true>;
  const int batch = blockIdx.z;
  constexpr int kParts = kFootprint.key_parts();
  constexpr int kColumns = kWidth / kParts;
  const int own = blockIdx.x / kParts;
  const int first_column = blockIdx.x % kParts * kColumns;
  const unsigned first_panel = first_column / kSide * kPanelBytes;
  const auto head_of = [&](const Strided& tensor) {
    return Head(tensor, batch, blockIdx.y, in.keys);
  };
  const unsigned keys = first_tile();
  const unsigned values = keys + kSlabBytes;
  head_of(in.key).fetch(own, keys);
  head_of(in.value).fetch(own, values);

  Gradient<kColumns> of_keys;
  Gradient<kColumns> of_values;
#pragma unroll 1
  for (int head = blockIdx.y * in.group; head < (blockIdx.y + 1) * in.group; ++head) {
    const LiveTiles live(in.mask.kinds + TileIndex{batch, head, 0, own}.in_mask(in),
                         in.mask.query_tiles == 1 ? 0 : in.key_tiles, in.query_tiles);
    const Head queries(in.query, batch, head, in.queries);
    const Head incoming(in.incoming, batch, head, in.queries);
    const auto fetch = [&](int step) {
      if (step >= live.count) {
        return;
      }
      const Step stage(step);
      const TileIndex tile{batch, head, live[step], own};
      queries.fetch(tile.queries, stage.slab(0));
      incoming.fetch(tile.queries, stage.slab(1));
      if (live.is_mixed(step)) {
        stage.fetch_mask(in, tile);
      }
      stage.fetch_kept(in, tile);
      stage.fetch_notes(in, tile);
    };
    fetch(0);
    await_fetches();
#pragma unroll 1
    for (int step = 0; step < live.count; ++step) {
      const Step stage(step);
      Tile weights;
      Tile slopes;
      start_dot_products(weights, keys, stage.slab(0));
      start_dot_products(slopes, values, stage.slab(1));
      fetch(step + 1);
      differentiate(in, stage, live.is_mixed(step), weights, slopes,
                    [&](int i) { return stage.notes_of(column_of_sum(i)); });
      of_values.add(weights, stage.slab(1) + first_panel);
      if constexpr (kPrecise) {
        of_values.await();  // the parts of both would not fit into the registers
      }
      of_keys.add(slopes, stage.slab(0) + first_panel);
      of_values.await();
      of_keys.await();
      await_fetches();
    }
  }
  of_keys.finish(in.scale);
  of_values.finish(1);
  head_of(in.of_key).from(first_column).put<kColumns>(own, of_keys.sums, keys);
  head_of(in.of_value).from(first_column).put<kColumns>(own, of_values.sums, values);
}
#endif

#ifdef ENTRY_differentiate_bias
// Where all queries share a row of the bias.
inline void put_column_sums(const Tile& sums, T* row, int columns) {
  __shared__ float of_warp[kThreads / kWarp][kSide];
#pragma unroll
  for (int i = 0; i < kOwn; ++i) {
    if (half_of(i) == 0) {
      float sum = sums[i] + sums[i + 2];
#pragma unroll
      for (int mask = 4; mask < kWarp; mask *= 2) {
        sum += shuffle_xor(sum, mask);
      }
      if (lane() < 4) {
        of_warp[threadIdx.x / kWarp][column_of_sum(i)] = sum;
      }
    }
  }
  __syncthreads();
  if (const int i = threadIdx.x; i < min(columns, kSide)) {
    row[i] = from_float<T>(of_warp[0][i] + of_warp[1][i] + of_warp[2][i] + of_warp[3][i]);
  }
}

inline void put_tile(const Tile& sums, T* first, int pitch, int rows, int columns) {
#pragma unroll
  for (int i = 0; i < kOwn; i += 2) {
    T* const pair = first + 1LL * row_of_sum(i) * pitch + column_of_sum(i);
    const int left = row_of_sum(i) < rows ? columns - int(column_of_sum(i)) : 0;
    if (left > 0 && pitch % 2 == 0) {
      write<2>(pair, [&](int j) { return sums[i + j]; });
    } else if (left > 0) {
      pair[0] = from_float<T>(sums[i]);
      if (left > 1) {
        pair[1] = from_float<T>(sums[i + 1]);
      }
    }
  }
}

// Of one tile of the bias, over all tiles of scores that it was added to.
extern "C" __global__ void __launch_bounds__(kThreads, 2)
    differentiate_bias(const __grid_constant__ Arguments in) {
  using Step = Stage<0, 4>;
  const Strided& out = in.of_bias;
  const TileIndex own{int(blockIdx.z), int(blockIdx.y), int(blockIdx.x / in.key_tiles),
                      int(blockIdx.x % in.key_tiles)};
  const int bands = out.row == 0 ? in.query_tiles : 1;
  const int heads = out.head == 0 ? in.heads : 1;
  const Kind kind = in.mask.kinds[own.in_mask(in)];
  const int steps = kind == kEmpty ? 0 : bands * heads * (out.batch == 0 ? in.batch : 1);
  const auto fetch = [&](int step) {
    if (step >= steps) {
      return;
    }
    const Step stage(step);
    const TileIndex tile{own.batch + step / bands / heads, own.head + step / bands % heads,
                         own.queries + step % bands, own.keys};
    Head(in.query, tile.batch, tile.head, in.queries).fetch(tile.queries, stage.slab(0));
    Head(in.key, tile.batch, tile.head / in.group, in.keys).fetch(tile.keys, stage.slab(1));
    Head(in.incoming, tile.batch, tile.head, in.queries).fetch(tile.queries, stage.slab(2));
    Head(in.value, tile.batch, tile.head / in.group, in.keys).fetch(tile.keys, stage.slab(3));
    if (step < 2) {  // each stage keeps it
      stage.fetch_mask(in, tile);
    }
    stage.fetch_kept(in, tile);
    stage.fetch_notes(in, tile);
  };

  Tile sums = {};
  fetch(0);
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    await_fetches();
    const Step stage(step);
    Tile weights;
    Tile slopes;
    start_dot_products(weights, stage.slab(0), stage.slab(1));
    start_dot_products(slopes, stage.slab(2), stage.slab(3));
    fetch(step + 1);
    differentiate(in, stage, kind == kMixed, weights, slopes,
                  [&](int i) { return stage.notes_of(row_of_sum(i)); });
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      sums[i] += slopes[i];
    }
  }
  T* const first = static_cast<T*>(out.data) + own.batch * out.batch + own.head * out.head +
                   1LL * own.queries * kSide * out.row + own.keys * kSide;
  const int columns = in.keys - own.keys * kSide;
  if (out.row == 0) {
    put_column_sums(sums, first, columns);
  } else {
    put_tile(sums, first, out.row, in.queries - own.queries * kSide, columns);
  }
}
#endif

}  // namespace tiled
