// Launches groups.cu.

#include <algorithm>
#include <bit>
#include <utility>

#include "kernels/channel_norm/sources.h"
#include "kernels/channel_norm/tiles.h"
#include "kernels/cuda/kernel.h"
#include "kernels/optional_tensors.h"
#include "references/normalization.h"
#include "references/registry.h"

namespace simmer::kernels {
namespace {

using namespace normalization;

unsigned threads_for(const Tiles& tiles) {
  constexpr unsigned kBytesPerThread = 128;
  return std::clamp(std::bit_floor(tiles.bytes / kBytesPerThread), 32U, 128U);
}

class GroupsPlan final : public Plan {
 public:
  GroupsPlan(GroupNorm norm, const Tiles& tiles, const Kernel& kernel)
      : norm_(std::move(norm)),
        tiling_(tiles.tiling),
        kernel_(kernel),
        shape_{.outer = norm_.batch,
               .channels = norm_.channels,
               .plane = norm_.plane,
               .inverse_count = 1 / static_cast<double>(norm_.group_channels * norm_.plane),
               .parts = static_cast<unsigned>(tiles.parts),
               .group_channels = static_cast<unsigned>(norm_.group_channels)},
        geometry_{.grid = dim3(norm_.batch * norm_.channels * tiles.parts),
                  .block = dim3(threads_for(tiles)),
                  .shared_bytes = tiles.bytes} {}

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
    const std::int64_t blocks = geometry_.grid.x;
    const c10::DataPtr scratch = memory.scratch(blocks * std::int64_t{sizeof(Sums)});
    data.sums = static_cast<Sums*>(scratch.get());

    mark_missing(data.sums, blocks);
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
    constexpr std::int64_t kSmallestPlane = 32;  // a block has at least a warp
    return GroupNorm(c).plane >= kSmallestPlane && !configurations(c).empty();
  }

  std::vector<Configuration> configurations(const Case& c) const override {
    std::vector<Configuration> found;
    std::vector<std::int64_t> parts;
    for (const int tile : {32, 16, 8}) {
      const Configuration configuration{{"tile", tile}};
      const auto tiles = tiles_of(c, configuration);
      if (tiles && std::ranges::count(parts, tiles->parts) == 0) {
        found.push_back(configuration);
        parts.push_back(tiles->parts);
      }
    }
    return found;
  }

  std::unique_ptr<Plan> prepare(const Case& c, const Configuration& configuration,
                                Wait wait) const override {
    const auto tiles = tiles_of(c, configuration);
    if (!tiles) {
      return nullptr;
    }
    const GroupNorm norm(c);
    const auto kernel = Kernel::load(group_norm_source(norm, static_cast<int>(threads_for(*tiles))),
                                     c.device, wait);
    return kernel ? std::make_unique<GroupsPlan>(norm, *tiles, *kernel) : nullptr;
  }

  Features features(const Case& /*c*/, const Configuration& configuration) const override {
    return {static_cast<float>(configuration.get("tile") - 16) / 16};
  }

 private:
  static std::optional<Tiles> tiles_of(const Case& c, const Configuration& configuration) {
    const GroupNorm norm(c);
    const std::int64_t pack_bytes = norm.width * norm.x.element_size() * (norm.backward ? 2 : 1);
    const auto tiles = Tiles::cut(1, norm.plane / norm.width, 0, pack_bytes, configuration);
    const bool fits = tiles && norm.batch * norm.channels * tiles->parts <= kLargestIndex &&
                      tiles->stay_on_chip(norm.group_channels, c.device);
    return fits ? tiles : std::nullopt;
  }
};

const Registered<Groups> kRegistered(group_norm_ops);

}  // namespace
}  // namespace simmer::kernels
