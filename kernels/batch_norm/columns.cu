// Batch norm of data seen as a matrix whose columns each belong to one channel: channels-last data,
// or channels-first data with planes too small or too odd for wide accesses. It reads the data
// twice, because a tile holds only a little of each of its channels.
//
// Variant, besides that of arithmetic.cuh: kHasPlanes.

#ifdef __CUDACC_RTC__

#include "kernels/batch_norm/channel.cuh"

// The ops that compute a gradient read several tensors. So they run in the first pass alone, which
// leaves their result in the output's memory unless they store it anyway.
constexpr bool kKeepsGradient = kBackward && kHasOpsBefore;
constexpr bool kRecomputesX = !kBackward && kHasOpsBefore;

// One thread's part of a tile: `count` packs below one another, `step` elements apart.
struct Strip {
  Strip(const NormShape& shape, const ColumnTiling& tiling, const ColumnTiling::Pass& pass,
        unsigned block)
      : band(block / tiling.tiles_per_band),
        column((block % tiling.tiles_per_band * tiling.lanes + threadIdx.x % tiling.lanes) *
               kWidth) {
    const unsigned columns = shape.channels * shape.plane;
    const unsigned line = threadIdx.x / tiling.lanes;
    const unsigned row = band * pass.band_rows + line;
    const bool exists = column < columns && line < tiling.height && row < shape.outer;
    first = 1LL * row * columns + column;
    step = 1LL * pass.step_rows * columns;
    count = exists ? min(pass.depth, (unsigned(shape.outer) - row - 1) / pass.step_rows + 1) : 0;
  }

  // Issues the loads of a batch of packs before it finishes any.
  template <typename Loads, int kBatch>
  void in_batches(auto read, auto finish, auto after_batch) const {
    for (unsigned done = 0; done < count; done += kBatch) {
      Loads batch[kBatch];
#pragma unroll
      for (int k = 0; k < kBatch; ++k) {
        read(batch[k], first + min(done + k, count - 1) * step);
      }
#pragma unroll
      for (int k = 0; k < kBatch; ++k) {
        if (done + k < count) {
          finish(batch[k], first + (done + k) * step);
        }
      }
      after_batch(done + kBatch);
    }
  }

  unsigned channel(const NormShape& shape, int j) const {
    return kHasPlanes ? (column + j) / shape.parts : column + j;
  }

  unsigned band;
  unsigned column;
  long long first;
  long long step;
  unsigned count;
};

// Neighbouring threads read neighbouring coefficients.
inline unsigned place_of(const NormShape& shape, unsigned channel) {
  return kHasPlanes ? channel
                    : channel % kWidth * unsigned(shape.channels / kWidth) + channel / kWidth;
}

struct Loads {
  Incoming<T, kWidth> incoming;
  Outgoing<T, kWidth> outgoing;
  Words<T, kWidth> x;
  Words<T, kWidth> grad;
};

// Leaves each column's sums in `sums`, kThreads + 1 apart.
inline void sum_strip(const Ports& ports, const NormData& data, const NormShape& shape,
                      const Strip& strip, Sums* sums) {
  constexpr int kBatch = kBackward || kHasOpsBefore ? 4 : 8;
  // Short runs of additions round less. A chain's batch may be shorter, and must not change them.
  constexpr int kRun = 8;
  Accumulator totals[kWidth];
  Accumulator recent[kWidth];
  float origins[kWidth];
#pragma unroll
  for (int j = 0; j < kWidth; ++j) {
    origins[j] = origin_of(ports, data, shape, strip.channel(shape, j));
    totals[j].centre = kBackward ? origins[j] : peek<T>(ports, data.x, strip.first + j);
    recent[j] = totals[j];
  }
  const bool keeps = kKeepsGradient && !Incoming<T, kWidth>::is_stored(ports);
  strip.in_batches<Loads, kBatch>(
      [&](Loads& loads, long long element) {
        loads.incoming.read(ports, incoming_of(data), element);
        if constexpr (kBackward) {
          loads.x.read(static_cast<const T*>(data.x) + element);
        }
      },
      [&](Loads& loads, long long element) {
        const Elements own = loads.incoming.finish(ports, true).pack();
        const Elements x = kBackward ? loads.x.pack() : own;
        if (keeps) {
          store(static_cast<T*>(data.out) + element, own);
        }
#pragma unroll
        for (int j = 0; j < kWidth; ++j) {
          recent[j].add(x[j], own[j]);
        }
      },
      [&](unsigned done) {
        if (done % kRun != 0 && done < strip.count) {
          return;
        }
#pragma unroll
        for (int j = 0; j < kWidth; ++j) {
          totals[j].first += recent[j].first;
          totals[j].second += recent[j].second;
          recent[j] = {totals[j].centre};
        }
      });
#pragma unroll
  for (int j = 0; j < kWidth; ++j) {
    sums[j * (kThreads + 1)] = totals[j].about(origins[j], strip.count);
  }
}

