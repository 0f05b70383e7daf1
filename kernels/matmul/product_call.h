#pragma once

#include "references/core/implementation.h"
#include "references/support/product.h"

namespace simmer::kernels {

/// The product of any op's case, with a row-major output if that can be had.
inline Product product_of(const Case& c) {
  if (c.op->family() == "matmul") {
    return Product(c).with_row_major_output();
  }
  return c.op->family() == "scaled_mm" ? Product::scaled(c) : Product::grouped(c);
}

/// The data pointers of one call of a product, and its output if it had to be allocated.
struct ProductCall {
  ProductCall(const Product& product, const Call& call, Memory& memory)
      : a(call.inputs[product.a_input]->const_data_ptr()),
        b(call.inputs[product.b_input]->const_data_ptr()) {
    if (call.destinations.empty()) {
      outputs.push_back(memory.output(product.result));
    }
    out = (outputs.empty() ? *call.destinations.front() : outputs.front()).mutable_data_ptr();
    if (product.addend) {
      addend = call.inputs[Product::kAddend]->const_data_ptr();
    }
    if (product.divided != Product::Divided::kNothing) {
      ends = call.inputs[Product::kEnds]->const_data_ptr<int>();
    }
    if (product.scales != Product::Scales::kNone) {
      scale_of_a = call.inputs[Product::kScaleOfA]->const_data_ptr();
      scale_of_b = call.inputs[Product::kScaleOfB]->const_data_ptr();
    }
  }

  const void* a;
  const void* b;
  const void* addend = nullptr;
  const int* ends = nullptr;
  const void* scale_of_a = nullptr;
  const void* scale_of_b = nullptr;
  void* out = nullptr;
  Outputs outputs;
};

}  // namespace simmer::kernels
