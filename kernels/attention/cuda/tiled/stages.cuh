// How tiles come into shared memory, become scores, and leave.

#pragma once

#include "kernels/attention/cuda/tiled/products.cuh"
#include "kernels/attention/cuda/tiled/tile_index.cuh"

namespace tiled {

// Starts to copy 16 bytes, or to clear them without reading any.
inline void fetch_chunk(unsigned to, const void* from, bool exists = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(exists ? 16 : 0)
               : "memory");
}

inline void await_fetches() {
  asm volatile("cp.async.wait_all;" ::: "memory");
  if constexpr (kWgmma) {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }
  __syncthreads();
}

// Calls `move(offset in shared memory, address, exists)` for the thread's chunks of 64 rows, from
// `first_row` on.
template <int kColumns>
void for_own_chunks(T* matrix, int pitch, int first_row, int rows, auto move) {
  const int place = threadIdx.x % 8 * 8;
  const int line = threadIdx.x / 8;
#pragma unroll
  for (int down = 0; down < kSide; down += 16) {
    T* const chunk = matrix + place + 1LL * (first_row + line + down) * pitch;
#pragma unroll
    for (int first = 0; first < kColumns; first += kSide) {
      move(offset_in_panel(line, place) + down * kLineBytes + first / kSide * kPanelBytes,
           chunk + first,
           first_row + line < rows - down && (kColumns % kSide == 0 || first + place < kColumns));
    }
  }
}

// The tokens of one head.
struct Head {
  Head(const Strided& tensor, int batch, int head, int tokens)
      : data(static_cast<T*>(tensor.data) + batch * tensor.batch + head * tensor.head),
        row(tensor.row),
        column(tensor.column),
        tokens(tokens) {}

  Head from(int first_column) const {
    Head rest = *this;
    rest.data += 1LL * first_column * column;
    return rest;
  }

  // The rows must be dense and aligned.
  void fetch(int tile, unsigned slab) const {
    for_own_chunks<kWidth>(data, row, tile * kSide, tokens, [&](unsigned to, T* from, bool exists) {
      fetch_chunk(slab + to, from, exists);
    });
  }

  // By way of `slab`, so that whole sectors are written.
  template <int kColumns = kWidth>
  void put(int tile, const auto& sums, unsigned slab) const {
    if (column != 1) {
      T* const first = data + 1LL * tile * kSide * row;
      const int rows = tokens - tile * kSide;
#pragma unroll
      for (int i = 0; i < kColumns / 2; ++i) {
        if (row_of_sum(i) < rows) {
          first[1LL * row_of_sum(i) * row + 1LL * column_of_sum(i) * column] =
              from_float<T>(sums[i / kOwn][i % kOwn]);
        }
      }
      return;
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kColumns / 2; i += 2) {
      const unsigned offset = offset_in_panel(row_of_sum(i), column_of_sum(i % kOwn));
      write<2>(shared_at<T>(slab + i / kOwn * kPanelBytes + offset),
               [&](int j) { return sums[i / kOwn][i % kOwn + j]; });
    }
    __syncthreads();
    for_own_chunks<kColumns>(
        data, row, tile * kSide, tokens, [&](unsigned from, T* to, bool exists) {
          if (exists) {
            store(reinterpret_cast<unsigned*>(to), load<4>(shared_at<unsigned>(slab + from)));
          }
        });
  }

  // The rows of both must be dense and aligned.
  void copy(int tile, const Head& to) const {
    constexpr int kChunks = kWidth / 8;
    constexpr int kTurns = (kSide * kChunks + kThreads - 1) / kThreads;
    const auto for_each_chunk = [&](const Head& head, auto move) {
#pragma unroll
      for (int turn = 0; turn < kTurns; ++turn) {
        const int chunk = turn * kThreads + threadIdx.x;
        const int token = tile * kSide + chunk / kChunks;
        if (chunk < kSide * kChunks && token < tokens) {
          move(turn, reinterpret_cast<unsigned*>(head.data + 1LL * token * head.row +
                                                 chunk % kChunks * 8));
        }
      }
    };
    Pack<unsigned, 4> chunks[kTurns];
    for_each_chunk(*this, [&](int turn, unsigned* address) { chunks[turn] = load<4>(address); });
    for_each_chunk(to, [&](int turn, unsigned* address) { store(address, chunks[turn]); });
  }

  T* data;
  int row;
  int column;
  int tokens;
};

// The thread's bits of a tile, by the index of the sum.
class OwnBits {
 public:
  explicit OwnBits(unsigned address) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto words = load<2>(shared_at<unsigned>(address) + 2 * row_of_sum(2 * half));
      words_[half] = {{words[0] >> column_of_sum(0), words[1] >> column_of_sum(0)}};
    }
  }

  bool operator[](int i) const {
    return (words_[half_of(i)][i / 16] & 1U << (i % 16 / 4 * 8 + i % 2)) != 0;
  }

 private:
  Pack<unsigned, 2> words_[2];
};

// One of the two stages that follow kFixed slabs. A thread's rows are keys if kByKeys.
template <int kFixed, int kSlabs, bool kByKeys = false>
class Stage {
 public:
  explicit Stage(int step)
      : first_(first_tile() + kFixed * kSlabBytes + step % 2 * kFootprint.stage(kSlabs)) {}

