#include "kernels/cuda/rows/tiling.h"

#include <algorithm>
#include <bit>

#include "kernels/common/integer_math.h"

namespace simmer::kernels {
namespace {

constexpr int kSmallestBlock = 128;

int block_of(const RowTiling& tiling) { return std::max(tiling.threads, kSmallestBlock); }

}  // namespace

std::optional<RowTiling::Limits> RowTiling::Limits::of(const Configuration& configuration) {
  const auto get = [&](const char* name, std::int64_t least, std::int64_t most) {
    const std::int64_t value = configuration.get(name, 1);
    const bool is_valid =
        value >= least && value <= most && std::has_single_bit(static_cast<std::uint64_t>(value));
    return is_valid ? static_cast<int>(value) : 0;
  };
  const Limits limits{get("threads", kSmallestBlock, 1024), get("chunks", 1, 8),
                      get("cluster", 1, 8)};
  return limits.threads * limits.chunks * limits.cluster == 0 ? std::nullopt
                                                              : std::optional(limits);
}

Configuration RowTiling::Limits::configuration() const {
  Configuration result{{"threads", threads}, {"chunks", chunks}};
  if (cluster > 1) {
    result.add("cluster", cluster);
  }
  return result;
}

RowTiling::RowTiling(std::int64_t columns, int width, bool is_ragged, const Limits& limits)
    : width(width), is_ragged(is_ragged), chunks(limits.chunks) {
  const std::int64_t row_chunks = ceil_div(columns, width);
  // Each single element of a ragged row needs a thread; two threads fill a sector of memory.
  const std::int64_t fewest = is_ragged ? 2 * width : 2;
  const std::int64_t wanted = bit_ceil(std::max(ceil_div(row_chunks, chunks), fewest));
  threads = static_cast<int>(std::min<std::int64_t>(wanted, limits.threads));
  cluster = static_cast<int>(std::min<std::int64_t>(wanted / threads, limits.cluster));
  tiles = ceil_div(row_chunks, std::int64_t{threads} * cluster * chunks);
}

Prelude RowTiling::prelude() const {
  return Prelude()
      .constant("kBlock", block_of(*this))
      .constant("kThreads", threads)
      .constant("kCluster", cluster)
      .constant("kChunks", chunks)
      .constant("kWidth", width)
      .constant("kRagged", is_ragged);
}

Geometry RowTiling::geometry(std::int64_t teams) const {
  const int block = block_of(*this);
  return {.grid = dim3(ceil_div(teams * threads * cluster, block)),
          .block = dim3(block),
          .cluster = static_cast<unsigned>(cluster)};
}

int full_width(at::ScalarType dtype) {
  return kFullAlignment / static_cast<int>(c10::elementSize(dtype));
}

Features row_features(const Configuration& configuration) {
  return {log2_parameter(configuration, "threads") - 8, log2_parameter(configuration, "chunks") - 2,
          log2_parameter(configuration, "cluster")};
}

}  // namespace simmer::kernels
