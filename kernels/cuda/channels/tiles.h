#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>

#include "kernels/cuda/channels/arguments.cuh"
#include "kernels/cuda/jit.h"

namespace simmer::kernels {

inline constexpr std::int64_t kKibibyte = 1024;
/// Of a block, or of a pack in its channel.
inline constexpr std::int64_t kLargestIndex = std::numeric_limits<std::int32_t>::max();
/// The blocks with a tile that a multiprocessor has the registers for, at least.
inline constexpr int kTileBlocks = 6;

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

/// The variant of arithmetic.cuh for a BatchNorm or a GroupNorm. `blocks` share a multiprocessor.
template <typename Norm>
std::string channel_prelude(const Norm& norm, int width, int threads, int blocks, int teams = 1) {
  return Prelude()
      .type("T", norm.x.dtype)
      .type("Parameter", norm.parameter_dtype)
      .type("Real", norm.x.dtype == at::kFloat ? at::kDouble : at::kFloat)
      .constant("kBackward", norm.backward)
      .constant("kWidth", width)
      .constant("kThreads", threads)
      .constant("kLanes", threads / teams)
      .constant("kBlocksPerMultiprocessor", blocks)
      .text();
}

/// Needed before each launch that exchanges sums. On the current stream.
void mark_missing(Sums* sums, std::int64_t count);

}  // namespace simmer::kernels
