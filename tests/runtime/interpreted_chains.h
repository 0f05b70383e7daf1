// Chains and an anchor for the CPU. They go through their elements in another order than single ops
// do, and take every liberty that a kernel may take.

#pragma once

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/native_layer_norm.h>

#include <bit>
#include <cstring>
#include <functional>

#include "references/chain/plan.h"
#include "references/core/bypass.h"
#include "references/core/registry.h"
#include "references/ops/layer_norm.h"
#include "runtime/fusion/exposure.h"

namespace simmer::test {

/// While one lives, this thread's ops are the device's own work.
struct OnDevice {
  const Bypass bypass;
  const fusion::Exposure::Trusted trusted;
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
};

struct NormLaunches final : chain::Launches {
  static constexpr std::int64_t kScratchBytes = 512;
  static inline std::function<void()> gate = [] {};

  /// The result for some rows, from row `first` on.
  at::Tensor normalize(const at::Tensor& values, std::int64_t first) const {
    const auto [result, means, rstds] = at::native_layer_norm(
        values.view({-1, columns}), {columns}, at::from_blob(weight, {columns}), {}, eps);
    std::memset(scratch, 0xff, kScratchBytes);
    at::from_blob(mean + first, means.sizes()).copy_(means);
    at::from_blob(rstd + first, rstds.sizes()).copy_(rstds);
    return result.view(-1);
  }

  void make() const override {
    gate();
    const OnDevice on_device;
    at::from_blob(out, {rows * columns}).copy_(normalize(at::from_blob(x, {rows * columns}), 0));
  }

  std::int64_t rows = 0;
  std::int64_t columns = 0;
  double eps = 0;
  float* x = nullptr;
  float* weight = nullptr;
  float* out = nullptr;
  float* mean = nullptr;
  float* rstd = nullptr;
  void* scratch = nullptr;
};

/// An anchor for layer norm in fp32 with a weight. No job gets it by itself.
class StandInNorm final : public Implementation {
 public:
  StandInNorm() : Implementation({.name = "stand_in", .device = c10::kXLA, .anchors = true}) {}

  static const Implementation& get() {
    static const auto own = [] {
      auto made = std::make_shared<StandInNorm>();
      Registry::built_in().add(op_named("layer_norm"), made);
      return made;
    }();
    return *own;
  }

  static std::int64_t kind_of(const Configuration& configuration) {
    return 1 + configuration.get("rereads");
  }

  std::string fingerprint() const override { return "1"; }
  bool supports(const Case& /*c*/) const override { return true; }
  std::unique_ptr<Plan> prepare(const Case& c, const Configuration& configuration,
                                Wait /*wait*/) const override {
    return std::make_unique<NormPlan>(chain::Anchor{c,
                                                    this,
                                                    configuration,
                                                    {0, 0, at::kFloat},
                                                    configuration.get("rereads") != 0,
                                                    kind_of(configuration)});
  }

 private:
  struct NormPlan final : Plan {
    explicit NormPlan(chain::Anchor own)
        : anchor(std::make_shared<chain::Anchor>(std::move(own))) {}

    Outputs run(const Call& call, Memory& memory) const override {
      const auto keep = [&](Memory& given) -> chain::Host::Kept {
        const LayerNorm norm(anchor->c);
        const Outputs outputs{given.output(norm.x), given.output(norm.statistic),
                              given.output(norm.statistic)};
        const auto kept = std::make_shared<NormLaunches>();
        kept->rows = norm.rows;
        kept->columns = norm.columns;
        kept->eps = call.scalars[0];
        kept->x = call.inputs[0]->data_ptr<float>();
        kept->weight = call.inputs[1]->data_ptr<float>();
        kept->out = outputs[0].data_ptr<float>();
        kept->mean = outputs[1].data_ptr<float>();
        kept->rstd = outputs[2].data_ptr<float>();
        chain::Host::Kept all{outputs, kept};
        kept->scratch = all.scratch.emplace_back(given.scratch(NormLaunches::kScratchBytes)).get();
        return all;
      };
      if (memory.host != nullptr && memory.host->wants(*anchor)) {
        return memory.host->serve(anchor, call, memory, keep);
      }
      const auto [outputs, launches, scratch] = keep(memory);
      launches->make();
      return outputs;
    }

    std::shared_ptr<const chain::Anchor> anchor;
  };
};

/// Runs a chain on half of its elements at a time, the last ones first.
class InterpretedPlan final : public chain::ChainPlan {
 public:
  using ChainPlan::ChainPlan;

  static inline std::atomic<std::int64_t> launches = 0;
  static inline std::atomic<std::int64_t> stores = 0;
  static inline std::atomic<int> error = 0;

  int launch(const chain::Launch& launch, chain::Stream /*stream*/) const noexcept override {
    const OnDevice on_device;
    ++launches;
    const auto* const norm = static_cast<const NormLaunches*>(launch.anchored.get());
    const int head = std::min(launch.nodes, program().head_size());
    const std::int64_t sums = head < launch.nodes ? program().columns : 0;
    const std::int64_t row = std::max<std::int64_t>(1, norm != nullptr ? norm->columns : sums);
    for (std::size_t lane = 0; lane < launch.elements.size(); ++lane) {
      stores += std::popcount(chain::in_lane(launch.stores, lane));
      const std::int64_t middle = (launch.elements[lane] / row + 1) / 2 * row;
      const std::array halves{Part{launch, lane, middle, launch.elements[lane], sums},
                              Part{launch, lane, 0, middle, sums}};
      if (norm != nullptr) {
        run_anchored(halves, *norm);
        continue;
      }
      for (const Part& part : halves) {
        run_nodes(part, 0, launch.nodes, true);
      }
    }
    return error;
  }

