#include "kernels/attention/platform.h"

namespace simmer::kernels {

AttentionPlatform AttentionPlatform::of(c10::Device /*device*/) { return {}; }

}  // namespace simmer::kernels
