// Sorts an embedding's indices by counting them, in one launch where torch's sort takes up to ten.
// A block reads all indices and places those of its own kRows rows. Equal ones keep their order,
// since each warp takes one stretch of the tokens. Variant: Index, kRows.

#include "kernels/embedding/arguments.cuh"

constexpr int kWarps = 32;

// The sum of the values of the threads before this one. Every thread must call.
inline int sum_before(int value) {
  __shared__ int of_warp[kWarps];
  int sum = value;
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const int earlier = __shfl_up_sync(kAllLanes, sum, distance);
    sum += threadIdx.x % kWarp >= distance ? earlier : 0;
  }
  if (threadIdx.x % kWarp == kWarp - 1) {
    of_warp[threadIdx.x / kWarp] = sum;
  }
  __syncthreads();
  const int lane = threadIdx.x % kWarp;
  return sum - value + __reduce_add_sync(kAllLanes, lane < threadIdx.x / kWarp ? of_warp[lane] : 0);
}

// An index out of range gets no place.
extern "C" __global__ void __launch_bounds__(kWarps* kWarp)
    embedding_sort(const Index* __restrict__ indices, EmbeddingArguments arguments) {
  __shared__ int counts[kWarps][kRows];  // and later, the row's places that others take first
  __shared__ int starts[kRows];
  const int lane = threadIdx.x % kWarp;
  int (&own_counts)[kRows] = counts[threadIdx.x / kWarp];
  const unsigned first_row = blockIdx.x * kRows;
  const unsigned own_rows = min(kRows, arguments.rows - first_row);
  const int stretch = (arguments.places + kWarps - 1) / kWarps;
  const int first_token = threadIdx.x / kWarp * stretch;
  const int end = min(first_token + stretch, arguments.places);
  const auto index_of = [&](int token) -> unsigned long long {
    return token < end ? indices[token] : -1;
  };

  for (int row = lane; row < kRows; row += kWarp) {
    own_counts[row] = 0;
  }
  __syncwarp();
  int smaller = 0;
#pragma unroll 4
  for (int token = first_token + lane; token < end; token += kWarp) {
    const unsigned long long index = index_of(token);
    smaller += index < first_row ? 1 : 0;
    if (index - first_row < own_rows) {
      atomicAdd(&own_counts[index - first_row], 1);
    }
  }
  smaller = reduce<kWarps * kWarp>(smaller, [](int a, int b) { return a + b; });

  int total = 0;
  for (int warp = 0; warp < kWarps && threadIdx.x < kRows; ++warp) {
    const int count = counts[warp][threadIdx.x];
    counts[warp][threadIdx.x] = total;
    total += count;
  }
  const int start = smaller + sum_before(total);
  if (threadIdx.x < kRows && threadIdx.x <= own_rows) {
    arguments.starts[first_row + threadIdx.x] = starts[threadIdx.x] = start;
  }
  __syncthreads();

  unsigned long long next = index_of(first_token + lane);
  for (int token = first_token + lane; token - lane < end; token += kWarp) {
    const unsigned long long row = next - first_row;
    next = index_of(token + kWarp);
    const unsigned lanes = __ballot_sync(kAllLanes, row < own_rows);
    if (row < own_rows) {
      const unsigned equal = __match_any_sync(lanes, static_cast<unsigned>(row));
      const int ahead = __popc(equal & ((1U << lane) - 1));
      const int place = starts[row] + own_counts[row] + ahead;
      arguments.sorted[place] = first_row + row;
      arguments.tokens[place] = token;
      __syncwarp(lanes);
      if (ahead == 0) {
        own_counts[row] += __popc(equal);
      }
    }
    __syncwarp();
  }
}
