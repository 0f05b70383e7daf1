#pragma once

#include <cstdint>

#include "kernels/cuda/kernel.h"
#include "kernels/cuda/ports.cuh"
#include "kernels/matmul/cuda/repitch_shape.cuh"
#include "references/support/product.h"

namespace simmer::kernels {

/// A prepared copy between two layouts of a batch of matrices, at full bandwidth whatever their
/// alignment. Where the target is larger it is filled with zeros; where it is smaller it crops.
class Repitch {
 public:
  static KernelSource source(at::ScalarType dtype);

  /// `to` is row-major or column-major.
  Repitch(const Kernel& kernel, std::int64_t element_size, std::int64_t batch, Matrix from,
          Matrix to);

  void run(const void* from, void* to) const {
    kernel_.launch(geometry_, from, to, shape_, Ports());
  }

 private:
  Kernel kernel_;
  Geometry geometry_;
  RepitchShape shape_{};
};

}  // namespace simmer::kernels
