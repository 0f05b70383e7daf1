#pragma once

#include <c10/util/SmallVector.h>

#include <cstddef>
#include <span>

#include "kernels/cuda/kernel.h"

namespace simmer::kernels {

/// The launches of an anchor's call, with their arguments, to be made later.
class KeptLaunches final : public chain::Launches {
 public:
  /// Runs `plan`, and keeps back this thread's launches meanwhile.
  static chain::Host::Kept keep(c10::Device device, Memory& memory,
                                c10::function_ref<Outputs(Memory&)> plan);
  /// Those that this thread is keeping back, if any.
  static KeptLaunches* open() { return open_; }

  explicit KeptLaunches(c10::Device device) : device_(device) {}

  void add(const Kernel& kernel, const Geometry& geometry, void** arguments,
           std::span<const std::size_t> sizes);
  void add_fill(void* address, unsigned char value, std::size_t bytes);

  void make() const override;
  /// With `chained` in place of the anchor, and `ports` as its last argument.
  CUresult make_on(CUstream stream, const Kernel* chained, void* ports) const noexcept;

 private:
  struct Launch {
    std::optional<Kernel> kernel;  // none for a fill
    Geometry geometry;
    c10::SmallVector<std::size_t, 12> offsets;  // of its arguments
    void* address = nullptr;
    unsigned char value = 0;
    std::size_t bytes = 0;
  };

  static inline thread_local KeptLaunches* open_ = nullptr;

  c10::Device device_;
  c10::SmallVector<Launch, 3> launches_;
  c10::SmallVector<std::byte, 768> arguments_;
};

/// Sets bytes on the current stream, in order with the launches of kernels.
void fill_bytes(void* address, unsigned char value, std::size_t bytes);

}  // namespace simmer::kernels
