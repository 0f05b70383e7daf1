#include "kernels/matmul/cuda/lt_features.h"

#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/common/integer_math.h"
#include "kernels/cuda/kernel.h"
#include "kernels/matmul/cuda/lt_algorithm.h"

namespace simmer::kernels {
namespace {

/// In cuBLASLt's order, which is that of the transposed output.
struct Extents {
  int columns = 0;
  int rows = 0;

  bool operator==(const Extents&) const = default;
};

/// By cublasLtMatmulTile_t, which names its tiles but has no query for their sizes. After the first
/// few, it runs through two regular grids.
constexpr auto kTiles = [] {
  std::array<Extents, CUBLASLT_MATMUL_TILE_768x80 + 1> tiles{
      {{128, 128}, {8, 8},    {8, 16},   {16, 8},   {8, 32},    {16, 16},   {32, 8},    {8, 64},
       {16, 32},   {32, 16},  {64, 8},   {32, 32},  {32, 64},   {64, 32},   {32, 128},  {64, 64},
       {128, 32},  {64, 128}, {128, 64}, {64, 256}, {128, 128}, {256, 64},  {64, 512},  {128, 256},
       {256, 128}, {512, 64}, {64, 96},  {96, 64},  {96, 128},  {128, 160}, {160, 128}, {192, 128},
       {128, 192}, {128, 96}, {32, 256}, {256, 32}}};
  auto* end = tiles.begin() + CUBLASLT_MATMUL_TILE_8x128;
  const auto add_grid = [&](Extents step, int most_elements) {
    constexpr int kLongest = 768;
    auto* const earlier = end;
    for (int columns = step.columns; columns <= kLongest; columns += step.columns) {
      for (int rows = step.rows; rows <= std::min(kLongest, most_elements / columns);
           rows += step.rows) {
        if (std::find(tiles.begin(), earlier, Extents{columns, rows}) == earlier) {
          *end++ = {columns, rows};
        }
      }
    }
  };
  add_grid({8, 64}, 192 * 256);
  add_grid({64, 8}, 256 * 256);
  return tiles;
}();
static_assert(kTiles[CUBLASLT_MATMUL_TILE_128x160] == Extents{128, 160});
static_assert(kTiles[CUBLASLT_MATMUL_TILE_192x192] == Extents{192, 192});
static_assert(kTiles[CUBLASLT_MATMUL_TILE_256x96] == Extents{256, 96});
static_assert(kTiles.back() == Extents{768, 80});

/// By cublasLtClusterShape_t, as far as its heuristic uses them.
constexpr std::array<Extents, CUBLASLT_CLUSTER_SHAPE_1x8x1 + 1> kClusters{{{1, 1},
                                                                           {1, 1},
                                                                           {1, 1},
                                                                           {2, 1},
                                                                           {4, 1},
                                                                           {1, 2},
                                                                           {2, 2},
                                                                           {4, 2},
                                                                           {1, 4},
                                                                           {2, 4},
                                                                           {4, 4},
                                                                           {8, 1},
                                                                           {1, 8}}};

/// The table's first entry stands in for an unknown one.
Extents look_up(std::span<const Extents> table, std::int64_t id) {
  return table[id >= 0 && id < std::ssize(table) ? id : 0];
}

float log2_of(double value) { return static_cast<float>(std::log2(value)); }

}  // namespace

Features algorithm_features(const Product& product, const Configuration& configuration,
                            c10::Device device) {
  const Extents tile = look_up(kTiles, configuration.get("tile"));
  const Extents cluster = look_up(kClusters, configuration.get("cluster"));
  const auto splits = static_cast<double>(std::max<std::int64_t>(1, configuration.get("splits")));
  const int multiprocessors = target_of(device).multiprocessors;

  const auto blocks =
      static_cast<double>(product.batch * round_up(ceil_div(product.m(), tile.rows), cluster.rows) *
                          round_up(ceil_div(product.n(), tile.columns), cluster.columns));
  const double waves = blocks * splits / std::max(1, multiprocessors - product.carveout);
  // Time goes by whole waves of whole tiles, however little of them is needed.
  const double tile_elements = tile.rows * tile.columns;
  const auto needed = static_cast<double>(product.batch * product.m() * product.n());
  const double waste = blocks * tile_elements / needed * std::ceil(waves) / waves;
  return {names_algorithm(configuration) ? 1.0F : 0.0F,
          splits_k(configuration) ? 1.0F : 0.0F,
          (log2_of(tile_elements) - 14) / 2,
          log2_of(1.0 * tile.rows / tile.columns) / 2,
          log2_of(cluster.rows * cluster.columns) / 2,
          static_cast<float>(std::clamp<std::int64_t>(configuration.get("option"), 0, 8)) / 4,
          log2_of(waves) / 4,
          std::min(log2_of(waste), 3.0F)};
}

Features algorithm_details(const Product& product, const Configuration& configuration) {
  const Extents tile = look_up(kTiles, configuration.get("tile"));
  const std::int64_t splits = configuration.get("splits", 1);
  const auto parts = static_cast<double>(std::max<std::int64_t>(1, splits));
  const auto number = [&](const char* name) {
    return static_cast<float>(std::clamp<std::int64_t>(configuration.get(name), 0, 96)) / 32;
  };
  return {number("algo"),
          number("stages"),
          number("swizzle"),
          splits < 0 ? 1.0F : 0.0F,  // the kernel divides K as it goes
          log2_of(parts) / 2,
          (log2_of(static_cast<double>(product.k()) / parts) - 10) / 4,
          log2_of(static_cast<double>(product.m()) / tile.rows) / 4,
          log2_of(static_cast<double>(product.n()) / tile.columns) / 4};
}

}  // namespace simmer::kernels
