// Launches groups.cu.

#include <algorithm>
#include <bit>
#include <utility>

#include "kernels/cuda/channels/sources.h"
#include "kernels/cuda/channels/tiles.h"
#include "kernels/cuda/kernel.h"
#include "kernels/common/integer_math.h"
#include "kernels/common/optional_tensors.h"
#include "references/core/registry.h"
#include "references/support/normalization.h"

namespace simmer::kernels {
namespace {

using namespace normalization;

/// A block, each of whose teams holds a tile.
struct Block {
  Block(const GroupNorm& norm, const Tiles& cut, std::int64_t most_bytes) : tiles(cut) {
    constexpr unsigned kBytesPerThread = 128;
    constexpr unsigned kMostThreads = 128;
    constexpr unsigned kFewestLanes = 8;  // these still read whole cache lines
    if (tiles.parts == 1) {
      const auto fitting =
          std::clamp<unsigned>(most_bytes / tiles.bytes, 1, kMostThreads / kFewestLanes);
      teams = std::bit_floor(fitting);
      // The last block of a group has shared memory for its idle teams too.
      while (4 * round_up(norm.group_channels, teams) > 5 * norm.group_channels) {
        teams /= 2;
      }
    }
    threads = std::clamp(std::bit_floor(bytes() / kBytesPerThread),
                         std::max(32U, teams * kFewestLanes), kMostThreads);
  }

  unsigned bytes() const { return teams * tiles.bytes; }

  Tiles tiles;
  unsigned teams = 1;
  unsigned threads;
};

class GroupsPlan final : public Plan {
 public:
  GroupsPlan(GroupNorm norm, const Block& block, const Kernel& kernel)
      : norm_(std::move(norm)),
        tiling_(block.tiles.tiling),
        kernel_(kernel),
        shape_{.outer = norm_.batch,
               .channels = norm_.channels,
               .plane = norm_.plane,
               .inverse_count = 1 / static_cast<double>(norm_.group_channels * norm_.plane),
               .parts = static_cast<unsigned>(block.tiles.parts),
               .group_channels = static_cast<unsigned>(norm_.group_channels)},
        geometry_{.grid = dim3(norm_.batch * norm_.channels / norm_.group_channels *
                               ceil_div(norm_.group_channels * block.tiles.parts, block.teams)),
                  .block = dim3(block.threads),
                  .shared_bytes = block.bytes()} {}

  Outputs run(const Call& call, Memory& memory) const override {
    const auto in = [&](int input) { return address_of(*call.inputs[input]); };
    Outputs outputs;
    NormData data{.x = in(GroupNorm::kX),
                  .weight = in(GroupNorm::kWeight),
                  .out = add_output(outputs, memory, norm_.x)};
    if (norm_.backward) {
      data.grad = in(GroupNorm::kGrad);
      data.saved_mean = in(GroupNorm::kMean);
      data.saved_rstd = in(GroupNorm::kRstd);
      data.grad_weight =
          add_output(outputs, memory, norm_.parameter, (norm_.mask & kOfWeight) != 0);
      data.grad_bias = add_output(outputs, memory, norm_.parameter, (norm_.mask & kOfBias) != 0);
    } else {
      data.bias = in(GroupNorm::kBias);
      data.mean = add_output(outputs, memory, norm_.statistic);
      data.rstd = add_output(outputs, memory, norm_.statistic);
      data.eps = call.scalars[0];
    }
    const std::int64_t tiles = norm_.batch * norm_.channels * shape_.parts;
    const c10::DataPtr scratch = memory.scratch(tiles * std::int64_t{sizeof(Sums)});
    data.sums = static_cast<Sums*>(scratch.get());

    mark_missing(data.sums, tiles);
    kernel_.launch(geometry_, Phase::kWhole, data, shape_, tiling_);
    if (norm_.mask > kOfInput) {
      kernel_.launch({.grid = dim3(norm_.channels), .block = geometry_.block}, Phase::kFinish, data,
                     shape_, tiling_);
    }
    return outputs;
  }

 private:
  GroupNorm norm_;
  PlaneTiling tiling_;
  Kernel kernel_;
  NormShape shape_;
  Geometry geometry_;
};

/// `tile`: the most KiB that a block holds.
class Groups final : public Implementation {
 public:
  Groups() : Implementation({.name = "groups", .compiles = true}) {}

  std::string fingerprint() const override { return channel_norm_fingerprint(); }

  bool supports(const Case& c) const override {
    constexpr std::int64_t kSmallestPlane = 32;  // each plane has sums of its own
    return GroupNorm(c).plane >= kSmallestPlane && !configurations(c).empty();
  }

  std::vector<Configuration> configurations(const Case& c) const override {
    std::vector<Configuration> found;
    std::vector<unsigned> bytes;
    for (const int tile : {32, 16, 8}) {
      const Configuration configuration{{"tile", tile}};
      const auto block = block_of(c, configuration);
      if (block && std::ranges::count(bytes, block->bytes()) == 0) {
        found.push_back(configuration);
        bytes.push_back(block->bytes());
      }
    }
    return found;
  }

  std::unique_ptr<Plan> prepare(const Case& c, const Configuration& configuration,
                                Wait wait) const override {
    const auto block = block_of(c, configuration);
    if (!block) {
      return nullptr;
    }
    const GroupNorm norm(c);
    const auto kernel = Kernel::load(
        group_norm_source(norm, static_cast<int>(block->threads), static_cast<int>(block->teams)),
        c.device, wait);
    return kernel ? std::make_unique<GroupsPlan>(norm, *block, *kernel) : nullptr;
  }

  Features features(const Case& /*c*/, const Configuration& configuration) const override {
    return {static_cast<float>(configuration.get("tile") - 16) / 16};
  }

 private:
  static std::optional<Block> block_of(const Case& c, const Configuration& configuration) {
    const GroupNorm norm(c);
    const std::int64_t pack_bytes = norm.width * norm.x.element_size() * (norm.backward ? 2 : 1);
    const auto tiles = Tiles::cut(1, norm.plane / norm.width, 0, pack_bytes, configuration);
    const bool fits = tiles && norm.batch * norm.channels * tiles->parts <= kLargestIndex &&
                      tiles->stay_on_chip(norm.group_channels, c.device);
    return fits ? std::optional(Block(norm, *tiles, configuration.get("tile") * kKibibyte))
                : std::nullopt;
  }
};

const Registered<Groups> kRegistered(group_norm_ops);

}  // namespace
}  // namespace simmer::kernels
