#pragma once

#include <ATen/core/Tensor.h>

namespace simmer {

/// As tensor.to(device), for trials. Torch's own blocking copies, and so `item()`, raise where the
/// job has called torch.cuda.set_sync_debug_mode("error"), which holds for all threads.
at::Tensor transferred(const at::Tensor& tensor, c10::Device device);

}  // namespace simmer
