// Measures what a call costs the host with and without Simmer's hook, and prints it as JSON.
// `python -m bench overhead` runs it with the SIMMER_FORCE settings that matter.
//
// Two processes differ by more than the hook costs, so both routes are timed in this one,
// in short alternating blocks. Both enter the dispatcher with a prepared key set. Stock's holds the
// autograd and backend keys, which is what the dispatcher computes when Simmer is not loaded.
// Simmer's adds BackendSelect, where the hook sits. So the routes differ by the hook alone, and
// both leave out the few nanoseconds that computing the key set takes.
//
// Ops that a stock kernel calls in turn, such as the copy_ inside addmm, are dispatched normally on
// both routes. mm and bmm call none that could be hooked.

#include <ATen/Context.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/addmm_ops.h>
#include <ATen/ops/baddbmm_ops.h>
#include <ATen/ops/bmm_ops.h>
#include <ATen/ops/mm_ops.h>
#include <ATen/ops/randn.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <iostream>
#include <nlohmann/json.hpp>
#include <random>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;
using Json = nlohmann::ordered_json;
using Keys = c10::DispatchKeySet;

// Few enough that the launch queue never fills, so the host never waits for the GPU in a block.
constexpr int kCallsPerBlock = 32;
// Long enough for the tuner to validate the case, and to publish what serves it.
constexpr std::chrono::milliseconds kWarmUp{300};

struct Estimate {
  double median;
  double standard_error;
};

Estimate estimate(std::vector<double> samples) {
  std::ranges::sort(samples);
  const size_t count = samples.size();
  const double interquartile = samples[count * 3 / 4] - samples[count / 4];
  // For normal samples, sigma is interquartile / 1.349 and the median's error 1.253 sigma / sqrt n.
  return {samples[count / 2], 0.929 * interquartile / std::sqrt(static_cast<double>(count))};
}

// Host time per call; the two samples at one index were taken back to back.
struct Samples {
  std::vector<double> stock_ns;
  std::vector<double> simmer_ns;

  [[nodiscard]] Json summary() const {
    std::vector<double> differences(stock_ns.size());
    std::ranges::transform(simmer_ns, stock_ns, differences.begin(), std::minus{});
    const Estimate extra = estimate(differences);
    return {{"stock_ns", estimate(stock_ns).median},
            {"simmer_ns", estimate(simmer_ns).median},
            {"extra_ns", extra.median},
            {"standard_error_ns", extra.standard_error}};
  }
};

class Stopwatch {
 public:
  explicit Stopwatch(at::Device device)
      : options_(at::device(device).dtype(device.is_cuda() ? at::kBFloat16 : at::kFloat)),
        stock_keys_(device.is_cuda() ? Keys{c10::DispatchKey::AutogradCUDA, c10::DispatchKey::CUDA}
                                     : Keys{c10::DispatchKey::AutogradCPU, c10::DispatchKey::CPU}),
        simmer_keys_(stock_keys_.add(c10::DispatchKey::BackendSelect)) {}

  [[nodiscard]] at::Tensor random(at::IntArrayRef sizes) const {
    return at::randn(sizes, options_);
  }

  template <typename Op, typename... Arguments>
  [[nodiscard]] Json known_case(int rounds, const Arguments&... arguments) const {
    require_hook(Op::name);
    for (const auto end = Clock::now() + kWarmUp; Clock::now() < end;) {
      time<Op>(stock_keys_, kCallsPerBlock, arguments...);
      time<Op>(simmer_keys_, kCallsPerBlock, arguments...);
    }
    Samples samples;
    for (int round = 0; round < rounds; ++round) {
      // The routes take turns to go first, since order biases timings.
      for (const bool stock : {round % 2 == 0, round % 2 != 0}) {
        (stock ? samples.stock_ns : samples.simmer_ns)
            .push_back(time<Op>(stock ? stock_keys_ : simmer_keys_, kCallsPerBlock, arguments...));
      }
    }
    return samples.summary();
  }

