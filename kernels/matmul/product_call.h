#pragma once

#include "references/core/implementation.h"
#include "references/support/product.h"

namespace simmer::kernels {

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
  }

  const void* a;
  const void* b;
  const void* addend = nullptr;
  const int* ends = nullptr;
  void* out = nullptr;
  Outputs outputs;
};

}  // namespace simmer::kernels
