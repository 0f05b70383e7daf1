#pragma once

#include <cstdint>
#include <optional>

namespace simmer::kernels {

/// What decides which of our kernels a GPU gets.
struct Target {
  int capability = 0;  // 90 for compute capability 9.0
  int multiprocessors = 0;
  std::int64_t shared_bytes = 0;  // of one multiprocessor
  int threads = 2048;             // likewise

  /// For a GPU that cannot be asked.
  static Target of_kind(int capability, int multiprocessors) {
    const bool is_large_ampere = capability == 80 || capability == 87;
    const bool is_large_later = capability >= 90 && capability < 120;
    const std::int64_t kibibytes = is_large_ampere ? 164 : is_large_later ? 228 : 100;
    return {capability, multiprocessors, kibibytes * 1024};
  }
};

/// While this is set, every device is taken for that GPU, which need not be there. Preparing a plan
/// then only fills the KernelStore, and the plan must not run. Set it while no plan is prepared.
inline std::optional<Target>& assumed_target() {
  static std::optional<Target> target;
  return target;
}

}  // namespace simmer::kernels
