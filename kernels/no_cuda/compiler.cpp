#include "kernels/cuda/compiler.h"

#include <stdexcept>

namespace simmer::kernels {

std::string compile(const KernelSource& source, int /*capability*/) {
  throw std::runtime_error("cannot compile " + source.entry +
                           ": Simmer was built for a CPU-only torch");
}

std::string compiler_version() { return "no nvrtc"; }

}  // namespace simmer::kernels
