#pragma once

#include <cstdint>

#include "kernels/cuda/prelude.h"
#include "kernels/matmul/cuda/tiles/shape.cuh"
#include "references/core/op.h"
#include "references/support/product.h"

namespace simmer::kernels {

/// The host's side of walk.cuh: how a product's tiles are dealt to blocks.
class ProductTiling {
 public:
  /// Whether the device can count its extents and its tiles in 32 bits.
  static bool can_count(const Product& product);

  ProductTiling(const Product& product, c10::Device device, int height, int width);

  /// Defines kWidth, kTransposesA, kTransposesB, and what the groups divide.
  Prelude prelude() const;
  TiledShape shape(const int* ends) const;
  /// Whole clusters, each of which takes one tile at a time.
  unsigned blocks() const;
  /// The tiles of each cluster, for groups of equal size.
  double waves() const;
  /// What is lost to partial tiles and waves, and how deep a tile is.
  Features features() const;

 private:
  /// A group's share of an extent.
  double average(std::int64_t extent, Product::Divided which) const;
  double tiles() const;

  Product product_;
  int height_;
  int width_;
  int clusters_;
};

}  // namespace simmer::kernels
