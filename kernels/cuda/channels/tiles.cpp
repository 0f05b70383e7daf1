#include "kernels/cuda/channels/tiles.h"

#include <algorithm>

#include "kernels/common/integer_math.h"
#include "kernels/cuda/kept_launches.h"

namespace simmer::kernels {
namespace {

constexpr std::int64_t kLargestTile = 44;  // needs no permission for more shared memory
constexpr std::int64_t kPatience = 256;    // a few hundred microseconds

}  // namespace

std::optional<Tiles> Tiles::cut(std::int64_t planes, std::int64_t plane_length, std::int64_t gap,
                                std::int64_t pack_bytes, const Configuration& configuration) {
  const std::int64_t tile = configuration.get("tile");
  const std::int64_t patience = configuration.get("patience", kPatience);
  const std::int64_t length = planes * plane_length;
  if (tile < 1 || tile > kLargestTile || patience < 0 || patience > kPatience ||
      length > kLargestIndex) {
    return std::nullopt;
  }
  // Tiles of equal length, which start on a cache line wherever planes do.
  const std::int64_t tile_length =
      round_up(ceil_div(length, ceil_div(length * pack_bytes, tile * kKibibyte)), 8);
  const MagicDivisor divisor(plane_length, 32);
  return Tiles{.tiling = {.gap = gap,
                          .channel_length = static_cast<unsigned>(length),
                          .tile_length = static_cast<unsigned>(tile_length),
                          .multiplier = static_cast<unsigned>(divisor.magic),
                          .shift = divisor.shift,
                          .patience = static_cast<int>(patience)},
               .parts = ceil_div(length, tile_length),
               .bytes = static_cast<unsigned>(tile_length * pack_bytes)};
}

bool Tiles::stay_on_chip(std::int64_t channels, c10::Device device) const {
  constexpr std::int64_t kOverheadBytes = 2 * kKibibyte;
  const Target gpu = target_of(device);
  const auto blocks =
      std::min<std::int64_t>(kTileBlocks, gpu.shared_bytes / (bytes + kOverheadBytes));
  return 2 * channels * parts <= gpu.multiprocessors * blocks;
}

void mark_missing(Sums* sums, std::int64_t count) { fill_bytes(sums, 0xff, count * sizeof(Sums)); }

}  // namespace simmer::kernels
