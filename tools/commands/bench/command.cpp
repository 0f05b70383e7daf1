#include <CLI/CLI.hpp>
#include <algorithm>
#include <fstream>
#include <iostream>
#include <memory>
#include <sstream>

#include "kernels/common/target.h"
#include "references/core/registry.h"
#include "tools/cli/subcommand.h"
#include "tools/commands/bench/case_list.h"
#include "tools/commands/bench/case_settings.h"
#include "tools/commands/bench/compiled.h"
#include "tools/commands/bench/report.h"
#include "tools/commands/bench/stopwatch.h"
#include "tools/commands/forwarded.h"
#include "tools/commands/helper.h"
#include "tuner/device/quiet_thread.h"
#include "tuner/stats/log.h"

namespace simmer::measure {
namespace {

struct BenchOptions {
  std::string op;       // an op or a family; empty for all
  std::string cases;    // a file; empty for the built-in list
  std::string timings;  // a file to write
  std::string device;
  bool list = false;
  bool json = false;
  bool all_candidates = false;
  bool compiled = false;
  bool validate = true;
  double case_ms = 30;
  std::size_t carried = 0;
};

/// Enough to keep every core compiling, and few enough that results start to flow soon.
constexpr std::size_t kCasesCompiledTogether = 32;

std::vector<Measurement> chosen_cases(const BenchOptions& options, c10::Device device) {
  std::ostringstream text;
  if (options.cases.empty()) {
    text << built_in_cases(device.type());
  } else if (const std::ifstream file(options.cases); file) {
    text << file.rdbuf();
  } else {
    throw std::runtime_error("cannot read " + options.cases);
  }
  std::vector<Measurement> measurements = read_cases(text.str(), device);
  if (measurements.empty()) {
    throw std::runtime_error(options.cases + " has no cases; each is a line 'OP CASE'");
  }
  if (!options.op.empty()) {
    keep_only(options.op, measurements);
  }
  return measurements;
}

/// Checks all that can be checked of a case without running it.
std::string implementations_of(const Case& c) {
  helper::apply_settings(c);
  std::string names;
  for (const Implementation* implementation : Registry::built_in().implementations(c)) {
    names += " " + implementation->name();
  }
  return names;
}

int list(const BenchOptions& options) {
  const c10::Device device(helper::device_type(options.device));
  if (device.is_cuda() && helper::gpu_count() == 0) {
    kernels::assumed_target() = kernels::Target::of_kind(90, 132);  // an H100
  }
  int status = 0;
  std::string group;
  for (Measurement& measurement : chosen_cases(options, device)) {
    if (std::exchange(group, measurement.group) != measurement.group) {
      std::cout << "# group " << group << '\n';
    }
    try {
      if (const Case* const c = measurement.sound_case()) {
        const std::string names = implementations_of(*c);
        std::cout << measurement.line << "\n#   by stock" << names << '\n';
        continue;
      }
    } catch (const std::exception& error) {
      measurement.failure = log::summary(error);
    }
    cli::complain(measurement.line + ": " + measurement.failure);
    status = 1;
  }
  return status;
}

int measure_all(const BenchOptions& options, tuner::Processor& processor) {
  std::vector<Measurement> measurements = chosen_cases(options, processor.device());
  std::ofstream timings;
  const auto write_timings = [&](const std::string& text) {
    if (!options.timings.empty() && !(timings << text << std::flush)) {
      throw std::runtime_error("cannot write " + options.timings);
    }
  };
  timings.open(options.timings);
  write_timings("");
  const auto print = [&](const std::string& text) {
    std::cout << (options.json ? "" : text) << std::flush;
  };

  if (options.compiled) {
    time_compiled(measurements, processor.device());
  }
  Stopwatch stopwatch(processor, {options.case_ms, options.carried, options.validate});
  const Report report(processor, stopwatch.copy_bytes_per_us());
  print(report.heading());
  for (std::span rest(measurements); !rest.empty();) {
    const auto some = rest.first(std::min(rest.size(), kCasesCompiledTogether));
    rest = rest.subspan(some.size());
    stopwatch.enlist(some);
    for (Measurement& measurement : some) {
      stopwatch.time(measurement);
      print(report.table(measurement, options.all_candidates));
      write_timings(timings_line(measurement, processor));
    }
  }
  std::cout << (options.json ? report.json(measurements) : report.summary(measurements));
  return std::ranges::all_of(measurements, &Measurement::sound_case) ? 0 : 1;
}

int bench(const BenchOptions& options) {
  const tuner::QuietThread quiet;
  int status = 0;
  if (options.list) {
    status = list(options);
  } else {
    helper::keep_kernels();
    const auto processor = tuner::make_processor(helper::device_of(options.device, 0));
    processor->with_device([&] { status = measure_all(options, *processor); });
    processor->rest();
  }
  if (!std::cout.flush()) {
    throw std::runtime_error("cannot write to standard output");
  }
  return status;
}

cli::Action define(CLI::App& command) {
  const auto options = std::make_shared<BenchOptions>();
  command.add_option("OP", options->op, "Only this op or family");
  command.add_option("--device", options->device, "Default: the GPU, where there is one")
      ->check(CLI::IsMember({"cuda", "cpu"}));
  command.add_option("--cases", options->cases, "Lines 'OP CASE', in place of the built-in ones")
      ->check(CLI::ExistingFile);
  CLI::Option* const json = command.add_flag("--json", options->json, "Print one JSON document");
  command.add_flag("--all", options->all_candidates, "Show every candidate, not only the best")
      ->excludes(json);
  command.add_flag("--list", options->list, "Only check and print the cases; needs no GPU")
      ->excludes(json);
  command.add_flag("--compiled", options->compiled,
                   "Also time torch.compile; seconds for each case");
  command.add_flag("!--no-validate", options->validate, "Only time");
  command.add_option("--ms", options->case_ms, "Time for the laps of one case")
      ->check(CLI::Range(0, 60000))
      ->capture_default_str();
  command.add_option("--timings", options->timings, "Write every timing here, for the cost model");
  command.add_option("--carry", options->carried,
                     "Also time this many winners of earlier cases in the same class");
  return [options](const cli::CommandLine& /*line*/) { return bench(*options); };
}

const cli::Subcommand kBench("bench", command::kForwarded.at("bench"), define);

}  // namespace
}  // namespace simmer::measure
