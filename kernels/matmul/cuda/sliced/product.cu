// Multiplies the operands that slices.cu has cut. Of the nine products of their slices, six reach
// fp32's last bit.
//
// Tensor cores truncate as they add, which shows on data of one sign. So they add only 64 terms,
// and the leading slices' apart from the others, before the sums go to fp32 additions that round.
//
// Variant: kWidth (a block has 128 × kWidth results at a time), kStages.

#include "kernels/cuda/wgmma/tiles.cuh"
#include "kernels/matmul/cuda/sliced/arguments.cuh"

constexpr int kThreads = 2 * kWarpgroup;
constexpr int kBandsOfB = kWidth / kLine;
constexpr int kSums = kWidth / 2;

// Counts threads' arrivals and bytes that have been copied. Its rounds alternate in parity.
class Barrier {
 public:
  void initialize(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals));
  }

  void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }

  void arrive_and_expect(unsigned bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()),
                 "r"(bytes)
                 : "memory");
  }

  void copy(unsigned to, const void* from, unsigned bytes) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
            "r"(to),
        "l"(from), "r"(bytes), "r"(address())
        : "memory");
  }

  void await(unsigned round) {
    asm volatile(
        "{.reg .pred is_over; again: mbarrier.try_wait.parity.shared::cta.b64 is_over, [%0], %1;"
        "@!is_over bra again;}" ::"r"(address()),
        "r"(round % 2)
        : "memory");
  }

 private:
  unsigned address() { return __cvta_generic_to_shared(&state_); }

  unsigned long long state_;
};

__shared__ Barrier filled[kStages];
__shared__ Barrier emptied[kStages];

// Blocks that run together take a few rows of tiles, so that their operands stay in the cache.
struct ResultTile {
  ResultTile(const SlicedProduct& product, unsigned index) {
    constexpr unsigned kRowsTogether = 8;
    const unsigned down = product.a.bands / 2;
    const unsigned across = product.b.bands / kBandsOfB;
    matrix = index / (down * across);
    index -= matrix * down * across;
    const unsigned first = index / (kRowsTogether * across) * kRowsTogether;
    const unsigned rows = min(kRowsTogether, down - first);
    index -= first * across;
    band_of_a = (first + index % rows) * 2 + threadIdx.x / kWarpgroup;
    band_of_b = index / rows * kBandsOfB;
  }

  unsigned first_unit(const SlicedProduct& product, const SlicedOperand& operand,
                      unsigned band) const {
    return ((operand.batch > 1 ? matrix : 0) * operand.bands + band) * product.steps;
  }

  unsigned matrix;
  unsigned band_of_a;  // of this warpgroup
  unsigned band_of_b;
};

// Goes through one operand's units for all of a block's tiles, ahead of their use.
template <bool kIsA>
class Walk {
 public:
  Walk(const SlicedProduct& product, unsigned tiles) : product_(product), tiles_(tiles) { enter(); }

  bool is_over() const { return tile_ >= tiles_; }
  const char* unit() const { return operand().units + 1LL * (first_ + step_) * kUnitBytes; }

  void advance() {
    if (++step_ == product_.steps) {
      step_ = 0;
      tile_ += gridDim.x;
      enter();
    }
  }

 private:
  const SlicedOperand& operand() const { return kIsA ? product_.a : product_.b; }

  // Past the end it stays on units that exist.
  void enter() {
    const ResultTile tile(product_, min(tile_, tiles_ - 1));
    first_ = tile.first_unit(product_, operand(), kIsA ? tile.band_of_a : tile.band_of_b);
  }

  const SlicedProduct& product_;
  unsigned tiles_;
  unsigned tile_ = blockIdx.x;
  unsigned first_;
  int step_ = 0;
};

struct SlicesOfA {
  void read(const char* unit) {
#pragma unroll
    for (int i = 0; i < 12; ++i) {
      terms[i / 4][i % 4] =
          __ldcg(reinterpret_cast<const uint4*>(unit) + i * kWarpgroup + threadIdx.x % kWarpgroup);
    }
  }

