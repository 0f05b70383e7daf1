// Batch norm of data seen as a matrix whose columns each belong to one channel: channels-last data,
// or channels-first data with planes too small or too odd for wide accesses. It reads the data
// twice, because a tile holds only a little of each of its channels.

#include "kernels/batch_norm/channel.cuh"

constexpr int kBatch = kBackward ? 4 : 8;  // rows in flight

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

  // Calls `visit(offset, x, grad)` for each pack.
  template <typename Visit>
  void for_each(const NormData& data, Visit visit) const {
    for (unsigned done = 0; done < count; done += kBatch) {
      Elements x[kBatch];
      Elements grad[kBatch];
#pragma unroll
      for (int k = 0; k < kBatch; ++k) {
        const long long offset = first + min(done + k, count - 1) * step;
        x[k] = static_cast<const Elements*>(data.x)[offset];
        grad[k] = kBackward ? static_cast<const Elements*>(data.grad)[offset] : x[k];
      }
#pragma unroll
      for (int k = 0; k < kBatch; ++k) {
        if (done + k < count) {
          visit(first + (done + k) * step, x[k], grad[k]);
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

inline void sum_tile(const NormData& data, const NormShape& shape, const ColumnTiling& tiling) {
  __shared__ Sums of_thread[kWidth][kThreads + 1];  // padded against bank conflicts
  const Strip strip(shape, tiling, blockIdx.x);
  if (strip.count > 0) {
    const Elements top = static_cast<const Elements*>(data.x)[strip.first];
    float origins[kWidth];
    Accumulator totals[kWidth];
#pragma unroll
    for (int j = 0; j < kWidth; ++j) {
      origins[j] = origin_of(data, shape, strip.channel(shape, j));
      totals[j].centre = kBackward ? origins[j] : to_float(top[j]);
    }
    strip.for_each(data, [&](long long, const Elements& x, const Elements& grad) {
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

inline void apply_tile(const NormData& data, const NormShape& shape, const ColumnTiling& tiling) {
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
  strip.for_each(data, [&](long long offset, const Elements& x, const Elements& grad) {
    Elements result;
#pragma unroll
    for (int j = 0; j < kWidth; ++j) {
      result[j] = coefficients[j].apply(x[j], grad[j]);
    }
    static_cast<Elements*>(data.out)[offset] = result;
  });
}

extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    batch_norm_columns(Phase phase, const __grid_constant__ NormData data,
                       const __grid_constant__ NormShape shape,
                       const __grid_constant__ ColumnTiling tiling) {
  if (phase == Phase::kSum) {
    sum_tile(data, shape, tiling);
  } else if (phase == Phase::kFinish) {
    finish_channel(data, shape);
  } else {
    apply_tile(data, shape, tiling);
  }
}
