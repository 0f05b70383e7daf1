// The two products of attention, by a block of four warps: with wgmma if kWgmma, else with
// mma.sync. Both read the same panels, and leave a thread the same 32 of 64 × 64 sums.

#pragma once

#include "kernels/attention/cuda/tiled/arguments.cuh"
#include "kernels/cuda/wgmma/tiles.cuh"
#include "kernels/cuda/words.cuh"

namespace tiled {

constexpr Footprint kFootprint{kWidth, kBias};
constexpr int kResidentBlocks = kWidth <= 64 ? 3 : (kWidth <= 128 ? 2 : 1);
constexpr unsigned kPanelBytes = Footprint::kPanelBytes;
constexpr unsigned kSlabBytes = kFootprint.slab();
constexpr int kOwn = kSide * kSide / kThreads;

using Tile = float[kOwn];
// A warp's 16 × 16 elements. A thread's are those of eight consecutive sums.
using Fragment = Pack<unsigned, 4>;

inline unsigned lane() { return threadIdx.x % kWarp; }
inline unsigned first_row_of_warp() { return threadIdx.x / kWarp * 16; }
// Which of the thread's two rows a sum lies in.
constexpr int half_of(int i) { return i / 2 % 2; }

// Over the four threads that share a row.
inline float across_row(float value, auto combine) { return reduce<4>(value, combine); }

// Four matrices of 8 × 8. Each lane names one line of one of them.
template <bool kTransposes>
Fragment load_matrices(unsigned panel, unsigned line, unsigned place) {
  const unsigned address = panel + offset_in_panel(line, place);
  Fragment words;
  if constexpr (kTransposes) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address)
                 : "memory");
  }
  return words;
}

// The warp's rows of a panel, or of its transpose, from `column` on.
template <bool kTransposes = false>
Fragment own_fragment(unsigned panel, int column) {
  return kTransposes ? load_matrices<true>(panel, column + lane() / 16 * 8 + lane() % 8,
                                           first_row_of_warp() + lane() / 8 % 2 * 8)
                     : load_matrices<false>(panel, first_row_of_warp() + lane() % 16,
                                            column + lane() / 16 * 8);
}

inline Words<T, 8> elements_of(const Fragment& fragment) {
  Words<T, 8> elements;
  elements.read(reinterpret_cast<const T*>(&fragment));
  return elements;
}

// An instruction's type is part of its text.
#define WITH_TYPE(INSTRUCTION)    \
  if constexpr (kIsBFloat16<T>) { \
    INSTRUCTION("bf16");          \
  } else {                        \
    INSTRUCTION("f16");           \
  }
#define FOUR_SUMS(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])

// Adds to 16 columns.
inline void add_by_warp(float* sums, const Fragment& a, const Fragment& b) {
#define MMA(TYPE)                                                  \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE       \
      ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : FOUR_SUMS(4 * half)                                        \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[2 * half]), "r"(b[2 * half + 1]))
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    WITH_TYPE(MMA)
  }
}

// Starts to add to 64 columns. `b` describes a panel with a line for each term.
inline void add_by_warpgroup(Tile& sums, const Fragment& a, unsigned long long b) {
#define WGMMA(TYPE)                                                                           \
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." TYPE "." TYPE                    \
               " {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20," \
               "%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31}, {%32,%33,%34,%35}, %36, 1, 1, " \
               "1, 1;"                                                                        \
               : FOUR_SUMS(0), FOUR_SUMS(4), FOUR_SUMS(8), FOUR_SUMS(12), FOUR_SUMS(16),      \
                 FOUR_SUMS(20), FOUR_SUMS(24), FOUR_SUMS(28)                                  \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))
  WITH_TYPE(WGMMA)
}

// A descriptor counts in 16 bytes. Adding to one is quicker than making another.
template <bool kTransposed>
unsigned long long descriptor_in(unsigned slab, int panel, int term) {
  const unsigned long long first = descriptor<kTransposed>(slab, 0);
  const unsigned offset = panel * kPanelBytes + term * (kTransposed ? kLineBytes : 2);
  return first >> 32 << 32 | unsigned(first) + offset / 16;
}

// Starts sums = a × bᵀ, for two slabs.
inline void start_dot_products(Tile& sums, unsigned a, unsigned b) {
  if constexpr (kWgmma) {
    begin_products(sums);
  }
#pragma unroll
  for (int term = 0; term < kWidth; term += 16) {
    const int panel = term / kSide;
    const int place = term % kSide;
    if constexpr (kWgmma) {
      product<0, 0>(sums, descriptor_in<false>(a, panel, place),
                    descriptor_in<false>(b, panel, place), term > 0);
    } else {
      const Fragment rows = own_fragment(a + panel * kPanelBytes, place);
#pragma unroll
      for (int column = 0; column < kSide; column += 16) {
#pragma unroll
        for (int i = 0; i < 8 && term == 0; ++i) {
          sums[column / 2 + i] = 0;
        }
        add_by_warp(
            sums + column / 2, rows,
            load_matrices<false>(b + panel * kPanelBytes, column + lane() / 16 * 8 + lane() % 8,
                                 place + lane() / 8 % 2 * 8));
      }
    }
  }
  if constexpr (kWgmma) {
    end_products();
  }
}