inline void sum_tile(const Ports& ports, const NormData& data, const NormShape& shape,
                     const ColumnTiling& tiling) {
  __shared__ Sums of_thread[kWidth][kThreads + 1];  // padded against bank conflicts
  const Strip strip(shape, tiling, tiling.sum, blockIdx.x);
  if (strip.count > 0) {
    sum_strip(ports, data, shape, strip, &of_thread[0][threadIdx.x]);
  } else {
    for (int j = 0; j < kWidth; ++j) {
      of_thread[j][threadIdx.x] = {};
    }
  }
  __syncthreads();

  const long long columns = shape.channels * shape.plane;
  const unsigned column = blockIdx.x % tiling.tiles_per_band * tiling.lanes * kWidth + threadIdx.x;
  if (threadIdx.x < tiling.lanes * kWidth && column < columns) {
    Sums sums{};
#pragma unroll 4
    for (unsigned thread = threadIdx.x / kWidth; thread < kThreads; thread += tiling.lanes) {
      sums = AddSums()(sums, of_thread[threadIdx.x % kWidth][thread]);
    }
    data.sums[strip.band * columns + column] = sums;
  }
}

inline void apply_tile(const Ports& ports, const NormData& data, const NormShape& shape,
                       const ColumnTiling& tiling) {
  constexpr int kBatch = kBackward || kHasOpsBefore || kHasOpsAfter ? 4 : 8;
  // The second pass starts with what the first has left in the cache.
  const Strip strip(shape, tiling, tiling.apply, gridDim.x - 1 - blockIdx.x);
  if (strip.count == 0) {
    return;
  }
  Coefficients coefficients[kWidth];
#pragma unroll
  for (int j = 0; j < kWidth; ++j) {
    coefficients[j] = static_cast<const Coefficients*>(
        data.coefficients)[place_of(shape, strip.channel(shape, j))];
  }
  T* const out = static_cast<T*>(data.out);
  const T* const grad = Incoming<T, kWidth>::is_stored(ports) ? incoming_of(data) : out;
  strip.in_batches<Loads, kBatch>(
      [&](Loads& loads, long long element) {
        if constexpr (kRecomputesX) {
          loads.incoming.read(ports, incoming_of(data), element);
        } else {
          loads.x.read(static_cast<const T*>(data.x) + element);
        }
        if constexpr (kBackward) {
          loads.grad.read(grad + element);
        }
        loads.outgoing.read(ports, element);
      },
      [&](Loads& loads, long long element) {
        const Elements x = (kRecomputesX ? loads.incoming.finish(ports, false) : loads.x).pack();
        const Elements own = kBackward ? loads.grad.pack() : x;
        loads.outgoing.finish(ports, out, element,
                              [&](int j) { return coefficients[j].apply(x[j], own[j]); });
      },
      [](unsigned) {});
}

extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    batch_norm_columns(Phase phase, const __grid_constant__ NormData data,
                       const __grid_constant__ NormShape shape,
                       const __grid_constant__ ColumnTiling tiling,
                       const __grid_constant__ Ports ports) {
#if __CUDA_ARCH__ >= 900
  // The next phase's blocks take their places while this one ends.
  if (phase != Phase::kApply) {
    asm volatile("griddepcontrol.launch_dependents;");
  }
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  if (phase == Phase::kSum) {
    sum_tile(ports, data, shape, tiling);
  } else if (phase == Phase::kFinish) {
    finish_channels(ports, data, shape, [&](unsigned channel) { return place_of(shape, channel); });
  } else {
    apply_tile(ports, data, shape, tiling);
  }
}

#else

#include <algorithm>

#include "kernels/batch_norm/plan.h"
#include "kernels/common/integer_math.h"

