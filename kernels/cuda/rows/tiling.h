#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/cuda/jit.h"

namespace simmer::kernels {

/// How teams of threads share out rows; row.cuh is the device's side of it.
struct RowTiling {
  /// What a configuration allows a team.
  struct Limits {
    int threads = 256;
    int chunks = 4;
    int cluster = 1;

    /// Empty if a value is out of range.
    static std::optional<Limits> of(const Configuration& configuration);
    Configuration configuration() const;
  };

  /// The smallest team within the limits that holds a row in one tile, or else the largest.
  /// `is_ragged` says that some row starts or ends inside a chunk of `width` elements.
  RowTiling(std::int64_t columns, int width, bool is_ragged, const Limits& limits);

  Prelude prelude() const;
  Geometry geometry(std::int64_t teams) const;

  bool operator==(const RowTiling&) const = default;

  int width;
  bool is_ragged;
  int chunks;
  int threads;
  int cluster;
  std::int64_t tiles;  // in a row, at most
};

/// A grid has fewer than 2^31 blocks, and a team up to eight.
inline constexpr std::int64_t kMostTeams = (1 << 28) - 1;

/// The elements of a dtype in a full access.
int full_width(at::ScalarType dtype);

/// Whether rows are ragged and so short that most of a team would idle if it walked them in chunks
/// of `width`. They are walked an element at a time.
inline bool is_too_short(std::int64_t columns, int width) {
  constexpr std::int64_t kFewestChunks = 16;
  return columns % width != 0 && columns <= kFewestChunks * width;
}

/// The configurations of those choices whose `tiling_of(limits)` no earlier one has.
template <typename TilingOf>
std::vector<Configuration> distinct_tilings(const std::vector<RowTiling::Limits>& choices,
                                            TilingOf tiling_of) {
  std::vector<decltype(tiling_of(choices.front()))> seen;
  std::vector<Configuration> found;
  for (const RowTiling::Limits& limits : choices) {
    if (const auto tiling = tiling_of(limits); std::ranges::count(seen, tiling) == 0) {
      seen.push_back(tiling);
      found.push_back(limits.configuration());
    }
  }
  return found;
}

Features row_features(const Configuration& configuration);

}  // namespace simmer::kernels
