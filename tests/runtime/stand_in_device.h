// The CPU as a device for the recorder. Its memory is reused as the caching allocator's is, and its
// chains go through their elements in another order than single ops do.

#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/CPUAllocator.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>

#include "references/chain/replay.h"
#include "references/core/bypass.h"
#include "references/core/overrides.h"
#include "runtime/fusion/exposure.h"
#include "runtime/fusion/recorder.h"
#include "runtime/job.h"

namespace simmer::test {

/// While it lives, this thread's tensors come from one block, first fit. Freed bytes keep their
/// value.
class Arena final : public c10::Allocator {
 public:
  Arena() : before_(c10::GetCPUAllocator()) {
    current = this;
    c10::SetCPUAllocator(this);
  }
  ~Arena() override {
    c10::SetCPUAllocator(before_);
    current = nullptr;
  }

  c10::DataPtr allocate(std::size_t bytes) override {
    // Numbers that torch wraps as tensors are on the host.
    if (current == nullptr || Bypass::active() || bytes <= sizeof(double)) {
      return before_->allocate(bytes);
    }
    bytes = (bytes + kGrain - 1) / kGrain * kGrain;
    std::byte* place = memory_->data();
    for (auto block = blocks_.begin(); block != blocks_.end() && place + bytes > block->first;
         ++block) {
      place = block->first + block->second;
    }
    TORCH_CHECK(place + bytes <= memory_->data() + memory_->size(), "the arena is full");
    blocks_[place] = bytes;
    const auto release = [](void* data) { current->blocks_.erase(static_cast<std::byte*>(data)); };
    return {place, place, release, c10::kCPU};
  }

  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    std::memcpy(to, from, bytes);
  }

 private:
  static constexpr std::size_t kGrain = 64;
  struct alignas(kGrain) Bytes : std::array<std::byte, 1 << 22> {};

  static inline thread_local Arena* current = nullptr;
  c10::Allocator* before_;
  std::unique_ptr<Bytes> memory_ = std::make_unique<Bytes>();
  std::map<std::byte*, std::size_t> blocks_;
};

/// Runs a chain on a few elements at a time, the last ones first.
class InterpretedPlan final : public chain::ChainPlan {
 public:
  using ChainPlan::ChainPlan;

  static inline std::atomic<std::int64_t> launches = 0;
  static inline std::atomic<std::int64_t> stores = 0;
  static inline std::atomic<int> error = 0;

  int launch(const chain::Launch& launch, chain::Stream /*stream*/) const noexcept override {
    const Bypass bypass;
    const fusion::Exposure::Trusted trusted;
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    ++launches;
    for (std::size_t lane = 0; lane < launch.elements.size(); ++lane) {
      stores += std::popcount(chain::in_lane(launch.stores, lane));
      const std::int64_t part = (launch.elements[lane] + 1) / 2;
      run_part(launch, lane, part, launch.elements[lane]);
      run_part(launch, lane, 0, part);
    }
    return error;
  }

 private:
  chain::Stream current_stream(c10::Device /*device*/) const override { return {}; }

  static void move(const chain::Placement& slot, std::size_t lane, std::int64_t begin,
                   const at::Tensor& values, bool stores_them) {
    const chain::Access& access = slot.access;
    const auto size = static_cast<std::int64_t>(values.element_size());
    auto* value = static_cast<std::byte*>(values.data_ptr());
    for (std::int64_t element = begin; element < begin + values.numel(); ++element, value += size) {
      std::int64_t offset = 0;
      for (std::int64_t dim = 0, index = element; dim < access.rank; index /= access.sizes[dim++]) {
        offset +=
            (dim == access.rank - 1 ? index : index % access.sizes[dim]) * access.strides[dim];
      }
      auto* const place =
          std::bit_cast<std::byte*>(chain::in_lane(slot.addresses, lane) + (offset * size));
      std::memcpy(stores_them ? place : value, stores_them ? value : place, size);
    }
  }

