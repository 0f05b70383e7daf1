#pragma once

#include <cstdint>
#include <vector>

#include "references/core/call.h"

namespace simmer {

/// The arguments of a call, owned: what trials and tests run ops on.
class Operands {
 public:
  std::vector<at::Tensor> inputs;
  std::vector<at::Tensor> destinations;
  std::vector<std::int64_t> attributes;
  std::vector<double> scalars;

  /// Valid until these operands change or move.
  Call call();

 private:
  std::vector<const at::Tensor*> pointers_;
};

/// `tensor` with its broadcast dimensions cut to one element, so that it can be filled in place.
at::Tensor writable(const at::Tensor& tensor);

}  // namespace simmer
