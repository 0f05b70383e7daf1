// Deals the tiles of a product's results to blocks that stay until all are done. The groups' sizes
// are read here, so the host never needs them.
//
// Variant: kDividesRows, kDividesColumns or kDividesTerms, if there are groups.

#pragma once

#include "kernels/matmul/cuda/tiles/shape.cuh"

struct Span {
  int size() const { return end - begin; }

  int begin;
  int end;
};

// Its rows and columns run on to the end of its group.
struct ResultTile {
  int steps() const { return (terms.size() + kTileDepth - 1) / kTileDepth; }

  int group;
  Span rows;
  Span columns;
  Span terms;
};

template <int kHeight, int kWidth>
class TileWalk {
 public:
  TileWalk(const TiledShape& shape, unsigned first) : shape_(shape), index_(first) {}

  // False once no tile is left.
  bool settle() {
    if constexpr (kDividesRows || kDividesColumns) {
      for (; group_ < shape_.groups && index_ >= down() * across(); ++group_) {
        index_ -= down() * across();
      }
    } else {
      group_ += index_ / (down() * across());
      index_ %= down() * across();
    }
    return group_ < shape_.groups;
  }

  void skip(unsigned tiles) { index_ += tiles; }

  // Blocks that run together take a few rows of tiles, so that their operands stay in the cache.
  ResultTile tile() const {
    constexpr unsigned kRowsTogether = 1024 / kHeight;
    const unsigned first = index_ / (kRowsTogether * across()) * kRowsTogether;
    const unsigned together = min(kRowsTogether, down() - first);
    const unsigned index = index_ - first * across();
    ResultTile tile{group_, rows(), columns(), span<kDividesTerms>(shape_.terms)};
    tile.rows.begin += (first + index % together) * kHeight;
    tile.columns.begin += index / together * kWidth;
    return tile;
  }

 private:
  // Whatever the ends hold, it lies within the extent.
  template <bool kIsDivided>
  Span span(int extent) const {
    if constexpr (kIsDivided) {
      const auto end_of = [&](int group) {
        const int end =
            shape_.ends != nullptr ? __ldg(shape_.ends + group) : (group + 1) * shape_.each;
        return min(max(end, 0), extent);
      };
      const int begin = group_ == 0 ? 0 : end_of(group_ - 1);
      return {begin, max(begin, end_of(group_))};
    } else {
      return {0, extent};
    }
  }

  Span rows() const { return span<kDividesRows>(shape_.rows); }
  Span columns() const { return span<kDividesColumns>(shape_.columns); }
  unsigned down() const { return unsigned(rows().size() + kHeight - 1) / kHeight; }
  unsigned across() const { return unsigned(columns().size() + kWidth - 1) / kWidth; }

  const TiledShape& shape_;
  int group_ = 0;
  unsigned index_;  // counted from the group's first tile
};
