#pragma once

#include <ATen/core/function_schema.h>
#include <torch/library.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "references/core/op.h"

namespace simmer {

/// A call's arguments as the dispatcher boxes them, and as a user's function takes them.
using Arguments = std::vector<c10::IValue>;

/// None for an absent tensor.
inline c10::IValue boxed(const at::Tensor& tensor) {
  return tensor.defined() ? c10::IValue(tensor) : c10::IValue();
}

/// One operator whose calls are an op's calls: it turns its arguments into a Call, and back. ATen's
/// (aten.h), Simmer's fused ones (fused_operator.h) and users' are all of this kind. Thread-safe.
class Overload {
 public:
  virtual ~Overload() = default;

  /// As in "aten::mm.out".
  virtual std::string name() const = 0;
  /// What a user's implementation takes and returns, and the arguments that it gets for a call.
  virtual c10::FunctionSchema schema() const = 0;
  virtual Arguments arguments(const Call& call) const = 0;
  /// False for a case that those arguments do not describe, or that a trial cannot check in full.
  virtual bool is_open(const Case& c) const { return fits(c.attributes, !c.destinations.empty()); }

  /// Whether a call with these attributes, which does or does not write, can go through call().
  virtual bool fits(std::span<const std::int64_t> /*attributes*/, bool writes) const {
    return !writes;
  }
  /// Calls the operator.
  virtual Outputs call(const Call& call) const = 0;
  /// Whether Python code has replaced torch's kernel. That kernel is the user's choice, and a trial
  /// must not call into the interpreter.
  virtual bool is_overridden(c10::DispatchKey /*backend*/) const { return false; }

  /// For an operator that is Simmer's own. Runs as the library loads.
  virtual void define(const Op& /*op*/) const {}
  /// For one of ATen's, and else invalid. Hooks lie at BackendSelect, which is below autograd and
  /// autocast and has no kernel of theirs to override, so load order does not matter.
  virtual c10::KernelFunction hook(const Op& /*op*/) const { return {}; }
};

/// Where intercepted calls go. The runtime sets it before it installs a hook.
struct Router {
  /// Whether a call that would go next to this backend should be offered to serve().
  bool (*wants)(c10::DispatchKey backend) = [](c10::DispatchKey) { return false; };
  /// False if stock must serve the call.
  bool (*serve)(const Op& op, const Call& call, Outputs& outputs) = nullptr;
  /// For tests: PyTorch's samples are tiny, and would otherwise reach few implementations.
  bool takes_small_calls = false;
};

inline Router router;

/// Whether a call has enough elements to be worth a look. An empty one never has.
inline bool has_enough(std::int64_t elements, std::int64_t fewest) {
  return elements >= (router.takes_small_calls ? 1 : fewest);
}

/// The keys with which a BackendSelect hook reaches stock.
inline c10::DispatchKeySet below_hook(c10::DispatchKeySet keys) {
  constexpr c10::DispatchKeySet kBelow(c10::DispatchKeySet::FULL_AFTER,
                                       c10::DispatchKey::BackendSelect);
  return keys & kBelow;
}

/// CUDA or CPU if that is all that lies below the hook. Much quicker than asking for the highest
/// key.
inline c10::DispatchKey backend_of(c10::DispatchKeySet below) {
  constexpr c10::DispatchKeySet kCuda(c10::DispatchKey::CUDA);
  constexpr c10::DispatchKeySet kCpu(c10::DispatchKey::CPU);
  // A number that is wrapped as a tensor adds the CPU to the keys.
  if (below == kCuda || below == (kCuda | kCpu)) {
    return c10::DispatchKey::CUDA;
  }
  return below == kCpu ? c10::DispatchKey::CPU : c10::DispatchKey::Undefined;
}

inline c10::DispatchKey backend_of(c10::Device device) {
  if (device.is_cuda()) {
    return c10::DispatchKey::CUDA;
  }
  return device.is_cpu() ? c10::DispatchKey::CPU : c10::DispatchKey::Undefined;
}

/// Whether calls of the op on this backend are of interest.
inline bool is_intercepted(const Op& op, c10::DispatchKey backend) {
  return backend == c10::DispatchKey::CUDA ||
         (backend == c10::DispatchKey::CPU && (op.declaration().on_cpu || op.is_extended()));
}

/// A Call in the making, on a hook's stack.
struct BoundCall {
  static constexpr int kMostInputs = 16;
  static inline const at::Tensor& kAbsent = *new at::Tensor;

  BoundCall(const Op& op, c10::DispatchKey backend)
      : device(backend == c10::DispatchKey::CUDA ? c10::kCUDA : c10::kCPU),
        input_count(op.declaration().inputs),
        attribute_count(op.attribute_names().size()) {
    std::fill_n(inputs.begin(), 6, &kAbsent);  // no op with more has a gap among them
  }

  const at::Tensor& input(std::size_t index) const { return *inputs[index]; }
  void set_input(std::size_t index, const at::Tensor& tensor) {
    inputs[index] = &tensor;
    input_count = std::max(input_count, index + 1);
  }
  void add_destination(const at::Tensor& tensor) { destinations[destination_count++] = &tensor; }
  void set_scalar(std::size_t index, double value) {
    scalars[index] = value;
    scalar_count = std::max(scalar_count, index + 1);
  }

  Call call() const {
    return {{inputs.data(), input_count},
            {destinations.data(), destination_count},
            {attributes.data(), attribute_count},
            {scalars.data(), scalar_count}};
  }

  c10::DeviceType device;
  std::size_t input_count;
  std::size_t attribute_count;
  std::size_t destination_count = 0;
  std::size_t scalar_count = 0;
  std::array<const at::Tensor*, kMostInputs> inputs;
  std::array<const at::Tensor*, 2> destinations;
  std::array<std::int64_t, 20> attributes{};
  std::array<double, 2> scalars;
};

}  // namespace simmer