  void run_part(const chain::Launch& launch, std::size_t lane, std::int64_t begin,
                std::int64_t end) const {
    std::vector<chain::Lanes> slots(launch.slots.size());
    for (int slot = 0; slot < std::ssize(slots) && begin < end; ++slot) {
      if (const chain::SlotType& type = program().slots[slot]; !type.is_new) {
        slots[slot] = {at::empty(
            type.is_zero_dim ? std::vector<std::int64_t>() : std::vector{end - begin}, type.dtype)};
        if (program().is_loaded(slot)) {
          move(launch.slots[slot], lane, begin, slots[slot][0], false);
        }
      }
    }
    auto number = launch.numbers.begin();
    for (int index = 0; index < launch.nodes && begin < end; ++index) {
      const chain::Node& node = program().nodes[index];
      std::vector<std::vector<double>> numbers(
          std::ranges::count(node.used(), chain::Node::kNumber));
      for (auto& each : numbers) {
        each = {chain::kernel_number(*node.function, chain::in_lane(*number++, lane))};
      }
      chain::replay(node, slots, numbers);
      if (((chain::in_lane(launch.stores, lane) >> index) & 1) != 0) {
        move(launch.slots[node.result], lane, begin,
             slots[node.result][0].expand(end - begin).contiguous(), true);
      }
    }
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

struct StandInDevice final : fusion::Device {
  std::optional<chain::Stream> stream(c10::Device /*device*/) override { return current; }
  bool is_capturing(chain::Stream /*stream*/) const override { return captures; }
  bool is_idle(chain::Stream /*stream*/) const override { return idles; }
  bool owns(const at::Tensor& tensor) const override {
    return tensor.unsafeGetTensorImpl()->unsafe_storage().resizable();
  }
  at::Tensor allocate(const TensorSpec& spec, c10::Device /*device*/) override {
    return at::detail::empty_strided_cpu(spec.sizes, spec.strides, spec.dtype);
  }
  bool has_room(c10::Device /*device*/, std::int64_t /*bytes*/) const override { return is_roomy; }

  chain::Stream current;
  bool captures = false;
  bool idles = true;
  bool is_roomy = true;
};

/// While it lives, a recorder gets this thread's elementwise ops, and every chain that comes twice
/// is served from then on.
class FusingJob {
 public:
  FusingJob() {
    fusion::Exposure::install();
    for (const chain::Function& function : chain::functions()) {
      for (const chain::Form& form : function.forms) {
        hook_of(form).callees.push_back({&function, form.target});
      }
    }
  }
  ~FusingJob() {
    recorder.stop();
    job.tuner().stop();
  }
  FusingJob(const FusingJob&) = delete;
  FusingJob& operator=(const FusingJob&) = delete;

  /// What must come before anything but those ops touches a tensor's memory.
  int pass_gate() { return recorder.on_driver_call(); }

  bool is_on = true;
  StandInDevice device;

 private:
  struct Hook final : chain::Interceptor {
    Hook(const c10::OperatorHandle& handle, FusingJob& owner) : Interceptor(handle), owner(owner) {}

    bool wants(c10::DispatchKeySet /*keys*/) const override {
      return std::this_thread::get_id() == thread && owner.is_on && !Bypass::active() &&
             !fusion::Recorder::is_serving();
    }

    void serve(chain::Invocation* call, c10::function_ref<void()> pass_on) const override {
      owner.recorder.serve(callees, call, c10::DispatchKey::CPU, [&] {
        owner.pass_gate();
        const fusion::Exposure::Trusted whole;  // the CPU's kernels have no launch to see
        pass_on();
      });
    }

    FusingJob& owner;
    std::thread::id thread = std::this_thread::get_id();
    std::vector<fusion::Callee> callees;
  };

  static const Registry& registry() {
    static const Registry* const own = [] {
      auto* const made = new Registry;
      made->add(op_named("chain"));
      made->add(op_named("chain"), std::make_shared<Interpreted>());
      return made;
    }();
    return *own;
  }

  Hook& hook_of(const chain::Form& form) {
    c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
    const auto op =
        dispatcher.findSchemaOrThrow(form.name.name.c_str(), form.name.overload_name.c_str());
    const auto [place, is_new] = hooks_.try_emplace(c10::toString(form.name), op, *this);
    if (is_new) {
      const bool is_cast = op.hasKernelForDispatchKey(c10::DispatchKey::BackendSelect);
      place->second.next = is_cast ? dispatch_entry(op, c10::DispatchKey::IPU) : nullptr;
      registrations_.push_back(dispatcher.registerImpl(
          form.name, is_cast ? c10::DispatchKey::CPU : c10::DispatchKey::BackendSelect,
          form.make_hook(place->second), std::nullopt, nullptr, __FILE__));
    }
    return place->second;
  }

  std::map<std::string, Hook> hooks_;
  std::vector<c10::RegistrationHandleRAII> registrations_;

 public:
  TemporaryCache cache;
  Job job{registry(), cache.locations(), {.forced = {{"chain", "interpreted"}}}};
  fusion::Recorder recorder{device, job.tuner(), [] {}};
};

}  // namespace simmer::test
