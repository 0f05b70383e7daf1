#include <fmt/format.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cctype>
#include <fstream>
#include <iostream>
#include <memory>
#include <sstream>

#include "cache/environment.h"
#include "cache/text.h"
#include "tools/cli/process.h"
#include "tools/cli/subcommand.h"
#include "tools/commands/doctor/checks.h"
#include "tools/commands/installation.h"

namespace simmer::doctor {
namespace {

struct Request {
  std::string python = cache::typed_path(std::getenv("SIMMER_PYTHON"));
  std::optional<std::string> bundle;
  double least_percent = 90;
  bool quick = false;
  bool as_json = false;
};

void check_driver(Checks& checks) {
  std::ifstream file("/proc/driver/nvidia/version");
  for (std::string word; file >> word;) {
    if (std::isdigit(static_cast<unsigned char>(word.front())) != 0) {
      checks.push_back({"driver", "NVIDIA " + word});
      return;
    }
  }
}

/// Those that nothing else would name as the cause. Throws an Obstacle.
void require_own_files() {
  const std::filesystem::path folder = command::library_folder() / "simmer";
  for (const char* name : {"probe.py", "python/_simmer_autoload.py", "python/simmer/__init__.py",
                           command::is_wheel() ? "python/simmer.egg-info/entry_points.txt"
                                               : "python/simmer.dist-info/entry_points.txt"}) {
    if (!std::filesystem::exists(folder / name)) {
      throw command::Obstacle(command::Obstacle::Culprit::kSimmer,
                              (folder / name).string() + " is missing", command::kReinstall);
    }
  }
}

/// Throws an Obstacle if the helper cannot run.
void check_in_helper(Checks& checks, const Request& request, const command::Core& core) {
  std::vector<std::string> words{core.program("helper"), "doctor"};
  if (request.bundle) {
    words.insert(words.end(), {"--bundle", std::filesystem::absolute(*request.bundle),
                               "--min-share", fmt::to_string(request.least_percent)});
  }
  const cli::Captured run = cli::capture(std::move(words), core.variables);
  const auto found = nlohmann::json::parse(run.output, nullptr, false);
  if (!run.failure.empty() || !found.is_array()) {
    throw command::Obstacle(command::Obstacle::Culprit::kTorch,
                            "Simmer cannot start it: " + run.reason(), remedy_for_crash(core));
  }
  checks.insert(checks.end(), found.begin(), found.end());
}

/// In a process of their own, which a faulty kernel may kill.
void check_kernels_apart(Checks& checks, const command::Core& core) {
  std::vector<std::string> words{core.program("helper"), "exercise"};
  if (std::ranges::any_of(checks, [](const Check& check) {
        return check.topic == "fusion" && check.status == Status::kOk;
      })) {
    words.emplace_back("--gate");
  }
  const cli::Captured run = cli::capture(std::move(words), core.variables);
  std::string culprit;
  std::string rest;
  std::istringstream lines(run.output);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(kRunning)) {
      culprit = line.substr(kRunning.size());
    } else {
      rest += line;
    }
  }
  if (const auto found = nlohmann::json::parse(rest, nullptr, false); found.is_array()) {
    checks.insert(checks.end(), found.begin(), found.end());
  } else if (culprit.empty()) {
    checks.push_back({"kernels", "they cannot be checked: " + run.reason(), Status::kProblem,
                      "run this again on an idle device; if it persists, please report it"});
  } else {
    std::string implementation;
    std::string op;
    std::istringstream(culprit) >> implementation >> op >> op;
    checks.push_back({"kernels", culprit + " ended its process: " + run.reason(), Status::kProblem,
                      "run jobs here with SIMMER_FORCE=" + op + "=stock, and please report this"});
  }
}

/// Only the helper knows their meanings and defaults.
void list_raw_settings(Checks& checks) {
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (const std::string setting = *entry; setting.starts_with("SIMMER_")) {
      checks.push_back({"setting", setting + " (environment; not checked)"});
    }
  }
}

Checks examine(const Request& request) {
  Checks checks;
  try {
    checks.push_back({"simmer", SIMMER_VERSION " for " + command::built_for() + " in " +
                                    command::library_folder().parent_path().string()});
    require_own_files();
  } catch (const command::Obstacle& obstacle) {
    return {problem_of(obstacle)};
  }
  check_driver(checks);
  std::optional<command::Core> core;
  try {
    core = command::find_core(request.python);
    check_in_helper(checks, request, *core);
    if (!request.quick) {
      check_kernels_apart(checks, *core);
    }
  } catch (const command::Obstacle& obstacle) {
    core.reset();
    checks.push_back(problem_of(obstacle));
    list_raw_settings(checks);
    if (request.bundle) {
      checks.push_back({"bundle", "none of " + *request.bundle + " is usable until Simmer can run",
                        Status::kProblem, "see the problem above"});
    }
  }
  check_cache(checks);
  if (core) {
    check_libtorch_call(checks, *core);
  }
  check_python_call(checks, request.python);

  // The answer to the question that was asked goes where the eye falls.
  std::ranges::stable_partition(checks, [](const Check& check) { return check.topic != "bundle"; });
  return checks;
}

void print_report(const Checks& checks) {
  const auto print = [](const std::string& status, const std::string& topic,
                        const std::string& text) {
    std::cout << fmt::format("{:9}{:11}{}\n", status, topic, cache::printable(text));
  };
  for (const Check& check : checks) {
    const std::string status = nlohmann::json(check.status);
    print(check.status == Status::kProblem ? "PROBLEM" : status, check.topic, check.fact);
    if (!check.remedy.empty()) {
      print("", "", "remedy: " + check.remedy);
    }
  }
  const auto problems = std::ranges::count(checks, Status::kProblem, &Check::status);
  std::cout << fmt::format("\n{} problem{} found.\n",
                           problems == 0 ? "No" : fmt::to_string(problems),
                           problems == 1 ? "" : "s");
}

int run(const Request& request) {
  if (!(request.least_percent >= 0 && request.least_percent <= 100)) {
    cli::complain("--min-share takes a percentage from 0 to 100");
    return cli::kUsageError;
  }
  if (request.bundle == "") {  // as from an unset shell variable
    cli::complain("--bundle needs the name of a file");
    return cli::kUsageError;
  }
  const Checks checks = examine(request);
  if (request.as_json) {
    std::cout << json_of(checks) << '\n';
  } else {
    print_report(checks);
  }
  return std::ranges::count(checks, Status::kProblem, &Check::status) == 0 ? 0 : 1;
}

cli::Action define(CLI::App& command) {
  const auto request = std::make_shared<Request>();
  command.add_option("--python", request->python, "The Python that runs the jobs")
      ->type_name("PROGRAM");
  CLI::Option* const bundle = command.add_option_function<std::string>(
      "--bundle", [request](const std::string& file) { request->bundle = file; },
      "Also say what share of this bundle's cases is usable here");
  bundle->type_name("FILE");
  command.add_option("--min-share", request->least_percent, "Fail below this share; default: 90")
      ->type_name("PERCENT")
      ->needs(bundle);
  command.add_flag("--quick", request->quick, "Do not compile and validate kernels");
  command.add_flag("--json", request->as_json, "Print an array with one object per line");
  command.footer("Exits with 1 if it finds a problem.");
  return [request](const cli::CommandLine& /*line*/) { return run(*request); };
}

const cli::Subcommand kDoctor("doctor", "Check that Simmer works on this machine", define);

}  // namespace
}  // namespace simmer::doctor
