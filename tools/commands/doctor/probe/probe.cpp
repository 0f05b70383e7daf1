// The LibTorch job that `simmer doctor` runs. Makes one product on each kind of device, and prints
// whether Simmer saw it, as in {"cpu": false, "cuda": true}.

#include <ATen/Context.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/ones.h>
#include <dlfcn.h>

#include <cstdint>
#include <exception>
#include <iostream>
#include <nlohmann/json.hpp>
#include <string>

namespace {

std::int64_t intercepted_calls() {
  auto* const stats =
      reinterpret_cast<std::size_t (*)(char*, std::size_t)>(dlsym(RTLD_DEFAULT, "simmer_stats"));
  if (stats == nullptr) {
    return 0;
  }
  std::string text(1, '\0');
  // The text can grow between two calls.
  for (std::size_t size = 0; (size = stats(text.data(), text.size())) >= text.size();) {
    text.resize(2 * size);
  }
  return nlohmann::json::parse(text.c_str()).value<std::int64_t>("calls", 0);
}

bool is_intercepted(c10::Device device) {
  const at::Tensor ones = at::ones({128, 128}, at::TensorOptions(device));
  const std::int64_t before = intercepted_calls();
  const at::Tensor product = at::mm(ones, ones);
  const std::int64_t after = intercepted_calls();
  TORCH_CHECK(product.cpu().equal(at::ones({128, 128}).mul(128)), "the product is wrong on ",
              device);
  return after > before;
}

}  // namespace

int main() {
  try {
    nlohmann::json devices{{"cpu", is_intercepted(c10::kCPU)}};
    if (at::hasCUDA()) {
      devices["cuda"] = is_intercepted(c10::kCUDA);
    }
    std::cout << devices << '\n';
    return 0;
  } catch (const c10::Error& error) {
    std::cerr << error.what_without_backtrace() << '\n';
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
  }
  return 1;
}
