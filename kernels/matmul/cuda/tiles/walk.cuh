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

// Where groups divide the terms, their tiles differ in length. Blocks get even shares if they take
// the longest first, and each wave is dealt in the opposite order of the last.
constexpr int kMostSortedGroups = 512;
__shared__ unsigned short largest_first[kDividesTerms ? kMostSortedGroups : 1];

inline bool is_sorted(const TiledShape& shape) {
  return kDividesTerms && shape.ends != nullptr && shape.groups <= kMostSortedGroups;
}

// Whatever the ends hold, it lies within the extent.
inline Span span_of(const TiledShape& shape, int group, int extent) {
  const auto end_of = [&](int i) {
    const int end = shape.ends != nullptr ? __ldg(shape.ends + i) : (i + 1) * shape.each;
    return min(max(end, 0), extent);
  };
  const int begin = group == 0 ? 0 : end_of(group - 1);
  return {begin, max(begin, end_of(group))};
}

// For the whole block, before a barrier and any walk.
inline void sort_groups(const TiledShape& shape) {
  for (int group = threadIdx.x; is_sorted(shape) && group < shape.groups; group += blockDim.x) {
    const int size = span_of(shape, group, shape.terms).size();
    int before = 0;
#pragma unroll 4
    for (int other = 0; other < shape.groups; ++other) {
      const int its_size = span_of(shape, other, shape.terms).size();
      before += its_size > size || (its_size == size && other < group);
    }
    largest_first[before] = group;
  }
}

// Each cluster of kCluster blocks has kHeight × kWidth results at a time.
template <int kHeight, int kWidth, int kCluster = 1>
class TileWalk {
 public:
  explicit TileWalk(const TiledShape& shape) : shape_(shape) {}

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

  void advance() {
    const unsigned clusters = gridDim.x / kCluster;
    stride_ = kDividesTerms ? 2 * clusters - stride_ : clusters;
    index_ += stride_;
  }

  // Blocks that run together take a few rows of tiles, so that their operands stay in the cache.
  ResultTile tile() const {
    constexpr unsigned kRowsTogether = 1024 / kHeight;
    const unsigned first = index_ / (kRowsTogether * across()) * kRowsTogether;
    const unsigned together = min(kRowsTogether, down() - first);
    const unsigned index = index_ - first * across();
    ResultTile tile{group(), rows(), columns(), span<kDividesTerms>(shape_.terms)};
    tile.rows.begin += (first + index % together) * kHeight;
    tile.columns.begin += index / together * kWidth;
    return tile;
  }

 private:
  int group() const { return is_sorted(shape_) ? largest_first[group_] : group_; }

  template <bool kIsDivided>
  Span span(int extent) const {
    return kIsDivided ? span_of(shape_, group(), extent) : Span{0, extent};
  }

  Span rows() const { return span<kDividesRows>(shape_.rows); }
  Span columns() const { return span<kDividesColumns>(shape_.columns); }
  unsigned down() const { return unsigned(rows().size() + kHeight - 1) / kHeight; }
  unsigned across() const { return unsigned(columns().size() + kWidth - 1) / kWidth; }

  const TiledShape& shape_;
  int group_ = 0;
  unsigned index_ = blockIdx.x / kCluster;  // counted from the group's first tile
  unsigned stride_ = 2 * index_ + 1;
};
