#include <gmock/gmock.h>

#include "helpers.h"
#include "kernels/common/embedded.h"

namespace simmer::test::fingerprints {
namespace {

// A base class in another folder must not put its own folder's hash in their place.
TEST(Fingerprints, StartWithTheHashOfTheImplementationsOwnFolder) {
  const auto expect_hash = [](const char* op, const char* name, const char* file) {
    EXPECT_THAT(implementation_named(op_named(op), name).fingerprint(),
                testing::StartsWith(kernels::source_hash(file)));
  };
  expect_hash("mm", "eigen", "kernels/matmul/cpu/eigen.cpp");
  expect_hash("layer_norm", "serial", "kernels/layer_norm/cpu/serial.cpp");
#ifndef SIMMER_CPU_ONLY
  expect_hash("softmax", "tiled", "kernels/softmax/softmax.cu");
  expect_hash("mm", "padded", "kernels/matmul/cuda/padded.cpp");
  expect_hash("convolution", "product", "kernels/convolution/product.cpp");
  expect_hash("convolution", "stencil", "kernels/convolution/stencil/stencil.cpp");
#endif
  EXPECT_NE(kernels::source_hash("kernels/softmax/softmax.cu"),
            kernels::source_hash("kernels/cuda/rows/row_map.cpp"));
  EXPECT_NE(kernels::source_hash("kernels/matmul/cuda/padded.cpp"),
            kernels::source_hash("kernels/cuda/jit.cpp"));
}

}  // namespace
}  // namespace simmer::test::fingerprints
