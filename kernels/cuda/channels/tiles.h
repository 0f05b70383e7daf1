#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <limits>
#include <optional>

#include "kernels/cuda/channels/arguments.cuh"
#include "references/core/configuration.h"

namespace simmer::kernels {

inline constexpr std::int64_t kKibibyte = 1024;
/// Of a block, or of a pack in its channel.
inline constexpr std::int64_t kLargestIndex = std::numeric_limits<std::int32_t>::max();

/// A channel cut into the tiles of tile.cuh.
struct Tiles {
  /// The channel is `planes` planes of `plane_length` packs, `gap` packs apart. Empty if it is too
  /// long, or if the configuration's `tile`, the most KiB that a block holds, is out of range.
  static std::optional<Tiles> cut(std::int64_t planes, std::int64_t plane_length, std::int64_t gap,
                                  std::int64_t pack_bytes, const Configuration& configuration);

  /// Whether the GPU holds the tiles of this many channels twice over, so that one set is read
  /// while the other is written.
  bool stay_on_chip(std::int64_t channels, c10::Device device) const;

  PlaneTiling tiling;
  std::int64_t parts;
  unsigned bytes;  // of one tile
};

/// Needed before each launch that exchanges sums. On the current stream.
void mark_missing(Sums* sums, std::int64_t count);

}  // namespace simmer::kernels
