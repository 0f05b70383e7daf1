// A LibTorch program that knows nothing of Simmer.

#include <ATen/ops/mm.h>
#include <ATen/ops/ones.h>

#include <exception>
#include <iostream>

int main() {
  try {
    const at::Tensor product = at::mm(at::ones({8, 16}), at::ones({16, 4}));
    std::cout << product.sum().item<float>() << '\n';
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
