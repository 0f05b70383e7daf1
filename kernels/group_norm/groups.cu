// Group norm. A team holds one tile of one plane, so it has a single weight and bias, and the sums
// that it publishes are also its share of their gradients.

#ifdef __CUDACC_RTC__

#include "kernels/cuda/channels/exchange.cuh"

// Phase::kFinish, after Phase::kWhole.
inline void sum_parameter_gradients(const NormData& data, const NormShape& shape) {
  Sums sums{};
  for (unsigned i = threadIdx.x; i < shape.outer * shape.parts; i += kThreads) {
    const unsigned plane = i / shape.parts * shape.channels + blockIdx.x;
    const Sums share = data.sums[plane * shape.parts + i % shape.parts];
    sums.first += share.first;
    sums.second += share.second * read<T>(data.saved_rstd, plane / shape.group_channels);
  }
  sums = reduce<kThreads>(sums, AddSums());
  if (threadIdx.x == 0 && data.grad_weight != nullptr) {
    write<Parameter>(data.grad_weight, blockIdx.x, sums.second);
  }
  if (threadIdx.x == 0 && data.grad_bias != nullptr) {
    write<Parameter>(data.grad_bias, blockIdx.x, sums.first);
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    group_norm(Phase phase, const __grid_constant__ NormData data,
               const __grid_constant__ NormShape shape, const __grid_constant__ PlaneTiling tiling,
               const __grid_constant__ Ports ports) {
  if (kBackward && phase == Phase::kFinish) {
    sum_parameter_gradients(data, shape);
    return;
  }
  // Groups and planes are counted through the whole batch.
  const unsigned parts = shape.group_channels * shape.parts;
  const unsigned blocks = (parts + kTeams - 1) / kTeams;
  const unsigned group = blockIdx.x / blocks;
  const unsigned own_first = blockIdx.x % blocks * kTeams;
  const unsigned own_part = own_first + own_team();
  const unsigned first_plane = group * shape.group_channels;
  const unsigned first_channel = first_plane % unsigned(shape.channels);
  const auto tile = [&](unsigned part) {
    return Tile(ports, shape, tiling, first_plane + part / shape.parts, part % shape.parts,
                kTeams == 1 || part < parts);
  };
  const auto parameter_of = [&](const void* vector, unsigned part, float absent) {
    return parameter(vector, first_channel + min(part, parts - 1) / shape.parts, absent);
  };

  const float origin = kBackward ? read<T>(data.saved_mean, group)
                                 : peek<T>(ports, data.x, first_plane * shape.plane);
  const float weight = parameter_of(data.weight, own_part, 1);
  const float bias = kBackward ? 0 : parameter_of(data.bias, own_part, 0);
  const float rstd = kBackward ? read<T>(data.saved_rstd, group) : 0;
  const Sums sums =
      exchange(data, data.sums + group * parts, parts, own_first, tiling.patience, origin, tile,
               [&](unsigned part) { return kBackward ? parameter_of(data.weight, part, 1) : 1; });

  auto* const out = static_cast<T*>(data.out);
  if constexpr (kBackward) {
    tile(own_part).apply(Coefficients::backward(sums, origin, rstd, weight, shape.inverse_count),
                         out);
  } else {
    const Moments moments(sums, origin, shape.inverse_count, data.eps);
    if (own_first == 0 && threadIdx.x == 0) {
      write<T>(data.mean, group, moments.mean);
      write<T>(data.rstd, group, moments.rstd);
    }
    tile(own_part).apply(Coefficients::forward(moments, weight, bias), out);
  }
}

#else

#include <algorithm>
#include <bit>
#include <utility>

#include "kernels/common/integer_math.h"
#include "kernels/common/optional_tensors.h"
#include "kernels/cuda/channels/tiles.h"
#include "references/ops/group_norm.h"
#include "references/support/normalization.h"

namespace simmer::kernels::group_norm {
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
    kernel_.launch(geometry_, Phase::kWhole, data, shape_, tiling_, Ports());
    if (norm_.mask > kOfInput) {
      kernel_.launch({.grid = dim3(norm_.channels), .block = geometry_.block}, Phase::kFinish, data,
                     shape_, tiling_, Ports());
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
class Groups final : public JitImplementation {
 public:
  Groups() : JitImplementation(__FILE__, {.name = "groups", .compiles = true, .anchors = true}) {}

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

  Program program(const Case& c, const Configuration& configuration) const override {
    const auto block = block_of(c, configuration);
    if (!block) {
      return {};
    }
    const GroupNorm norm(c);
    const std::string prelude =
        channel_prelude(norm, norm.width, block->threads, 1024 / block->threads, block->teams);
    const chain::Ports ports{norm.backward ? int{GroupNorm::kGrad} : int{GroupNorm::kX}, 0,
                             norm.x.dtype};
    return {{{"group_norm", prelude, embedded(__FILE__), ports}},
            [norm, block = *block](const Kernels& kernels) {
              return std::make_unique<GroupsPlan>(norm, block, kernels[0]);
            }};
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

const Registered<Groups> kRegistered({"group_norm", "group_norm_backward"});

}  // namespace
}  // namespace simmer::kernels::group_norm

#endif
