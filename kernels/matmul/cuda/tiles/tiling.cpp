#include "kernels/matmul/cuda/tiles/tiling.h"

#include <algorithm>
#include <cmath>

#include "kernels/cuda/kernel.h"

namespace simmer::kernels {

bool ProductTiling::can_count(const Product& product) {
  constexpr std::int64_t kMostExtent = 1 << 29;
  constexpr double kMostResults = 0x1p36;
  return std::max({product.batch, product.m(), product.n(), product.k()}) < kMostExtent &&
         static_cast<double>(product.batch) * static_cast<double>(product.m() + kTileHeight) *
                 static_cast<double>(product.n() + kTileHeight) <
             kMostResults;
}

ProductTiling::ProductTiling(const Product& product, c10::Device device, int height, int width)
    : product_(product),
      height_(height),
      width_(width),
      clusters_(std::max(1, (target_of(device).multiprocessors - std::max(0, product.carveout)) /
                                (height / kTileHeight))) {}

Prelude ProductTiling::prelude() const {
  using enum Product::Divided;
  Prelude prelude;
  prelude.constant("kWidth", width_)
      .constant("kTransposesA", !product_.a.is_row_major())
      .constant("kTransposesB", !product_.b.is_column_major())
      .constant("kDividesRows", product_.divided == kRows)
      .constant("kDividesColumns", product_.divided == kColumns)
      .constant("kDividesTerms", product_.divided == kTerms);
  return prelude;
}

TiledShape ProductTiling::shape(const int* ends) const {
  return {.ends = ends,
          .groups = static_cast<int>(product_.batch),
          .rows = static_cast<int>(product_.m()),
          .columns = static_cast<int>(product_.n()),
          .terms = static_cast<int>(product_.k())};
}

double ProductTiling::average(std::int64_t extent, Product::Divided which) const {
  return static_cast<double>(extent) /
         static_cast<double>(product_.divided == which ? product_.batch : 1);
}

double ProductTiling::tiles() const {
  const auto along = [&](std::int64_t extent, Product::Divided which, int side) {
    const double tiles = average(extent, which) / side;
    // A group's last tile is half full on average.
    return product_.divided == which ? std::max(1.0, tiles + 0.5) : std::ceil(tiles);
  };
  return static_cast<double>(product_.batch) *
         along(product_.m(), Product::Divided::kRows, height_) *
         along(product_.n(), Product::Divided::kColumns, width_);
}

unsigned ProductTiling::blocks() const {
  return static_cast<unsigned>(std::min<double>(std::ceil(tiles()), clusters_)) *
         (height_ / kTileHeight);
}

double ProductTiling::waves() const { return std::ceil(tiles() / clusters_); }

Features ProductTiling::features() const {
  using enum Product::Divided;
  const double needed = static_cast<double>(product_.batch) * average(product_.m(), kRows) *
                        average(product_.n(), kColumns);
  const double waste = waves() * clusters_ * height_ * width_ / needed;
  return {static_cast<float>(std::log2(width_) - 7),
          static_cast<float>(std::min(std::log2(waste), 3.0)),
          static_cast<float>(std::log1p(4 * kTileDepth / average(product_.k(), kTerms)))};
}

}  // namespace simmer::kernels