  unsigned slab(int index) const { return first_ + index * kSlabBytes; }
  OwnBits kept() const { return OwnBits(small() + kBitBytes); }
  Pack<float, 4> notes_of(unsigned query) const {
    return load<4>(shared_at<float>(small() + 2 * kBitBytes) + 4 * query);
  }

  void fetch_mask(const Arguments& in, const TileIndex& tile) const {
    if constexpr (kBias) {
      T* const bias = static_cast<T*>(in.mask.tiles) + tile.in_mask(in) * kSide * kSide;
      for_own_chunks<kSide>(bias, kSide, 0, kSide, [&](unsigned to, T* from, bool /*exists*/) {
        fetch_chunk(slab(kSlabs) + to, from);
      });
    } else {
      fetch_bits(small(), static_cast<const unsigned*>(in.mask.tiles), tile.in_mask(in), 0);
    }
  }

  void fetch_kept(const Arguments& in, const TileIndex& tile) const {
    if constexpr (kDropout) {
      fetch_bits(small() + kBitBytes, in.kept, tile.in_scores(in), 1);
    }
  }

  void fetch_notes(const Arguments& in, const TileIndex& tile) const {
    if (const unsigned query = threadIdx.x - kSide; query < kSide) {
      fetch_chunk(small() + 2 * kBitBytes + 16 * query,
                  in.row_notes + 4 * (tile.band(in) * kSide + query));
    }
  }

  // Turns dot products into scores. Without a bias, those are left for to_base_2() to scale.
  void apply_mask(Tile& scores, bool is_mixed, float scale) const {
    if (is_mixed && kBias) {
#pragma unroll
      for (int column = 0; column < kSide; column += 16) {
        const Words<T, 8> bias = elements_of(own_fragment<kByKeys>(slab(kSlabs), column));
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          scores[column / 2 + i] = fmaf(scores[column / 2 + i], scale, bias[i]);
        }
      }
    } else if (is_mixed) {
      const OwnBits visible(small());
#pragma unroll
      for (int i = 0; i < kOwn; ++i) {
        scores[i] = visible[i] ? scores[i] : -infinity();
      }
    } else if (kBias) {
#pragma unroll
      for (float& score : scores) {
        score = __fmul_rn(score, scale);
      }
    }
  }

 private:
  static constexpr unsigned kBitBytes = kSide * kSide / 8;

  unsigned small() const { return slab(kSlabs) + (kBias ? kPanelBytes : 0); }

  static void fetch_bits(unsigned to, const unsigned* all, long long tile, unsigned warp) {
    if (threadIdx.x / kWarp == warp) {
      fetch_chunk(to + 16 * lane(),
                  all + tile * kWordsOfBits + kByKeys * kWordsOfBits / 2 + 4 * lane());
    }
  }

  unsigned first_;
};

// It multiplies only differences of scores: a bias of the lowest number would overflow.
inline float to_base_2(const Arguments& in) { return 1.44269504f * (kBias ? 1 : in.scale); }

inline float power_of_2(float exponent) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}

__shared__ unsigned short live_tiles[kMostTiles];
__shared__ int live_count;

// The tiles of a row or column that are not empty. A block has one such list at a time.
class LiveTiles {
 public:
  LiveTiles(const Kind* kinds, int stride, int tiles) {
    if (threadIdx.x < kWarp) {
      int found = 0;
      for (int first = 0; first < tiles; first += kWarp) {
        const int tile = first + lane();
        const Kind kind = tile < tiles ? kinds[tile * stride] : kEmpty;
        const unsigned live = __ballot_sync(kAllLanes, kind != kEmpty);
        if (kind != kEmpty) {
          live_tiles[found + __popc(live & ((1U << lane()) - 1))] = 2 * tile + (kind == kMixed);
        }
        found += __popc(live);
      }
      live_count = found;
    }
    __syncthreads();
    count = live_count;
  }

  int operator[](int step) const { return live_tiles[step] / 2; }
  bool is_mixed(int step) const { return live_tiles[step] % 2 != 0; }

  int count;
};

// The way of a block that has one tile of queries along the keys.
template <int kFixed>
struct AlongKeys {
  using Step = Stage<kFixed, 2>;

  // Later queries usually see more keys, so they start first.
  static TileIndex own_tile(const Arguments& in) {
    return {int(blockIdx.z), int(blockIdx.y), in.query_tiles - 1 - int(blockIdx.x), 0};
  }

  explicit AlongKeys(const Arguments& in)
      : in(in),
        own(own_tile(in)),
        keys(in.key, own.batch, own.head / in.group, in.keys),
        values(in.value, own.batch, own.head / in.group, in.keys),
        live(in.mask.kinds + own.in_mask(in), 1, in.key_tiles) {}

  void fetch(int step) const {
    if (step >= live.count) {
      return;
    }
    const Step stage(step);
    const TileIndex tile{own.batch, own.head, own.queries, live[step]};
    keys.fetch(tile.keys, stage.slab(0));
    values.fetch(tile.keys, stage.slab(1));
    if (live.is_mixed(step)) {
      stage.fetch_mask(in, tile);
    }
    stage.fetch_kept(in, tile);
  }

  const Arguments& in;
  TileIndex own;
  Head keys;
  Head values;
  LiveTiles live;
};

// Where the thread's sums from `i` to `i + 3` of the unrounded result lie.
inline float* unrounded_at(const Arguments& in, const TileIndex& tile, int i) {
  return in.unrounded + tile.band(in) * kSide * kWidth + i * kThreads + 4 * threadIdx.x;
}

}  // namespace tiled