inline void await_tile(Tile& sums) {
  if constexpr (kWgmma) {
    await_products(sums);
  }
}

// For each of 64 rows, a weighted sum of the rows of slabs. If kPrecise, a weight is split into two
// numbers of T. If kRescales, each row's weights are first brought to the top of fp16's range.
template <bool kRescales, int kColumns = kWidth>
class WeightedSums {
  static constexpr int kPanels = Footprint{kColumns}.panels();

 public:
  // Starts to add weights × slab.
  void add(Tile& weights, unsigned slab) {
    if constexpr (kRescales) {
      rescale(weights);
    }
    Fragment parts[kParts][kSide / 16];
    split(weights, parts);
    if constexpr (kWgmma) {
#pragma unroll
      for (int panel = 1; panel < kPanels; ++panel) {
        pin(sums[panel]);
      }
      begin_products(sums[0]);
    }
#pragma unroll
    for (int term = 0; term < kSide; term += 16) {
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        add_terms(parts, slab, panel, term);
      }
    }
    if constexpr (kWgmma) {
      end_products();
    }
  }

  void await() {
#pragma unroll
    for (Tile& tile : sums) {
      await_tile(tile);
    }
  }

  // By a factor for each of the thread's rows.
  void multiply(const float (&factors)[2]) {
#pragma unroll
    for (int i = 0; i < kPanels * kOwn; ++i) {
      sums[i / kOwn][i % kOwn] *= factors[half_of(i)];
    }
  }

  // Leaves the true sums, times `factor`.
  void finish(float factor) {
    if constexpr (kRescales) {
      multiply({1 / scales_[0], 1 / scales_[1]});
    }
    multiply({factor, factor});
  }

  Tile sums[kPanels] = {};

 private:
  static constexpr int kParts = kPrecise ? 2 : 1;
  using Parts = Fragment[kParts][kSide / 16];

  static void split(const Tile& weights, Parts& parts) {
#pragma unroll
    for (int block = 0; block < kSide / 16; ++block) {
      const float* const eight = weights + 8 * block;
      write<8>(reinterpret_cast<T*>(&parts[0][block]), [&](int i) { return eight[i]; });
      if constexpr (kPrecise) {
        const Words<T, 8> high = elements_of(parts[0][block]);
        write<8>(reinterpret_cast<T*>(&parts[kParts - 1][block]),
                 [&](int i) { return eight[i] - high[i]; });
      }
      // They must be ready before the fence that begins the products.
#pragma unroll
      for (int i = 0; i < kParts * 4 && kWgmma; ++i) {
        asm volatile("" : "+r"(parts[i / 4][block][i % 4]));
      }
    }
  }

  void add_terms(const Parts& parts, unsigned slab, int panel, int term) {
    if constexpr (kWgmma) {
#pragma unroll
      for (const auto& part : parts) {
        add_by_warpgroup(sums[panel], part[term / 16], descriptor_in<true>(slab, panel, term));
      }
    } else {
#pragma unroll
      for (int column = 0; column < kSide && panel * kSide + column < kColumns; column += 16) {
        const Fragment rows = load_matrices<true>(slab + panel * kPanelBytes, term + lane() % 16,
                                                  column + lane() / 16 * 8);
#pragma unroll
        for (const auto& part : parts) {
          add_by_warp(sums[panel] + column / 2, part[term / 16], rows);
        }
      }
    }
  }

  // A row's scale is the power of two that puts its largest weight so far just below 2¹⁵.
  void rescale(Tile& weights) {
    float largest[2] = {0x1p-60f, 0x1p-60f};
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      largest[half_of(i)] = fmaxf(largest[half_of(i)], fabsf(weights[i]));
    }
    float changes[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const unsigned exponent = __float_as_uint(across_row(largest[half], Max{})) >> 23;
      const float scale = fminf(scales_[half], __uint_as_float((2 * 127 + 14 - exponent) << 23));
      changes[half] = __fdividef(scale, scales_[half]);
      scales_[half] = scale;
    }
    multiply(changes);
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      weights[i] *= scales_[half_of(i)];
    }
  }

  float scales_[2] = {0x1p74f, 0x1p74f};
};

}  // namespace tiled
