// The CPU as a device for the recorder. Its memory is reused as the caching allocator's is, and its
// chains go through their elements in another order than single ops do.

#pragma once

#include <ATen/EmptyTensor.h>
#include <c10/core/CPUAllocator.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "references/core/bypass.h"
#include "references/core/overrides.h"
#include "runtime/fusion/exposure.h"
#include "runtime/fusion/recorder.h"
#include "runtime/interpreted_chains.h"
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
  std::optional<fusion::Draw> next_draw(c10::Device /*device*/,
                                        std::int64_t /*elements*/) const override {
    return std::nullopt;
  }
  bool move_generator(c10::Device /*device*/, std::uint64_t /*from*/,
                      std::uint64_t /*to*/) override {
    return false;
  }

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
    NormLaunches::gate = [this] { pass_gate(); };
    for (const chain::Function& function : chain::functions()) {
      for (const chain::Form& form : function.forms) {
        hook_of(form).callees.push_back({&function, form.target});
      }
    }
  }
  ~FusingJob() {
    recorder.stop();
    NormLaunches::gate = [] {};
    job.tuner().stop();
  }
  FusingJob(const FusingJob&) = delete;
  FusingJob& operator=(const FusingJob&) = delete;

  /// What must come before anything but those ops touches a tensor's memory.
  int pass_gate() { return recorder.on_driver_call(); }

  /// Layer norm through an anchor, with its statistics.
  Outputs normalize(const at::Tensor& x, const at::Tensor& weight, bool rereads) {
    const at::Tensor none;
    const std::array inputs{&x, &weight, &none};
    const std::array<std::int64_t, 2> attributes{1, 0};
    const std::array scalars{1e-3};
    const Call call{inputs, {}, attributes, scalars};
    const Case c = [&] {
      const fusion::Exposure::Trusted trusted;  // as in a call whose case is known
      return Case::of(op_named("layer_norm"), call);
    }();
    TorchMemory memory(c10::kCPU);
    memory.host = is_on ? &recorder : nullptr;
    return StandInNorm::get().prepare(c, {{"rereads", rereads}}, Wait::kYes)->run(call, memory);
  }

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
