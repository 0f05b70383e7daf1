#include <stdexcept>

#include "tuner/device/processor.h"

namespace simmer::tuner {

std::unique_ptr<Processor> make_gpu(c10::Device device) {
  throw std::runtime_error("cannot use " + device.str() +
                           ": Simmer was built for a CPU-only torch");
}

}  // namespace simmer::tuner
