#include "runtime/fusion/device.h"

#include <stdexcept>

namespace simmer::fusion {

std::unique_ptr<Device> make_gpus() { throw std::runtime_error("this build has no CUDA"); }

}  // namespace simmer::fusion
