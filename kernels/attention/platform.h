#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>

#include "references/ops/attention_case.h"

namespace simmer::kernels {

/// A call as a fused backend would get it, after the operands have been adapted.
struct BackendCall {
  Attention::Backend backend;
  std::array<TensorSpec, 4> inputs;
  int gradients = 0;
  bool causal = false;
};

/// What decides whether an attention backend may serve, apart from the case.
struct AttentionPlatform {
  /// Without a GPU there is no torch to ask, and it is taken to accept every call.
  static AttentionPlatform of(c10::Device device);

  std::int64_t cudnn = 0;  // 91900 for 9.19.0
  int capability = 0;      // 90 for Hopper
  std::function<bool(const BackendCall&)> torch_accepts = [](const BackendCall&) { return true; };
};

/// If set, it stands in for every device's. For tests, which set it while no other thread runs.
inline std::optional<AttentionPlatform> assumed_attention_platform;

}  // namespace simmer::kernels
