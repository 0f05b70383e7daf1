// Launches columns.cu.

#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/batch_norm/plan.h"
#include "kernels/cuda/channels/sources.h"
#include "kernels/common/integer_math.h"
#include "references/core/registry.h"

namespace simmer::kernels {
namespace {

/// `lanes`: the most packs across a tile. `depth`: the rows that a thread takes.
class Columns final : public Implementation {
 public:
  Columns() : Implementation({.name = "columns", .compiles = true}) {}

  std::string fingerprint() const override { return channel_norm_fingerprint(); }

  bool supports(const Case& c) const override {
    // Every column has its own partial sums, which pays only if it is long.
    constexpr std::int64_t kFewestRows = 32;
    const BatchNorm norm(c);
    // From 8 bytes on, reading planes once beats reading wider packs twice.
    const bool has_wider_packs = norm.plane_width * norm.x.element_size() < 8 &&
                                 norm.row_width > norm.plane_width && norm.outer >= kFewestRows;
    return (norm.plane == 1 || has_wider_packs) &&
           norm.x.numel() / norm.row_width / kFewestRows < kLargestIndex &&
           std::max(norm.outer, norm.channels * norm.plane) < kLargestIndex / 2;
  }

  std::vector<Configuration> configurations(const Case& /*c*/) const override {
    return {{{"lanes", 16}, {"depth", 32}},
            {{"lanes", 32}, {"depth", 32}},
            {{"lanes", 16}, {"depth", 8}}};
  }

  std::unique_ptr<Plan> prepare(const Case& c, const Configuration& configuration,
                                Wait wait) const override {
    const BatchNorm norm(c);
    const std::int64_t most_lanes = configuration.get("lanes");
    const std::int64_t depth = configuration.get("depth");
    if ((most_lanes != 16 && most_lanes != 32) || depth < 8 || depth > 32) {
      return nullptr;
    }
    const std::int64_t length = norm.channels * norm.plane / norm.row_width;
    const auto lanes = static_cast<std::int64_t>(
        std::bit_ceil(static_cast<std::uint64_t>(std::min(length, most_lanes))));
    const std::int64_t tiles = ceil_div(length, lanes);
    const std::int64_t bands = ceil_div(norm.outer, kColumnThreads / lanes * depth);
    if (bands * std::max(tiles, norm.plane) > kLargestIndex) {
      return nullptr;
    }
    const Cover<ColumnTiling> cover{
        .tiling = {.tiles_per_band = static_cast<unsigned>(tiles),
                   .lanes = static_cast<unsigned>(lanes),
                   .depth = static_cast<unsigned>(depth)},
        .splits = bands,
        .parts = norm.plane,
        .geometry = {.grid = dim3(bands * tiles), .block = dim3(kColumnThreads)},
        .in_one_launch = false};
    return plan_of(c, batch_norm_columns_source(norm), cover, wait);
  }

  Features features(const Case& /*c*/, const Configuration& configuration) const override {
    return {std::log2(static_cast<float>(configuration.get("lanes", 1))) - 4,
            std::log2(static_cast<float>(configuration.get("depth", 1))) - 4};
  }
};

const Registered<Columns> kRegistered(batch_norm_ops);

}  // namespace
}  // namespace simmer::kernels