namespace simmer::kernels::batch_norm {
namespace {

constexpr int kColumnThreads = 256;
constexpr int kColumnBlocks = 2;  // on a multiprocessor
constexpr std::int64_t kMostLanes = 32;
constexpr std::int64_t kDepth = 8;  // the rows that a thread takes in the second pass
constexpr int kHopper = 90;

/// The bands of the first pass. Its blocks are slow to begin and to end, so they make as few waves
/// as fill the GPU evenly.
std::int64_t bands_to_sum(std::int64_t steps, std::int64_t tiles, std::int64_t resident_blocks) {
  constexpr std::int64_t kFewestSteps = 8;
  constexpr std::int64_t kMostSteps = 512;  // which a thread adds up in fp32
  std::int64_t blocks = round_up(ceil_div(steps, kMostSteps) * tiles, resident_blocks);
  while (10 * (blocks % tiles) > blocks) {
    blocks += resident_blocks;
  }
  return std::min(blocks / tiles, ceil_div(steps, kFewestSteps));
}

class Columns final : public JitImplementation {
 public:
  Columns() : JitImplementation(__FILE__, {.name = "columns", .compiles = true, .anchors = true}) {}

  bool supports(const Case& c) const override {
    // Every column has its own partial sums, which pays only if it is long.
    constexpr std::int64_t kFewestRows = 32;
    const BatchNorm norm(c);
    // From 8 bytes on, reading planes once beats reading wider packs twice.
    const bool has_wider_packs = norm.plane_width * norm.x.element_size() < 8 &&
                                 norm.row_width > norm.plane_width && norm.outer >= kFewestRows;
    return (norm.plane == 1 || has_wider_packs) &&
           norm.x.numel() / norm.row_width / kFewestRows < kLargestIndex &&
           std::max(norm.outer, norm.channels * norm.plane) < kLargestIndex / 2;
  }

  Program program(const Case& c, const Configuration& /*configuration*/) const override {
    const BatchNorm norm(c);
    const Target gpu = target_of(c.device);
    const std::int64_t length = norm.channels * norm.plane / norm.row_width;
    const std::int64_t tiles = ceil_div(length, kMostLanes);
    // An even number, so that no two tiles share a sector.
    const std::int64_t lanes = tiles == 1 ? length : round_up(ceil_div(length, tiles), 2);
    const std::int64_t height = kColumnThreads / lanes;
    const std::int64_t steps = ceil_div(norm.outer, height);
    const std::int64_t bands =
        bands_to_sum(steps, tiles, std::int64_t{kColumnBlocks} * gpu.multiprocessors);
    if (ceil_div(steps, kDepth) * std::max(tiles, norm.plane) > kLargestIndex) {
      return {};
    }
    const auto narrow = [](std::int64_t value) { return static_cast<unsigned>(value); };
    const Cover<ColumnTiling> cover{
        .tiling = {.tiles_per_band = narrow(tiles),
                   .lanes = narrow(lanes),
                   .height = narrow(height),
                   .sum = {narrow(height), narrow(bands * height), narrow(ceil_div(steps, bands))},
                   .apply = {narrow(kDepth * height), narrow(height), narrow(kDepth)}},
        .splits = bands,
        .parts = norm.plane,
        .geometry = {.grid = dim3(bands * tiles), .block = dim3(kColumnThreads)},
        .applying_blocks = ceil_div(steps, kDepth) * tiles,
        .in_one_launch = false,
        .overlaps_launches = gpu.capability >= kHopper};
    const std::string prelude =
        channel_prelude(norm, norm.row_width, kColumnThreads, kColumnBlocks) +
        Prelude().constant("kHasPlanes", norm.plane > 1).text();
    KernelSource source{"batch_norm_columns", prelude, embedded(__FILE__), ports_of(norm)};
    if (norm.backward) {
      // The output's memory holds the gradient meanwhile, so no later op may be given it.
      source.ports = {BatchNorm::kGrad};
      source.rereads = false;
    }
    return program_of(norm, std::move(source), cover);
  }

  /// Those under which the shipped prior knows this kernel's best tiling.
  Features features(const Case& /*c*/, const Configuration& /*configuration*/) const override {
    return {0, 1};
  }
};

const Registered<Columns> kColumns({"batch_norm", "batch_norm_backward"});

}  // namespace
}  // namespace simmer::kernels::batch_norm

#endif
