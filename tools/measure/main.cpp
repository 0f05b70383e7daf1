// simmer_measure: times stock and every candidate on a list of cases, without a job or a tuner.

#include <c10/cuda/CUDAFunctions.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <fstream>
#include <iostream>

#include "tools/measure/case_list.h"
#include "tools/measure/report.h"
#include "tools/measure/stopwatch.h"
#include "tuner/log.h"
#include "tuner/quiet_thread.h"

namespace simmer::measure {
namespace {

constexpr int kUsageError = 2;
/// Enough to keep every core compiling, and few enough that results start to flow soon.
constexpr std::size_t kCasesCompiledTogether = 32;

struct Options {
  std::string cases;
  std::string json;
  std::string device = "cuda";
  Stopwatch::Options stopwatch;
};

bool has_failure(const Measurement& measurement) {
  return !measurement.failure.empty() ||
         std::ranges::count(measurement.contenders, cache::Verdict::kRejected,
                            &tuner::Contender::verdict) > 0;
}

int measure_all(const Options& options, const tuner::Processor& processor) {
  std::ifstream input(options.cases);
  std::vector<Measurement> measurements = read_cases(input, processor.device());
  const bool only_json = options.json == "-";
  std::ofstream file;
  if (!options.json.empty() && !only_json) {
    file.open(options.json);
    if (!file) {
      throw std::runtime_error("cannot write " + options.json);
    }
  }

  Stopwatch stopwatch(processor, options.stopwatch);
  const double bandwidth = stopwatch.copy_bytes_per_us();
  std::cout << (only_json ? "" : heading(processor, bandwidth));
  for (std::span rest(measurements); !rest.empty();) {
    const auto some = rest.first(std::min(rest.size(), kCasesCompiledTogether));
    rest = rest.subspan(some.size());
    stopwatch.enlist(some);
    for (Measurement& measurement : some) {
      stopwatch.time(measurement);
      const std::string line = json_line(measurement, processor);
      std::cout << (only_json ? line : table(measurement, processor, bandwidth)) << std::flush;
      if (file.is_open()) {
        file << line << std::flush;
      }
    }
  }
  return std::ranges::any_of(measurements, has_failure) ? 1 : 0;
}

int run(int argc, char** argv) {
  Options options;
  CLI::App app("Times stock and every candidate on a list of cases. Validates nothing.");
  app.add_option("FILE", options.cases, "Lines 'OP CASE'; '# group NAME' labels those that follow")
      ->required()
      ->check(CLI::ExistingFile);
  app.add_option("--json", options.json, "Also write JSON lines here; '-' prints only them");
  app.add_option("--device", options.device)
      ->check(CLI::IsMember({"cuda", "cpu"}))
      ->capture_default_str();
  app.add_option("--ms", options.stopwatch.case_ms, "Time for the laps of one case")
      ->check(CLI::NonNegativeNumber)
      ->capture_default_str();
  app.add_option("--carry", options.stopwatch.carried,
                 "Also time this many winners of earlier cases in the same class");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageError;
  }

  const bool on_gpu = options.device == "cuda";
  if (on_gpu && c10::cuda::device_count() == 0) {
    throw std::runtime_error("there is no GPU; --device cpu times the CPU's implementations");
  }
  const tuner::QuietThread quiet;
  const auto processor = tuner::make_processor(on_gpu ? c10::Device(c10::kCUDA, 0) : c10::kCPU);
  int status = 0;
  processor->with_device([&] { status = measure_all(options, *processor); });
  return status;
}

}  // namespace
}  // namespace simmer::measure

int main(int argc, char** argv) {
  try {
    return simmer::measure::run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "simmer_measure: " << simmer::log::summary(error) << '\n';
    return 1;
  }
}