  // In registers of their own. The compiler would read the next into those that are in use, and so
  // have to wait for each product.
  SlicesOfA copy(unsigned zero) const {
    SlicesOfA own;
#pragma unroll
    for (int i = 0; i < 12; ++i) {
      const auto [x, y, z, w] = terms[i / 4][i % 4];
      uint4& to = own.terms[i / 4][i % 4];
      to = {x ^ zero, y ^ zero, z ^ zero, w ^ zero};
      asm volatile("" : "+r"(to.x), "+r"(to.y), "+r"(to.z), "+r"(to.w)::"memory");
    }
    return own;
  }

  uint4 terms[3][4];
};

inline unsigned stage_at(unsigned turn) {
  return first_tile() + turn % kStages * kBandsOfB * kUnitBytes;
}

inline void fetch_b(Walk<false>& walk, unsigned turn, int steps) {
  if (walk.is_over()) {
    return;
  }
  if (threadIdx.x == 0) {
    if (turn >= kStages) {
      emptied[turn % kStages].await(turn / kStages - 1);
    }
    Barrier& barrier = filled[turn % kStages];
    barrier.arrive_and_expect(kBandsOfB * kUnitBytes);
#pragma unroll
    for (int band = 0; band < kBandsOfB; ++band) {
      barrier.copy(stage_at(turn) + band * kUnitBytes,
                   walk.unit() + 1LL * band * steps * kUnitBytes, kUnitBytes);
    }
  }
  __syncwarp();
  walk.advance();
}

__forceinline__ void multiply(float (&sums)[kSums], const uint4 (&a)[4], unsigned stage,
                              int slice_of_b, bool adds) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    ::product<0, 0>(
        sums, a[i],
        descriptor<false, 3 * 8 * kLineBytes>(stage + slice_of_b * 8 * kLineBytes, 16 * i),
        adds || i > 0);
  }
}

__forceinline__ void add_when_done(float (&totals)[kSums], float (&sums)[kSums]) {
  await_products(sums);
#pragma unroll
  for (int i = 0; i < kSums; ++i) {
    totals[i] += sums[i];
  }
}

// For a whole warp.
inline bool is_beyond_slices(const SlicedProduct& product, const ResultTile& tile) {
  const int* const of_a = product.a.is_beyond + tile.first_unit(product, product.a, tile.band_of_a);
  const int* const of_b = product.b.is_beyond + tile.first_unit(product, product.b, tile.band_of_b);
  int is_beyond = 0;
#pragma unroll 1
  for (int unit = threadIdx.x % kWarp; unit < kBandsOfB * product.steps; unit += kWarp) {
    is_beyond |= of_b[unit] | of_a[min(unit, product.steps - 1)];
  }
  return __any_sync(kAllLanes, is_beyond);
}

inline float& element_of(const StridedMatrix& matrix, unsigned index, int row, int column) {
  return matrix
      .data[index * matrix.batch_stride + row * matrix.row_stride + column * matrix.column_stride];
}

inline float finished(const SlicedProduct& product, unsigned matrix, int row, int column,
                      float sum) {
  return product.addend.data == nullptr
             ? product.alpha * sum
             : fmaf(product.alpha, sum,
                    product.beta * element_of(product.addend, matrix, row, column));
}

