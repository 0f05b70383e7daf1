#include "kernels/layer_norm/cuda/tiling.h"

#include <algorithm>
#include <cmath>

#include "kernels/common/integer_math.h"

namespace simmer::kernels {

std::vector<int> NormTiling::choices(const LayerNorm& norm) {
  constexpr int kMostElements = 32;  // of a thread
  constexpr int kMostThreads = 1024;
  constexpr std::size_t kMostChoices = 3;
  std::vector<int> choices;
  if (norm.columns > std::int64_t{kMostThreads} * kMostElements) {
    return choices;
  }
  // Fewer threads would leave part of each 32-byte sector unused.
  const std::int64_t fewest = 32 / (norm.width * norm.x.element_size());
  for (auto threads = static_cast<int>(fewest); threads <= kMostThreads; threads *= 2) {
    const NormTiling tiling(norm, threads);
    if (tiling.elements <= kMostElements && (choices.empty() || threads < 2 * tiling.length)) {
      choices.push_back(threads);
    }
  }
  const auto distance = [&](int threads) {
    constexpr double kBestElements = 15;
    return std::abs(std::log2(static_cast<double>(norm.columns) / threads / kBestElements));
  };
  std::ranges::stable_sort(choices, {}, distance);
  choices.resize(std::min(choices.size(), kMostChoices));
  return choices;
}

std::optional<NormTiling> NormTiling::of(const LayerNorm& norm,
                                         const Configuration& configuration) {
  const std::int64_t threads = configuration.get("threads");
  if (std::ranges::count(choices(norm), threads) == 0) {
    return std::nullopt;
  }
  return NormTiling(norm, static_cast<int>(threads));
}

NormTiling::NormTiling(const LayerNorm& norm, int row_threads)
    : row_threads(row_threads),
      length(static_cast<int>(norm.columns / norm.width)),
      packs(static_cast<int>(ceil_div(length, row_threads))),
      elements(packs * norm.width),
      threads(std::max(row_threads, norm.backward ? 256 : 128)),
      steps(ceil_div(norm.rows, threads / row_threads)) {}

Prelude NormTiling::prelude(const LayerNorm& norm) const {
  return Prelude()
      .type("T", norm.x.dtype)
      .constant("kCentred", norm.centred)
      .constant("kWidth", norm.width)
      .constant("kThreads", threads)
      .constant("kRowThreads", row_threads)
      .constant("kPacks", packs)
      .constant("kBlocksPerMultiprocessor", blocks_per_multiprocessor());
}

int NormTiling::blocks_per_multiprocessor() const {
  constexpr int kRegisters = 1 << 16;
  return std::clamp(kRegisters / (threads * ((4 * elements) + 32)), 1, 4);
}

std::int64_t NormTiling::wave(c10::Device device) const {
  return std::int64_t{target_of(device).multiprocessors} * blocks_per_multiprocessor();
}

KernelSource column_sums_source(at::ScalarType dtype) {
  return {"layer_norm_column_sums", Prelude().type("T", dtype).text(),
          embedded("kernels/layer_norm/cuda/column_sums.cu")};
}

Geometry column_sums_geometry(std::int64_t columns, int parameters) {
  constexpr int kWarp = 32;
  return {.grid = dim3(ceil_div(columns, kWarp), parameters), .block = dim3(kWarp, kWarp)};
}

}  // namespace simmer::kernels
