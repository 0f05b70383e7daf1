#include "runtime/profile/card.h"

namespace simmer::profile {

std::optional<Card> gpu_in_use() { return std::nullopt; }

bool drain_gpu(c10::Device /*device*/) { return true; }

}  // namespace simmer::profile
