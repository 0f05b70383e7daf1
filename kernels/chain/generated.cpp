// Runs a chain as one generated kernel, which reads each input once and stores only the results
// that are wanted.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <set>

#include "kernels/chain/arguments.cuh"
#include "kernels/chain/dropout.h"
#include "kernels/chain/source.h"
#include "kernels/common/integer_math.h"
#include "kernels/cuda/driver.h"
#include "kernels/cuda/jit.h"
#include "kernels/cuda/kept_launches.h"
#include "references/chain/plan.h"

namespace simmer::kernels::chains {
namespace {

using chain::in_lane;
using chain::Launch;

ChainShape shape_of(const chain::Access& access) {
  ChainShape shape{.begin = static_cast<unsigned>(access.begin),
                   .end = static_cast<unsigned>(access.end)};
  for (int dim = 0; dim < access.rank; ++dim) {
    const MagicDivisor divisor(access.sizes[dim], 32);
    shape.dims[dim] = {static_cast<unsigned>(access.sizes[dim]),
                       static_cast<unsigned>(access.strides[dim]),
                       static_cast<unsigned>(divisor.magic), divisor.shift};
  }
  return shape;
}

/// One generated kernel, and how it takes its argument.
class Launcher {
 public:
  Launcher(const Variant& variant, Kernel kernel, const Target& gpu)
      : variant_(variant), kernel_(std::move(kernel)), gpu_(gpu) {}

  CUresult launch(const Launch& launch, CUstream stream) const noexcept {
    alignas(ChainHeader) std::array<std::byte, Variant::kMostBytes> bytes;
    void* argument = bytes.data();
    std::memset(argument, 0, variant_.lane_offset(variant_.lanes));
    std::byte* next = bytes.data() + sizeof(ChainHeader);
    for (const chain::Placement& slot : launch.slots) {
      if (slot.access.rank > 1) {
        put(next, shape_of(slot.access));
      }
    }
    const auto lanes = static_cast<int>(launch.elements.size());
    CUresult error = CUDA_SUCCESS;
    for (int first = 0; first < lanes && error == CUDA_SUCCESS; first += variant_.lanes) {
      const ChainHeader header{
          .present = (1ULL << launch.slots.size()) - 1,
          .seed = launch.philox.seed,
          .counter = launch.philox.offset / 4,
          .nodes = launch.nodes,
          .lanes = std::min(variant_.lanes, lanes - first),
          .drawing_threads = static_cast<unsigned>(DropoutGrid(gpu_, launch.elements[0]).threads)};
      std::memcpy(argument, &header, sizeof(header));
      unsigned blocks = 0;
      for (int lane = 0; lane < header.lanes; ++lane) {
        put_lane(bytes.data() + variant_.lane_offset(lane), launch, first + lane, blocks);
        blocks += ceil_div(launch.elements[first + lane], variant_.block_elements);
      }
      error = launch.anchored
                  ? static_cast<const KeptLaunches&>(*launch.anchored)
                        .make_on(stream, &kernel_, argument)
                  : kernel_.launch_on(
                        stream, {.grid = dim3(blocks), .block = dim3(variant_.threads)}, &argument);
    }
    return error;
  }

 private:
  static void put(std::byte*& next, const auto& value) {
    std::memcpy(next, &value, sizeof(value));
    next += sizeof(value);
  }

  void put_lane(std::byte* next, const Launch& launch, int lane, unsigned first_block) const {
    put(next, LaneHeader{static_cast<std::uint64_t>(launch.elements[lane]),
                         in_lane(launch.stores, lane), first_block});
    for (const chain::Placement& slot : launch.slots) {
      put(next, in_lane(slot.addresses, lane));
    }
    // Absent slots are read too, and ignored. Torch's blocks begin and end on whole packs.
    constexpr std::uintptr_t kWidestPackBytes = chain::kWidestPack * sizeof(float);
    const std::uintptr_t readable = in_lane(launch.slots[0].addresses, lane) & -kWidestPackBytes;
    for (auto slot = std::ssize(launch.slots); slot < variant_.slots; ++slot) {
      put(next, readable);
    }
    for (const auto& number : launch.numbers) {
      put(next, in_lane(number, lane));
    }
  }

  Variant variant_;
  Kernel kernel_;
  Target gpu_;
};

class GeneratedPlan final : public chain::ChainPlan {
 public:
  /// The first is for the whole program, and the last for its head.
  GeneratedPlan(const Case& c, std::vector<Launcher> launchers, std::int64_t anchor_kind)
      : ChainPlan(c),
        launchers_(std::move(launchers)),
        head_size_(program().head_size()),
        anchor_kind_(anchor_kind) {}

