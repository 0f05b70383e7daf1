// Runs a chain as one generated kernel, which reads each input once and stores only the results
// that are wanted.

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "kernels/chain/arguments.cuh"
#include "kernels/chain/source.h"
#include "kernels/common/integer_math.h"
#include "kernels/cuda/jit.h"
#include "references/chain/plan.h"

namespace simmer::kernels::chains {
namespace {

using chain::in_lane;
using chain::Launch;

ChainShape shape_of(const chain::Access& access) {
  ChainShape shape{};
  for (int dim = 0; dim < access.rank; ++dim) {
    const auto size = static_cast<std::uint64_t>(access.sizes[dim]);
    const auto shift = static_cast<unsigned>(std::bit_width(size - 1));
    shape.dims[dim] = {static_cast<unsigned>(size), static_cast<unsigned>(access.strides[dim]),
                       static_cast<unsigned>(((((1ULL << shift) - size) << 32) / size) + 1), shift};
  }
  return shape;
}

class GeneratedPlan final : public chain::ChainPlan {
 public:
  GeneratedPlan(const Case& c, const Variant& variant, const Kernel& kernel)
      : ChainPlan(c), variant_(variant), kernel_(kernel) {}

  int launch(const Launch& launch, chain::Stream stream) const noexcept override {
    alignas(ChainHeader) std::array<std::byte, Variant::kMostBytes> argument;
    std::memset(argument.data(), 0, variant_.lane_offset(variant_.lanes));
    std::byte* next = argument.data() + sizeof(ChainHeader);
    for (const chain::Placement& slot : launch.slots) {
      if (slot.access.rank > 1) {
        put(next, shape_of(slot.access));
      }
    }
    const auto lanes = static_cast<int>(launch.elements.size());
    for (int first = 0; first < lanes; first += variant_.lanes) {
      const ChainHeader header{.present = (1ULL << launch.slots.size()) - 1,
                               .nodes = launch.nodes,
                               .lanes = std::min(variant_.lanes, lanes - first)};
      std::memcpy(argument.data(), &header, sizeof(header));
      unsigned blocks = 0;
      for (int lane = 0; lane < header.lanes; ++lane) {
        put_lane(argument.data() + variant_.lane_offset(lane), launch, first + lane, blocks);
        blocks += ceil_div(launch.elements[first + lane], variant_.tile());
      }
      if (const CUresult error = kernel_.launch_on(
              static_cast<CUcontext>(stream.context), static_cast<CUstream>(stream.handle),
              {.grid = dim3(blocks), .block = dim3(Variant::kThreads)}, argument.data())) {
        return error;
      }
    }
    return 0;
  }

 private:
  static void put(std::byte*& next, const auto& value) {
    std::memcpy(next, &value, sizeof(value));
    next += sizeof(value);
  }

  void put_lane(std::byte* next, const Launch& launch, int lane, unsigned first_block) const {
    put(next, LaneHeader{static_cast<std::uint64_t>(launch.elements[lane]), first_block,
                         in_lane(launch.stores, lane)});
    for (const chain::Placement& slot : launch.slots) {
      put(next, in_lane(slot.addresses, lane));
    }
    // Absent slots are read too, and ignored. Torch's blocks begin and end on whole packs.
    const std::uintptr_t readable = in_lane(launch.slots[0].addresses, lane) & -kFullAlignment;
    for (auto slot = std::ssize(launch.slots); slot < variant_.slots; ++slot) {
      put(next, readable);
    }
    for (const auto& number : launch.numbers) {
      put(next, in_lane(number, lane));
    }
  }

  chain::Stream current_stream(c10::Device device) const override {
    const auto [context, stream] = Kernel::current_stream(device);
    return {context, stream};
  }

  Variant variant_;
  Kernel kernel_;
};

class Generated final : public JitImplementation {
 public:
  Generated()
      : JitImplementation(__FILE__, {.name = "generated", .exact = true, .compiles = true}) {}

  bool supports(const Case& /*c*/) const override { return true; }

  /// Enough loads must be in flight to keep the memory busy, but each takes registers.
  std::vector<Configuration> configurations(const Case& c) const override {
    const chain::Program program = chain::Program::of(c);
    std::size_t bytes = 0;
    for (int slot = 0; slot < std::ssize(program.slots); ++slot) {
      if (program.is_loaded(slot) && !program.slots[slot].repeats) {
        bytes += c10::elementSize(program.slots[slot].dtype) * Variant(program, 1).width;
      }
    }
    const auto unrolled = [](int unroll) { return Configuration{{"unroll", unroll}}; };
    if (bytes <= 8) {
      return {unrolled(4), unrolled(2)};
    }
    return bytes < 48 ? std::vector{unrolled(2), unrolled(1)}
                      : std::vector{unrolled(1), unrolled(2)};
  }

  Program program(const Case& c, const Configuration& configuration) const override {
    const std::int64_t unroll = configuration.get("unroll");
    if (unroll != 1 && unroll != 2 && unroll != 4) {
      return {};
    }
    const chain::Program program = chain::Program::of(c);
    const Variant variant(program, static_cast<int>(unroll));
    return {{source_of(program, variant)}, [&c, variant](const Kernels& kernels) {
              return std::make_unique<GeneratedPlan>(c, variant, kernels[0]);
            }};
  }

  Features features(const Case& /*c*/, const Configuration& configuration) const override {
    return {log2_parameter(configuration, "unroll") - 1};
  }
};

const Registered<Generated> kRegistered({"chain"});

}  // namespace
}  // namespace simmer::kernels::chains