// From the operands themselves, for infinities and numbers near the top of fp32's range.
__forceinline__ void multiply_plainly(const SlicedProduct& product, const ResultTile tile) {
#pragma unroll 1
  for (int first = 0; first < kSums; first += 16) {
    const auto row_of = [&](int i) { return int(tile.band_of_a * kLine + row_of_sum(i)); };
    const auto column_of = [&](int i) {
      return int(tile.band_of_b * kLine + column_of_sum(first + i));
    };
    float totals[16] = {};
    for (int run = 0; run < product.terms; run += kLine) {
      float sums[16] = {};
      for (int term = run; term < min(run + kLine, product.terms); ++term) {
#pragma unroll
        for (int i = 0; i < 16; ++i) {
          sums[i] = fmaf(
              element_of(product.a.matrix, tile.matrix, min(row_of(i), product.a.rows - 1), term),
              element_of(product.b.matrix, tile.matrix, min(column_of(i), product.b.rows - 1),
                         term),
              sums[i]);
        }
      }
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        totals[i] += sums[i];
      }
    }
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      if (row_of(i) < product.a.rows && column_of(i) < product.b.rows) {
        element_of(product.out, tile.matrix, row_of(i), column_of(i)) =
            finished(product, tile.matrix, row_of(i), column_of(i), totals[i]);
      }
    }
  }
}

__forceinline__ void write_results(const SlicedProduct& product, const ResultTile& tile,
                                   const float (&totals)[kSums]) {
#pragma unroll
  for (int i = 0; i < kSums; i += 2) {
    const int row = tile.band_of_a * kLine + row_of_sum(i);
    const int column = tile.band_of_b * kLine + column_of_sum(i);
    if (row < product.a.rows && column < product.b.rows) {
      float* const to = &element_of(product.out, tile.matrix, row, column);
      const auto result = [&](int j) {
        return finished(product, tile.matrix, row, column + j, totals[i + j] * 0x1p-32f);
      };
      if constexpr (kWritesPairs) {
        store(to, Pack<float, 2>{{result(0), result(1)}});
      } else {
        to[0] = result(0);
        if (column + 1 < product.b.rows) {
          to[1] = result(1);
        }
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, 1)
    sliced_product(const __grid_constant__ SlicedProduct product) {
  if (threadIdx.x < kStages) {
    filled[threadIdx.x].initialize(1);
    emptied[threadIdx.x].initialize(kThreads / kWarp);
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }
  __syncthreads();

  // The stage that is refilled was used two turns ago, so neither warpgroup waits for the other.
  constexpr int kAhead = kStages - 2;
  const unsigned tiles = product.batch * (product.a.bands / 2) * (product.b.bands / kBandsOfB);
  Walk<true> walk_a(product, tiles);
  Walk<false> walk_b(product, tiles);
#pragma unroll 1
  for (int turn = 0; turn < kAhead; ++turn) {
    fetch_b(walk_b, turn, product.steps);
  }
  SlicesOfA next;
  next.read(walk_a.unit());

  unsigned turn = 0;
  float sums[kSums] = {};
#pragma unroll 1
  for (unsigned index = blockIdx.x; index < tiles; index += gridDim.x) {
    float totals[kSums] = {};
#pragma unroll 1
    for (int step = 0; step < product.steps; ++step, ++turn) {
      const SlicesOfA a = next.copy(product.zero);
      const unsigned stage = stage_at(turn);
      filled[turn % kStages].await(turn / kStages);
      begin_products(sums);
      multiply(sums, a.terms[2], stage, 0, false);
      multiply(sums, a.terms[1], stage, 1, true);
      multiply(sums, a.terms[0], stage, 2, true);
      multiply(sums, a.terms[1], stage, 0, true);
      multiply(sums, a.terms[0], stage, 1, true);
      if constexpr (!kApart) {
        multiply(sums, a.terms[0], stage, 0, true);
      }
      end_products();
      walk_a.advance();
      next.read(walk_a.unit());
      fetch_b(walk_b, turn + kAhead, product.steps);
      add_when_done(totals, sums);

      if constexpr (kApart) {
        begin_products(sums);
        multiply(sums, a.terms[0], stage, 0, false);
        end_products();
        add_when_done(totals, sums);
      }
      if (threadIdx.x % kWarp == 0) {
        emptied[turn % kStages].arrive();
      }
    }
    const ResultTile tile(product, index);
    if (is_beyond_slices(product, tile)) {
      multiply_plainly(product, tile);
    } else {
      write_results(product, tile, totals);
    }
  }
}
