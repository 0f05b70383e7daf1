#pragma once

#include <c10/core/Device.h>

#include <optional>
#include <string>

namespace simmer::profile {

/// What a profile needs of the job's device. A peak is 0 where it is not known, as on the CPU.
struct Card {
  c10::Device device = c10::kCPU;
  std::string name = "CPU";
  double bytes_per_us = 0;
  double fp32_flops_per_us = 0;
  double tensor_flops_per_us = 0;  // on 16-bit operands
};

/// The GPU that this thread has been using. Creates no context.
std::optional<Card> gpu_in_use();
/// Waits for this thread's stream. False if that is being captured, and so cannot be waited for.
bool drain_gpu(c10::Device device);

}  // namespace simmer::profile
