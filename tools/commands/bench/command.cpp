#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <memory>
#include <nlohmann/json.hpp>
#include <sstream>

#include "kernels/common/target.h"
#include "references/core/registry.h"
#include "runtime/custom/case_settings.h"
#include "runtime/custom/defined_op.h"
#include "tools/cli/subcommand.h"
#include "tools/commands/bench/case_list.h"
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
  std::string op;          // an op or a family; empty for all
  std::string cases;       // a file; empty for the built-in list
  std::string cases_text;  // read once, since the file may be a pipe
  std::string timings;     // a file to write
  std::string device;
  bool list = false;
  bool json = false;
  bool all_candidates = false;
  bool compiled = false;
  bool validate = true;
  bool quick = false;
  double case_ms = 30;
  std::size_t carried = 0;
};

/// Enough to keep every core compiling, and few enough that results start to flow soon.
constexpr std::size_t kCasesCompiledTogether = 32;

std::string text_of_cases(const BenchOptions& options) {
  if (options.cases.empty()) {
    return "";
  }
  const std::ifstream file(options.cases);
  if (!file) {
    throw std::runtime_error("cannot read " + options.cases);
  }
  std::ostringstream text;
  text << file.rdbuf();
  return text.str();
}

std::vector<Measurement> chosen_cases(const BenchOptions& options, c10::Device device) {
  std::vector<Measurement> measurements = read_cases(
      options.cases.empty() ? built_in_cases(device.type()) : options.cases_text, device);
  if (measurements.empty()) {
    throw std::runtime_error(options.cases + " has no cases; each is a line 'OP CASE'");
  }
  if (!options.op.empty()) {
    const std::string built_in = device.is_cuda() ? "the list for a GPU" : "the list for a CPU";
    keep_only(options.op, options.cases.empty() ? built_in : options.cases, measurements);
  }
  return measurements;
}

/// Checks all that can be checked of a case without running it.
std::string implementations_of(const Case& c) {
  runtime::apply_settings(c);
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
  write_timings(timings_heading(processor));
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
      write_timings(timings_line(measurement));
    }
  }
  std::cout << (options.json ? report.json(measurements) : report.summary(measurements));
  return std::ranges::all_of(measurements, &Measurement::sound_case) ? 0 : 1;
}

/// The ops, or lines "OP CASE", that are asked for, if any of them needs a Python; else none.
std::vector<std::string> subjects_for_python(const BenchOptions& options) {
  if (options.cases.empty() && !options.op.empty()) {
    const bool has_only_an_example = dynamic_cast<const runtime::DefinedOp*>(
                                         Registry::built_in().find_op(options.op)) != nullptr;
    return has_only_an_example || helper::needs_python(options.op) ? std::vector{options.op}
                                                                   : std::vector<std::string>();
  }
  std::vector<std::string> lines;
  bool is_needed = false;
  for (const Measurement& measurement : read_cases(options.cases_text, c10::kCPU)) {
    const std::string op = measurement.line.substr(0, measurement.line.find(' '));
    if (options.op.empty() || options.op == op) {
      lines.push_back(measurement.line);
      is_needed = is_needed || helper::needs_python(op);
    }
  }
  return is_needed ? lines : std::vector<std::string>();
}

int become_python(const BenchOptions& options, const std::vector<std::string>& subjects) {
  if (options.compiled || options.carried > 0) {
    throw std::invalid_argument("--compiled and --carry do not apply to ops that run in Python");
  }
  const std::string device = c10::DeviceTypeName(helper::device_type(options.device), true);
  setenv("SIMMER_MODE", "frozen", 1);
  setenv("SIMMER_DEVICES", device.c_str(), 1);
  const nlohmann::json task{{"subjects", subjects},         {"device", device},
                            {"json", options.json},         {"list", options.list},
                            {"validate", options.validate}, {"quick", options.quick},
                            {"timings", options.timings}};
  return helper::python("simmer._bench", {task.dump()}).become();
}

int bench(BenchOptions& options) {
  helper::load_plugins();
  options.cases_text = text_of_cases(options);
  if (const auto subjects = subjects_for_python(options); !subjects.empty()) {
    return become_python(options, subjects);
  }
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
  command.add_option("OP", options->op,
                     "Only this op or family, or `catalogue` for all of simmer.ops");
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
  command.add_flag(
      "--quick", options->quick,
      "For the catalogue: one tile size of each Triton kernel, and four minutes in all");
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