  std::int64_t anchor_kind() const override { return anchor_kind_; }

  int launch(const Launch& launch, chain::Stream stream) const noexcept override {
    const Driver::InContext in_context(Driver::get(), static_cast<CUcontext>(stream.context));
    return (launch.nodes > head_size_ ? launchers_.front() : launchers_.back())
        .launch(launch, static_cast<CUstream>(stream.handle));
  }

 private:
  chain::Stream current_stream(c10::Device device) const override {
    const auto [context, stream] = Kernel::current_stream(device);
    return {context, stream};
  }

  std::vector<Launcher> launchers_;
  int head_size_;
  std::int64_t anchor_kind_;
};

/// Enough loads must be in flight to keep the memory busy, but each takes registers.
std::vector<int> unrollings_of(const chain::Program& program) {
  std::size_t bytes = 0;
  for (int slot = 0; slot < std::ssize(program.slots); ++slot) {
    if (program.is_loaded(slot) && !program.slots[slot].repeats) {
      bytes += c10::elementSize(program.slots[slot].dtype) * Variant(program, 1).width;
    }
  }
  // The barriers of a sum leave fewer blocks loading at any time.
  if (bytes <= (program.columns > 0 ? 32 : 8)) {
    return {4, 2};
  }
  return bytes < 48 || program.columns > 0 ? std::vector{2, program.columns > 0 ? 4 : 1}
                                           : std::vector{1, 2};
}

std::optional<KernelSource> anchors_source(const chain::Anchor& anchor) {
  const auto* const own = dynamic_cast<const JitImplementation*>(anchor.implementation);
  if (own != nullptr && own->supports(anchor.c)) {
    for (KernelSource& source : own->program(anchor.c, anchor.configuration).sources) {
      if (source.ports == anchor.ports) {
        return std::move(source);
      }
    }
  }
  return std::nullopt;
}

class Generated final : public JitImplementation {
 public:
  Generated()
      : JitImplementation(__FILE__, {.name = "generated", .exact = true, .compiles = true}) {}

  /// It runs the anchors' code too.
  std::string fingerprint() const override {
    std::set<std::string> all{JitImplementation::fingerprint()};
    for (const Op* op : Registry::built_in().ops()) {
      for (const Implementation* other : Registry::built_in().implementations(*op)) {
        if (other->traits().anchors) {
          all.insert(other->fingerprint());
        }
      }
    }
    return fmt::format("{}", fmt::join(all, ", "));
  }

  bool supports(const Case& /*c*/) const override { return true; }

  std::vector<Configuration> configurations(const Case& c) const override {
    const chain::Program program = chain::program_in(c);
    if (program.anchor) {
      return {{}};
    }
    std::vector<Configuration> found;
    for (const int unroll : unrollings_of(program)) {
      found.push_back({{"unroll", unroll}});
    }
    return found;
  }

  Program program(const Case& c, const Configuration& configuration) const override {
    if (std::ranges::count(configurations(c), configuration) == 0) {
      return {};
    }
    const chain::Program whole = chain::program_in(c);
    std::vector variants{Variant(whole, static_cast<int>(configuration.get("unroll", 1)))};
    std::vector<KernelSource> sources;
    std::int64_t anchor_kind = 0;
    if (!whole.anchor) {
      sources.push_back(source_of(whole, variants[0]));
    } else if (auto anchor = anchors_source(*whole.anchor)) {
      anchor_kind = kind_of(*whole.anchor, *anchor);
      sources.push_back(source_of(whole, variants[0], std::move(*anchor)));
    } else {
      return {};
    }
    if (const chain::Program head = whole.head();
        !head.nodes.empty() && head.nodes.size() < whole.nodes.size()) {
      sources.push_back(source_of(head, variants.emplace_back(head, unrollings_of(head)[0])));
    }
    return {std::move(sources), [&c, variants, anchor_kind](const Kernels& kernels) {
              std::vector<Launcher> launchers;
              launchers.reserve(kernels.size());
              for (std::size_t i = 0; i < kernels.size(); ++i) {
                launchers.emplace_back(variants[i], kernels[i], target_of(c.device));
              }
              return std::make_unique<GeneratedPlan>(c, std::move(launchers), anchor_kind);
            }};
  }

  Features features(const Case& /*c*/, const Configuration& configuration) const override {
    return {log2_parameter(configuration, "unroll") - 1};
  }
};

const Registered<Generated> kRegistered({"chain"});

}  // namespace
}  // namespace simmer::kernels::chains