  // cuBLAS remembers shapes too, so no shape is used twice: each goes to one route, by lot.
  [[nodiscard]] Json new_shapes() const {
    constexpr int64_t kDepth = 40;
    std::vector<std::pair<int64_t, int64_t>> shapes;
    for (int64_t rows = 8; rows <= 160; rows += 8) {
      for (int64_t columns = 8; columns <= 160; columns += 8) {
        shapes.emplace_back(rows, columns);
      }
    }
    std::ranges::shuffle(shapes, std::mt19937(std::random_device{}()));

    Samples samples;
    for (bool stock = true; const auto& [rows, columns] : shapes) {
      (stock ? samples.stock_ns : samples.simmer_ns)
          .push_back(time<at::_ops::mm>(stock ? stock_keys_ : simmer_keys_, 1,
                                        random({rows, kDepth}), random({kDepth, columns})));
      stock = !stock;
    }
    return samples.summary();
  }

 private:
  static void require_hook(const char* op) {
    if (!c10::Dispatcher::singleton().findSchemaOrThrow(op, "").hasKernelForDispatchKey(
            c10::DispatchKey::BackendSelect)) {
      throw std::runtime_error(std::string(op) + " is not hooked; is SIMMER_MODE set to off?");
    }
  }

  // Nanoseconds per call. The GPU drains first, outside the timed region.
  template <typename Op, typename... Arguments>
  double time(Keys keys, int calls, const Arguments&... arguments) const {
    if (options_.device().is_cuda()) {
      c10::impl::VirtualGuardImpl(c10::kCUDA).getStream(options_.device()).synchronize();
    }
    const auto start = Clock::now();
    for (int call = 0; call < calls; ++call) {
      Op::redispatch(keys, arguments...);
    }
    return std::chrono::duration<double, std::nano>(Clock::now() - start).count() / calls;
  }

  at::TensorOptions options_;
  Keys stock_keys_;
  Keys simmer_keys_;
};

Json measure(at::Device device, int64_t size, int rounds) {
  const Stopwatch stopwatch(device);
  const auto bias = stopwatch.random({size});
  const auto left = stopwatch.random({size, size});
  const auto right = stopwatch.random({size, size});
  const auto lefts = stopwatch.random({2, size, size});
  const auto rights = stopwatch.random({2, size, size});
  const at::Scalar one = 1;

  Json result;
  result["mm"] = stopwatch.known_case<at::_ops::mm>(rounds, left, right);
  result["addmm"] = stopwatch.known_case<at::_ops::addmm>(rounds, bias, left, right, one, one);
  result["bmm"] = stopwatch.known_case<at::_ops::bmm>(rounds, lefts, rights);
  result["baddbmm"] =
      stopwatch.known_case<at::_ops::baddbmm>(rounds, bias, lefts, rights, one, one);
  // Last, because it leaves the tuner with work.
  result["mm, new shape"] = stopwatch.new_shapes();
  return result;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    std::string device = at::hasCUDA() ? "cuda" : "cpu";
    int64_t size = 16;
    int rounds = 1000;
    CLI::App app("Host time per call, with and without Simmer's hook");
    app.option_defaults()->always_capture_default();
    app.add_option("--device", device)->check(CLI::IsMember({"cpu", "cuda"}));
    app.add_option("--size", size, "Rows and columns of the matrices")->check(CLI::Range(1, 1024));
    app.add_option("--rounds", rounds, "Blocks of calls per route")->check(CLI::PositiveNumber);
    CLI11_PARSE(app, argc, argv);
    if (device == "cuda" && !at::hasCUDA()) {
      throw std::invalid_argument("--device cuda: no GPU is available");
    }
    std::cout << measure(at::Device(device), size, rounds).dump(2) << '\n';
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "host_overhead: " << error.what() << '\n';
    return 1;
  }
}