  std::int64_t anchor_kind() const override {
    return program().anchor ? StandInNorm::kind_of(program().anchor->configuration) : 0;
  }

 private:
  struct Part {
    const chain::Launch& launch;
    std::size_t lane;
    std::int64_t begin;
    std::int64_t end;
    std::int64_t columns;  // if rows are added up
  };

  chain::Stream current_stream(c10::Device /*device*/) const override { return {}; }

  static void move(const Part& part, int slot, const at::Tensor& values, bool stores_them) {
    const auto& [access, addresses] = part.launch.slots[slot];
    const auto size = static_cast<std::int64_t>(values.element_size());
    auto* value = static_cast<std::byte*>(values.data_ptr());
    for (std::int64_t element = part.begin; element < part.begin + values.numel();
         ++element, value += size) {
      if (const std::int64_t column = element % access.sizes[0];
          access.is_window() && (column < access.begin || column >= access.end)) {
        std::memset(value, 0, size);
        continue;
      }
      std::int64_t offset = -access.begin;
      for (std::int64_t dim = 0, index = element; dim < access.rank; index /= access.sizes[dim++]) {
        offset +=
            (dim == access.rank - 1 ? index : index % access.sizes[dim]) * access.strides[dim];
      }
      auto* const place =
          std::bit_cast<std::byte*>(chain::in_lane(addresses, part.lane) + (offset * size));
      std::memcpy(stores_them ? place : value, stores_them ? value : place, size);
    }
  }

  void run_anchored(std::span<const Part> parts, const NormLaunches& norm) const {
    const int head = program().head_size();
    const bool rereads = anchor_kind() > 1;
    for (const Part& part : rereads ? parts : std::span<const Part>()) {
      run_nodes(part, 0, head, true);
    }
    for (const Part& part : parts) {
      const std::vector<chain::Lanes> before = run_nodes(part, 0, head, !rereads);
      if (part.begin < part.end) {
        const at::Tensor& port = before[program().nodes[head].operands[0]][0];
        run_nodes(part, head, part.launch.nodes, true,
                  norm.normalize(port, part.begin / norm.columns));
      }
    }
    // A kernel that rereads may come back to any element at its very end.
    for (const Part& part : rereads ? parts : std::span<const Part>()) {
      const std::vector<chain::Lanes> before = run_nodes(part, 0, head, false);
      if (part.begin < part.end) {
        norm.normalize(before[program().nodes[head].operands[0]][0], part.begin / norm.columns);
      }
    }
  }

  std::vector<chain::Lanes> run_nodes(const Part& part, int first, int end, bool may_store,
                                      const at::Tensor& of_anchor = {}) const {
    const chain::Launch& launch = part.launch;
    const std::int64_t elements = part.end - part.begin;
    const std::vector sizes = part.columns > 0 ? std::vector{elements / part.columns, part.columns}
                                               : std::vector{elements};
    std::vector<chain::Lanes> slots(launch.slots.size());
    for (int slot = 0; slot < std::ssize(slots) && elements > 0; ++slot) {
      if (const chain::SlotType& type = program().slots[slot]; !type.is_new) {
        slots[slot] = {
            at::empty(type.is_zero_dim ? std::vector<std::int64_t>() : sizes, type.dtype)};
        if (program().is_loaded(slot)) {
          move(part, slot, slots[slot][0], false);
        }
      }
    }
    auto number = launch.numbers.begin();
    for (int index = 0; index < end && elements > 0; ++index) {
      const chain::Node& node = program().nodes[index];
      std::vector<std::vector<double>> numbers(node.numbers());
      for (auto& each : numbers) {
        each = {chain::kernel_number(*node.function, chain::in_lane(*number++, part.lane))};
      }
      if (index < first) {
        continue;
      }
      if (node.function->has(chain::Function::kAnchors)) {
        slots[node.result] = {of_anchor};
      } else if (node.function->operands.starts_with('p')) {
        const at::Tensor& one = slots[node.operands[0]][0];
        const at::Tensor other = slots[node.used().back()][0].view(at::kByte);
        slots[node.result] = {one.view(at::kByte).bitwise_or(other).view(one.scalar_type())};
      } else {
        chain::replay(program(), node, slots, numbers);
      }
      if (may_store && ((chain::in_lane(launch.stores, part.lane) >> index) & 1) != 0) {
        move(part, node.result, slots[node.result][0].expand(sizes).contiguous(), true);
      }
    }
    return slots;
  }
};

class Interpreted final : public Implementation {
 public:
  Interpreted() : Implementation({.name = "interpreted", .device = c10::kCPU, .exact = true}) {}

  std::string fingerprint() const override { return "1"; }
  bool supports(const Case& /*c*/) const override { return true; }
  std::unique_ptr<Plan> prepare(const Case& c, const Configuration& /*configuration*/,
                                Wait /*wait*/) const override {
    return std::make_unique<InterpretedPlan>(c);
  }
};

}  // namespace simmer::test
