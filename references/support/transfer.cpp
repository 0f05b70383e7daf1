#include "references/support/transfer.h"

#include <ATen/ops/empty_like.h>
#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

namespace simmer {

at::Tensor transferred(const at::Tensor& tensor, c10::Device device) {
  if (tensor.device() == device) {
    return tensor;
  }
  const at::Tensor source = tensor.contiguous();
  at::Tensor copy = at::empty_like(source, source.options().device(device));
  copy.copy_(source, /*non_blocking=*/true);
  const c10::Device gpu = device.is_cpu() ? source.device() : copy.device();
  c10::Event copied(gpu.type());
  copied.record(c10::impl::VirtualGuardImpl(gpu.type()).getStream(gpu));
  copied.synchronize();
  return copy;
}

}  // namespace simmer
