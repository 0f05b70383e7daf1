// Moves each pack of values straight between its place and the table. A thread has kUnroll packs,
// which share their indices if kSharesIndices. If kMovesSlices, a pack has one index, and is a pack
// in the table too. Variant: those, T, Index, kWraps, kRank, kWidth, kHasPackedIndices.

#include "kernels/indexing/loop.cuh"
#include "kernels/indexing/rows.cuh"

using Values = Pack<T, kWidth>;
constexpr int kIndicesPerPack = kMovesSlices ? 1 : kWidth;

// What one thread works on.
class Share {
 public:
  explicit Share(const IndexingLoop& loop) : loop_(loop) {
    unsigned rest = blockIdx.x * blockDim.x + threadIdx.x;
    const bool exists = rest < loop.threads;
#pragma unroll
    for (int dim = kRank - 1; dim > 0; --dim) {
      const IndexingLoop::Dim& own = loop.dims[dim];
      const unsigned quotient = (rest + __umulhi(rest, own.magic)) >> own.shift;
      advance(own.strides, rest - quotient * own.size);
      rest = quotient;
    }
    packs_ = exists ? min(kUnroll, loop.dims[0].size - rest * kUnroll) : 0;
    advance(loop.dims[0].strides, rest * kUnroll);

    Pack<Index, kIndicesPerPack> indices[kSets] = {};
#pragma unroll
    for (int k = 0; k < kSets; ++k) {
      if (has(k)) {
        indices[k] = indices_of(k);
      }
    }
    RowFinder row_at(loop.rows);
#pragma unroll
    for (int k = 0; k < kSets; ++k) {
#pragma unroll
      for (int i = 0; i < kIndicesPerPack; ++i) {
        rows_[k][i] = row_at(indices[k][i]) * loop.row_stride + i * loop.lane.table;
      }
    }
    row_at.check();
  }

  bool has(int k) const { return k < packs_; }

  T* in_table(int k, int i = 0) const {
    return static_cast<T*>(loop_.table) +
           (table_ + k * loop_.dims[0].strides.table + rows_[kSharesIndices ? 0 : k][i]);
  }

  Values* values(int k) const {
    return reinterpret_cast<Values*>(static_cast<T*>(loop_.values) +
                                     (values_ + k * loop_.dims[0].strides.values));
  }

 private:
  static constexpr int kSets = kSharesIndices ? 1 : kUnroll;

  void advance(const IndexingLoop::Strides& strides, unsigned steps) {
    table_ += steps * strides.table;
    indices_ += steps * strides.indices;
    values_ += steps * strides.values;
  }

  Pack<Index, kIndicesPerPack> indices_of(int k) const {
    const Index* const first =
        static_cast<const Index*>(loop_.indices) + (indices_ + k * loop_.dims[0].strides.indices);
    if constexpr (kHasPackedIndices) {
      return load<kIndicesPerPack>(first);
    } else {
      Pack<Index, kIndicesPerPack> indices;
#pragma unroll
      for (int i = 0; i < kIndicesPerPack; ++i) {
        indices[i] = first[i * loop_.lane.indices];
      }
      return indices;
    }
  }

  const IndexingLoop& loop_;
  unsigned table_ = 0;
  unsigned indices_ = 0;
  unsigned values_ = 0;
  int packs_;
  int rows_[kSets][kIndicesPerPack];
};

#ifdef ENTRY_indexing_read

extern "C" __global__ void indexing_read(const __grid_constant__ IndexingLoop loop) {
  const Share share(loop);
  Values packs[kUnroll];
#pragma unroll
  for (int k = 0; k < kUnroll; ++k) {
    if (kMovesSlices && share.has(k)) {
      packs[k] = load<kWidth>(share.in_table(k));
    } else if (share.has(k)) {
#pragma unroll
      for (int i = 0; i < kIndicesPerPack; ++i) {
        packs[k][i] = *share.in_table(k, i);
      }
    }
  }
#pragma unroll
  for (int k = 0; k < kUnroll; ++k) {
    if (share.has(k)) {
      *share.values(k) = packs[k];
    }
  }
}

#elif defined(ENTRY_indexing_write)

extern "C" __global__ void indexing_write(const __grid_constant__ IndexingLoop loop) {
  const Share share(loop);
  Values packs[kUnroll];
#pragma unroll
  for (int k = 0; k < kUnroll; ++k) {
    if (share.has(k)) {
      packs[k] = *share.values(k);
    }
  }
#pragma unroll
  for (int k = 0; k < kUnroll; ++k) {
    if (share.has(k)) {
      store(share.in_table(k), packs[k]);
    }
  }
}

#else

#include "kernels/cuda/words.cuh"

// One atomic instruction for a whole pack, which GPUs have from Hopper on. ADD_WORDS names it.
inline void add_atomically(T* address, const Values& pack) {
  constexpr int kWords = sizeof(Values) / 4;
  unsigned words[kWords];
  memcpy(words, &pack, sizeof(pack));
  if constexpr (kWords == 4) {
    asm volatile(ADD_WORDS(".v4") " [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(words[0]),
                 "r"(words[1 % kWords]), "r"(words[2 % kWords]), "r"(words[3 % kWords]));
  } else if constexpr (kWords == 2) {
    asm volatile(ADD_WORDS(".v2") " [%0], {%1, %2};" ::"l"(address), "r"(words[0]),
                 "r"(words[1 % kWords]));
  } else {
    asm volatile(ADD_WORDS("") " [%0], %1;" ::"l"(address), "r"(words[0]));
  }
}

// Packs for the same place are added up first, as where a graph's edges are sorted.
extern "C" __global__ void indexing_add(const __grid_constant__ IndexingLoop loop) {
  const Share share(loop);
  Words<T, kWidth> packs[kUnroll];
#pragma unroll
  for (int k = 0; k < kUnroll; ++k) {
    packs[k].read_or_zeros(share.values(k)->elements, share.has(k));
  }
  Pack<float, kWidth> sums;
#pragma unroll
  for (int k = 0; k < kUnroll; ++k) {
    const bool continues = k > 0 && share.in_table(k) == share.in_table(k - 1);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      sums[i] = continues ? sums[i] + packs[k][i] : packs[k][i];
    }
    const bool ends =
        k + 1 == kUnroll || !share.has(k + 1) || share.in_table(k + 1) != share.in_table(k);
    if (share.has(k) && ends) {
      add_atomically(share.in_table(k), from_float<T>(sums));
    }
  }
}

#endif
