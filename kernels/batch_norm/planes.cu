// Batch norm of channels-first data. A block holds one tile of one channel.

#ifdef __CUDACC_RTC__

#include "kernels/batch_norm/channel.cuh"
#include "kernels/cuda/channels/exchange.cuh"

extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    batch_norm_planes(Phase phase, const __grid_constant__ NormData data,
                      const __grid_constant__ NormShape shape,
                      const __grid_constant__ PlaneTiling tiling,
                      const __grid_constant__ Ports ports) {
  if (phase == Phase::kFinish) {
    finish_channels(ports, data, shape, [](unsigned channel) { return channel; });
    return;
  }
  // The second pass starts with what the first has left in the cache.
  const unsigned block = phase == Phase::kApply ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  const unsigned index = block / shape.parts;
  const unsigned own_part = block % shape.parts;
  const auto tile = [&](unsigned part) { return Tile(ports, shape, tiling, index, part); };
  auto* const out = static_cast<T*>(data.out);
  if (phase == Phase::kApply) {
    const Coefficients coefficients = static_cast<const Coefficients*>(data.coefficients)[index];
    tile(own_part).fetch(data, false, true);
    tile(own_part).apply(coefficients, out);
    return;
  }

  const Channel channel(ports, data, shape, index);
  Sums sums;
  if (phase == Phase::kWhole && shape.parts > 1) {
    sums = exchange(data, data.sums + (block - own_part), shape.parts, own_part, tiling.patience,
                    channel.origin(), tile, [](unsigned) { return 1.0f; });
  } else {
    tile(own_part).fetch(data, true, phase == Phase::kWhole);
    sums = tile(own_part).sum(channel.origin());
  }
  if (phase == Phase::kWhole) {
    tile(own_part).apply(channel.finish(sums, own_part == 0 && threadIdx.x == 0), out);
  } else if (threadIdx.x == 0) {
    data.sums[block] = sums;
  }
}

#else

#include <algorithm>

#include "kernels/batch_norm/plan.h"

namespace simmer::kernels::batch_norm {
namespace {

/// `tile`: the most KiB that a block holds. `passes`: how often the data is read.
class Planes final : public JitImplementation {
 public:
  Planes() : JitImplementation(__FILE__, {.name = "planes", .compiles = true, .anchors = true}) {}

  bool supports(const Case& c) const override {
    const BatchNorm norm(c);
    return norm.plane > 1 && cover_of(c, streaming()).has_value();
  }

  std::vector<Configuration> configurations(const Case& c) const override {
    std::vector<Configuration> found;
    std::vector<std::int64_t> parts;
    for (const int tile : {32, 44, 16}) {
      const Configuration configuration{{"tile", tile}, {"passes", 1}};
      const auto cover = cover_of(c, configuration);
      if (cover && std::ranges::count(parts, cover->parts) == 0) {
        found.push_back(configuration);
        parts.push_back(cover->parts);
      }
    }
    if (std::ranges::count(parts, 1) == 0) {
      found.push_back(streaming());
    }
    return found;
  }

  Program program(const Case& c, const Configuration& configuration) const override {
    const auto cover = cover_of(c, configuration);
    if (!cover) {
      return {};
    }
    const BatchNorm norm(c);
    const std::string prelude =
        channel_prelude(norm, norm.plane_width, cover->geometry.block.x, kTileBlocks);
    return program_of(norm, {"batch_norm_planes", prelude, embedded(__FILE__), ports_of(norm)},
                      *cover);
  }

  Features features(const Case& /*c*/, const Configuration& configuration) const override {
    return {static_cast<float>(configuration.get("tile") - 32) / 16,
            static_cast<float>(configuration.get("passes") - 1)};
  }

 private:
  static Configuration streaming() { return {{"tile", 32}, {"passes", 2}}; }

  static std::optional<Cover<PlaneTiling> > cover_of(const Case& c,
                                                     const Configuration& configuration) {
    const BatchNorm norm(c);
    // With many threads to a small tile, reducing their sums would outweigh the rest.
    const unsigned threads = configuration.get("tile") < 32 ? 128 : 256;
    const std::int64_t passes = configuration.get("passes");
    const std::int64_t length = norm.plane / norm.plane_width;
    const auto tiles = Tiles::cut(norm.outer, length, (norm.channels - 1) * length,
                                  norm.channel_bytes() / norm.outer / length, configuration);
    if (!tiles || passes < 1 || passes > 2 || tiles->parts * norm.channels > kLargestIndex ||
        (passes == 1 && !tiles->stay_on_chip(1, c.device))) {
      return std::nullopt;
    }
    return Cover<PlaneTiling>{.tiling = tiles->tiling,
                              .splits = 1,
                              .parts = tiles->parts,
                              .geometry = {.grid = dim3(tiles->parts * norm.channels),
                                           .block = dim3(threads),
                                           .shared_bytes = tiles->bytes},
                              .applying_blocks = tiles->parts * norm.channels,
                              .in_one_launch = passes == 1};
  }
};

const Registered<Planes> kPlanes({"batch_norm", "batch_norm_backward"});

}  // namespace
}  // namespace simmer::kernels::batch_norm

#endif
