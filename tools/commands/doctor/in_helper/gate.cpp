// The gate's own test needs no GPU, so it cannot show that the libraries pass through it. Each kind
// of GPU has kernels of its own in them.

#include "runtime/gate/gate.h"

#include <ATen/ops/addmm.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/ones.h>
#include <fmt/ranges.h>

#include <functional>

#include "tools/commands/doctor/in_helper/checks.h"

namespace simmer::doctor {
namespace {

thread_local std::int64_t driver_calls = 0;

int count_driver_call() noexcept {
  ++driver_calls;
  return 0;
}

}  // namespace

void watch_driver() { gate::open("libcuda.so.1", count_driver_call); }

void check_gate(Checks& checks, const tuner::Processor& processor) {
  const auto options = at::dtype(at::kBFloat16).device(processor.device());
  const at::Tensor matrix = at::ones({512, 512}, options);
  const at::Tensor image = matrix.view({4, 64, 32, 32});
  const at::Tensor filter = at::ones({64, 64, 3, 3}, options);
  const std::vector<std::pair<const char*, std::function<at::Tensor()>>> kinds{
      {"torch's kernels", [&] { return matrix.mul(matrix); }},
      {"cuBLAS", [&] { return matrix.mm(matrix); }},
      {"cuBLASLt", [&] { return at::addmm(matrix[0], matrix, matrix); }},
      {"cuDNN", [&] { return at::convolution(image, filter, {}, 1, 1, 1, false, 0, 1); }},
      {"copies", [&] { return matrix.clone(); }},
      {"copies to the host", [&] { return matrix.cpu(); }}};
  std::vector<const char*> seen;
  std::vector<const char*> unseen;
  for (const auto& [name, work] : kinds) {
    work();  // the first call also loads and allocates, which the gate sees in any case
    const std::int64_t before = driver_calls;
    work();
    (driver_calls > before ? seen : unseen).push_back(name);
  }
  const std::string place = "on " + processor.identity().name + ", Simmer ";
  if (unseen.empty()) {
    checks.push_back({"fusion", fmt::format("{}sees {}", place, fmt::join(seen, ", "))});
  } else {
    checks.push_back({"fusion", fmt::format("{}does not see {}", place, fmt::join(unseen, ", ")),
                      Status::kProblem,
                      "run jobs here with SIMMER_FORCE=chain=stock, and please report this"});
  }
}

}  // namespace simmer::doctor
