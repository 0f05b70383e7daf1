// Launches planes.cu.

#include <algorithm>

#include "kernels/batch_norm/plan.h"
#include "kernels/cuda/channels/sources.h"
#include "references/core/registry.h"

namespace simmer::kernels {
namespace {

/// `tile`: the most KiB that a block holds. `passes`: how often the data is read.
class Planes final : public Implementation {
 public:
  Planes() : Implementation({.name = "planes", .compiles = true}) {}

  std::string fingerprint() const override { return channel_norm_fingerprint(); }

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

  std::unique_ptr<Plan> prepare(const Case& c, const Configuration& configuration,
                                Wait wait) const override {
    const auto cover = cover_of(c, configuration);
    if (!cover) {
      return nullptr;
    }
    const auto threads = static_cast<int>(cover->geometry.block.x);
    return plan_of(c, batch_norm_planes_source(BatchNorm(c), threads), *cover, wait);
  }

  Features features(const Case& /*c*/, const Configuration& configuration) const override {
    return {static_cast<float>(configuration.get("tile") - 32) / 16,
            static_cast<float>(configuration.get("passes") - 1)};
  }

 private:
  static Configuration streaming() { return {{"tile", 32}, {"passes", 2}}; }

  static std::optional<Cover<PlaneTiling>> cover_of(const Case& c,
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
                              .in_one_launch = passes == 1};
  }
};

const Registered<Planes> kRegistered(batch_norm_ops);

}  // namespace
}  // namespace simmer::kernels
