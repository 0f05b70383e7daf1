#pragma once

#include "references/core/configuration.h"
#include "references/core/op.h"
#include "references/support/product.h"

namespace simmer::kernels {

/// How the tiles of a cuBLASLt algorithm fit a product, whose output must be row-major, and fill
/// the GPU. A device without an index stands for a recorded Hopper, and needs no GPU.
Features algorithm_features(const Product& product, const Configuration& configuration,
                            c10::Device device);

/// Less telling ones, to come last, where only the prior sees them.
Features algorithm_details(const Product& product, const Configuration& configuration);

}  // namespace simmer::kernels
