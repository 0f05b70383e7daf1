// Brings the mask and dropout's choices into tiles. A warp takes a quarter of a tile at a time.
//
// Variant: T, kBias (else the mask is boolean), and kShowsHiddenRows: whether a row that a boolean
// mask hides entirely attends to all keys.

#include "kernels/attention/cuda/tiled/tile_index.cuh"
#include "kernels/cuda/philox.cuh"
#include "kernels/cuda/words.cuh"

namespace tiled {

// Of 32 × 32 bits, of which each lane has a row.
inline unsigned transposed(unsigned word) {
#pragma unroll
  for (unsigned step = kWarp / 2; step > 0; step /= 2) {
    const unsigned low = ~0U / ((1U << step) + 1);
    const unsigned other = __shfl_xor_sync(kAllLanes, word, step);
    word = threadIdx.x & step ? (word & ~low) | (other >> step & low)
                              : (word & low) | (other << step & ~low);
  }
  return word;
}

// The quarter that is `down` along the queries and `across` along the keys.
inline void put_bits(unsigned* tile, int down, int across, unsigned of_query, unsigned of_key) {
  const int lane = threadIdx.x % kWarp;
  tile[2 * (down * kWarp + lane) + across] = of_query;
  tile[kWordsOfBits / 2 + 2 * (across * kWarp + lane) + down] = of_key;
}

#ifdef ENTRY_pack_mask
// One key in 32 rows of the mask, with a bit for each row.
struct Column {
  unsigned visible;
  unsigned unchanged;
  unsigned outweighs;  // so far above the lowest number that a score with that has no weight
};

// Rows past the end repeat the last. A bias is copied to `copy`.
inline Column read_column(const Strided& mask, long long first, int rows, bool exists, T* copy) {
  Column column{};
  if constexpr (kBias) {
    constexpr float kLowest = kIsBFloat16<T> ? -0x1.fep127f : -65504;
    T biases[kWarp];
#pragma unroll
    for (int i = 0; i < kWarp; ++i) {
      biases[i] = exists ? static_cast<const T*>(mask.data)[first + min(i, rows - 1) * mask.row]
                         : from_float<T>(-infinity());
    }
#pragma unroll
    for (int i = 0; i < kWarp; ++i) {
      const float bias = to_float(biases[i]);
      copy[i * kSide] = biases[i];
      column.visible |= unsigned(!(bias <= kLowest)) << i;
      column.unchanged |= unsigned(bias == 0) << i;
      column.outweighs |= unsigned(bias > kLowest / 2) << i;
    }
  } else if (exists) {
    const unsigned char* const flags = static_cast<const unsigned char*>(mask.data) + first;
#pragma unroll
    for (int i = 0; i < kWarp; ++i) {
      column.visible |= unsigned(flags[min(i, rows - 1) * mask.row] != 0) << i;
    }
    column.unchanged = column.outweighs = column.visible;
  }
  return column;
}

// A block has 64 whole rows, since no tile is empty in a row that would attend to hidden keys.
extern "C" __global__ void __launch_bounds__(kPackingThreads)
    pack_mask(const __grid_constant__ Arguments in, const __grid_constant__ Strided mask) {
  constexpr unsigned kIsLive = 1;
  constexpr unsigned kIsChanged = 2;
  __shared__ unsigned findings[kMostTiles];
  __shared__ unsigned rows_with_weight[2];
  static_assert(kMostTiles == kPackingThreads);
  findings[threadIdx.x] = 0;
  if (threadIdx.x < 2) {
    rows_with_weight[threadIdx.x] = 0;
  }
  __syncthreads();

  const long long first_tile =
      TileIndex{int(blockIdx.z), int(blockIdx.y), int(blockIdx.x), 0}.in_mask(in);
  const int lane = threadIdx.x % kWarp;
  const int down = threadIdx.x / kWarp % 2;
  const int first_row = min(int(blockIdx.x) * kSide + down * kWarp, in.queries - 1);
  const long long first =
      blockIdx.z * mask.batch + blockIdx.y * mask.head + 1LL * first_row * mask.row;
  const auto pack = [&](unsigned shown_rows) {
    unsigned weighty = 0;
    for (int part = threadIdx.x / kSide; part < 2 * in.key_tiles; part += kPackingThreads / kSide) {
      const int key = part * kWarp + lane;
      const long long tile = first_tile + part / 2;
      Column column = read_column(
          mask, first + 1LL * key * mask.column, in.queries - first_row, key < in.keys,
          static_cast<T*>(in.mask.tiles) + (tile * kSide + down * kWarp) * kSide + key % kSide);
      weighty |= column.outweighs;
      column.visible |= key < in.keys ? shown_rows : 0;
      if constexpr (!kBias) {
        put_bits(static_cast<unsigned*>(in.mask.tiles) + tile * kWordsOfBits, down, part % 2,
                 transposed(column.visible), column.visible);
      }
      const unsigned found = __reduce_or_sync(
          kAllLanes, (column.visible != 0 ? kIsLive : 0) | (~column.unchanged ? kIsChanged : 0));
      if (lane == 0) {
        atomicOr(&findings[part / 2], found);
      }
    }
    return __reduce_or_sync(kAllLanes, weighty);
  };
  const unsigned weighty = pack(0);
  if constexpr (kBias || kShowsHiddenRows) {
    if (lane == 0) {
      atomicOr(&rows_with_weight[down], weighty);
    }
    __syncthreads();
    if (const unsigned hidden_rows = ~rows_with_weight[down]; hidden_rows != 0) {
      pack(hidden_rows);
    }
  }
  __syncthreads();
  if (const unsigned found = findings[threadIdx.x]; threadIdx.x < in.key_tiles) {
    in.mask.kinds[first_tile + threadIdx.x] =
        (found & kIsLive) == 0 ? kEmpty : (found & kIsChanged ? kMixed : kFull);
  }
}
#endif

#ifdef ENTRY_draw_kept
// What stock's dropout keeps of the fp32 weights. Its threads take four of them at a time, in turn.
extern "C" __global__ void __launch_bounds__(kThreads)
    draw_kept(const __grid_constant__ Arguments in, const __grid_constant__ Draw draw) {
  const TileIndex tile{int(blockIdx.z), int(blockIdx.y), int(blockIdx.x / in.key_tiles),
                       int(blockIdx.x % in.key_tiles)};
  if (in.mask.kinds[tile.in_mask(in)] == kEmpty) {
    return;
  }
  const bool is_replay = draw.seed_of_replay != nullptr;
  const unsigned long long seed = is_replay ? *draw.seed_of_replay : draw.seed;
  const unsigned long long offset = draw.offset + (is_replay ? *draw.offset_of_replay : 0);

  const int down = threadIdx.x / kWarp % 2;
  const int across = threadIdx.x / kSide;
  const unsigned query = tile.queries * kSide + threadIdx.x % kSide;
  const unsigned element = ((tile.batch * in.heads + tile.head) * in.queries + query) * in.keys +
                           tile.keys * kSide + across * kWarp;
  unsigned long long counter = offset / 4 + element / 4 / draw.threads;
  unsigned thread = element / 4 % draw.threads;
  const auto next_four = [&] {
    const Pack<unsigned, 4> words = philox(seed, counter, thread);
    if (++thread == draw.threads) {
      thread = 0;
      ++counter;
    }
    unsigned bits = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      bits |= unsigned(uniform_of(words[i]) < draw.chance_to_keep) << i;
    }
    return bits;
  };
  unsigned kept = 0;
#pragma unroll
  for (int first = 0; first < kWarp; first += 4) {
    kept |= next_four() << first;
  }
  if (in.keys % 4 != 0) {
    kept = __funnelshift_r(kept, next_four(), element % 4);
  }
  put_bits(in.kept + tile.in_scores(in) * kWordsOfBits, down, across, kept, transposed(kept));
}
#endif

}  // namespace tiled
