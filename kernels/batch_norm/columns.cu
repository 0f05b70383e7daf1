// Batch norm of data seen as a matrix whose columns each belong to one channel: channels-last data,
// or channels-first data with planes too small or too odd for wide accesses. It reads the data
// twice, because a tile holds only a little of each of its channels.

#ifdef __CUDACC_RTC__

#include "kernels/batch_norm/channel.cuh"

constexpr int kBatch = kBackward || kHasOpsBefore || kHasOpsAfter ? 4 : 8;  // rows in flight

// One thread's part of a tile: `count` packs below one another, `step` packs apart.
struct Strip {
  Strip(const NormShape& shape, const ColumnTiling& tiling, unsigned block)
      : band(block / tiling.tiles_per_band),
        column((block % tiling.tiles_per_band * tiling.lanes + threadIdx.x % tiling.lanes) *
               kWidth) {
    const long long length = shape.channels * shape.plane / kWidth;
    const unsigned height = kThreads / tiling.lanes;
    const long long row = 1LL * band * height * tiling.depth + threadIdx.x / tiling.lanes;
    const auto rows = unsigned(max(0LL, min(shape.outer - row, 1LL * height * tiling.depth)));
    first = row * length + column / kWidth;
    step = height * length;
    count = column / kWidth < length ? (rows + height - 1) / height : 0;
  }

  // Calls `visit(element, x, grad, outgoing)` for each pack.
  template <bool kApplies, typename Visit>
  void for_each(const Ports& ports, const NormData& data, Visit visit) const {
    for (unsigned done = 0; done < count; done += kBatch) {
      Incoming<T, kWidth> incoming[kBatch];
      Outgoing<T, kWidth> outgoing[kBatch];
      Words<T, kWidth> x[kBatch];
#pragma unroll
      for (int k = 0; k < kBatch; ++k) {
        const long long element = (first + min(done + k, count - 1) * step) * kWidth;
        incoming[k].read(ports, incoming_of(data), element);
        if constexpr (kBackward) {
          x[k].read(static_cast<const T*>(data.x) + element);
        }
        if constexpr (kApplies) {
          outgoing[k].read(ports, element);
        }
      }
#pragma unroll
      for (int k = 0; k < kBatch; ++k) {
        if (done + k < count) {
          const Elements own = incoming[k].finish(ports, !kApplies).pack();
          visit((first + (done + k) * step) * kWidth, kBackward ? x[k].pack() : own, own,
                outgoing[k]);
        }
      }
    }
  }

  unsigned channel(const NormShape& shape, int j) const { return (column + j) / shape.parts; }

  unsigned band;
  unsigned column;
  long long first;
  long long step;
  unsigned count;
};

inline void sum_tile(const Ports& ports, const NormData& data, const NormShape& shape,
                     const ColumnTiling& tiling) {
  __shared__ Sums of_thread[kWidth][kThreads + 1];  // padded against bank conflicts
  const Strip strip(shape, tiling, blockIdx.x);
  if (strip.count > 0) {
    Incoming<T, kWidth> incoming;
    incoming.read(ports, incoming_of(data), strip.first * kWidth);
    const Words<T, kWidth> top = incoming.finish(ports, false);
    float origins[kWidth];
    Accumulator totals[kWidth];
#pragma unroll
    for (int j = 0; j < kWidth; ++j) {
      origins[j] = origin_of(ports, data, shape, strip.channel(shape, j));
      totals[j].centre = kBackward ? origins[j] : top[j];
    }
    strip.for_each<false>(ports, data,
                          [&](long long, const Elements& x, const Elements& grad, auto&) {
#pragma unroll
                            for (int j = 0; j < kWidth; ++j) {
                              totals[j].add(x[j], grad[j]);
                            }
                          });
#pragma unroll
    for (int j = 0; j < kWidth; ++j) {
      of_thread[j][threadIdx.x] = totals[j].about(origins[j], strip.count);
    }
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
    for (unsigned thread = threadIdx.x / kWidth; thread < kThreads; thread += tiling.lanes) {
      sums = AddSums()(sums, of_thread[threadIdx.x % kWidth][thread]);
    }
    data.sums[strip.band * columns + column] = sums;
  }
}

inline void apply_tile(const Ports& ports, const NormData& data, const NormShape& shape,
                       const ColumnTiling& tiling) {
  // The second pass starts with what the first has left in the cache.
  const Strip strip(shape, tiling, gridDim.x - 1 - blockIdx.x);
  if (strip.count == 0) {
    return;
  }
  Coefficients coefficients[kWidth];
#pragma unroll
  for (int j = 0; j < kWidth; ++j) {
    coefficients[j] = static_cast<const Coefficients*>(data.coefficients)[strip.channel(shape, j)];
  }
  strip.for_each<true>(
      ports, data, [&](long long element, const Elements& x, const Elements& grad, auto& outgoing) {
        outgoing.finish(ports, static_cast<T*>(data.out), element,
                        [&](int j) { return coefficients[j].apply(x[j], grad[j]); });
      });
}

extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    batch_norm_columns(Phase phase, const __grid_constant__ NormData data,
                       const __grid_constant__ NormShape shape,
                       const __grid_constant__ ColumnTiling tiling,
                       const __grid_constant__ Ports ports) {
  if (phase == Phase::kSum) {
    sum_tile(ports, data, shape, tiling);
  } else if (phase == Phase::kFinish) {
    finish_channel(ports, data, shape);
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

/// `lanes`: the most packs across a tile. `depth`: the rows that a thread takes.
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

  std::vector<Configuration> configurations(const Case& /*c*/) const override {
    return {{{"lanes", 16}, {"depth", 32}},
            {{"lanes", 32}, {"depth", 32}},
            {{"lanes", 16}, {"depth", 8}}};
  }

  Program program(const Case& c, const Configuration& configuration) const override {
    const BatchNorm norm(c);
    const std::int64_t most_lanes = configuration.get("lanes");
    const std::int64_t depth = configuration.get("depth");
    if ((most_lanes != 16 && most_lanes != 32) || depth < 8 || depth > 32) {
      return {};
    }
    const std::int64_t length = norm.channels * norm.plane / norm.row_width;
    const std::int64_t lanes = bit_ceil(std::min(length, most_lanes));
    const std::int64_t tiles = ceil_div(length, lanes);
    const std::int64_t bands = ceil_div(norm.outer, kColumnThreads / lanes * depth);
    if (bands * std::max(tiles, norm.plane) > kLargestIndex) {
      return {};
    }
    const Cover<ColumnTiling> cover{
        .tiling = {.tiles_per_band = static_cast<unsigned>(tiles),
                   .lanes = static_cast<unsigned>(lanes),
                   .depth = static_cast<unsigned>(depth)},
        .splits = bands,
        .parts = norm.plane,
        .geometry = {.grid = dim3(bands * tiles), .block = dim3(kColumnThreads)},
        .in_one_launch = false};
    const std::string prelude = channel_prelude(norm, norm.row_width, kColumnThreads, 2);
    return program_of(norm, {"batch_norm_columns", prelude, embedded(__FILE__)}, cover);
  }

  Features features(const Case& /*c*/, const Configuration& configuration) const override {
    return {log2_parameter(configuration, "lanes") - 4, log2_parameter(configuration, "depth") - 4};
  }
};

const Registered<Columns> kColumns({"batch_norm", "batch_norm_backward"});

}  // namespace
}  // namespace simmer::kernels::batch_norm

#endif
