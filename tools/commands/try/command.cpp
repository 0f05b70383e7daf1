// `simmer try`: watches a child that tries a candidate, and tells the verdict.

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <iostream>
#include <memory>
#include <nlohmann/json.hpp>
#include <system_error>

#include "tools/cli/process.h"
#include "tools/cli/python.h"
#include "tools/cli/subcommand.h"
#include "tools/commands/installation.h"
#include "tools/commands/try/openings.h"

namespace simmer::command {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kWrong = 1;
constexpr int kTooSlow = 3;
/// Set only in the child, to the descriptor that it reports to.
constexpr const char* kPipeVariable = "SIMMER_TRY_PIPE";

struct Request {
  std::string op;
  std::string file;
  std::string implementation;
  std::string device;
  std::vector<std::string> dtypes;
  std::vector<std::string> cases;
  double least_speedup = 0;
  int timeout_s = 300;
  bool as_json = false;
};

/// For each kind of device, the op's few cases that have the most time left to win.
Json recorded_cases(const std::string& op) {
  constexpr std::size_t kMostCases = 3;
  Json cases{{"cuda", Json::array()}, {"cpu", Json::array()}};
  for (const Opening& opening : openings_of(op)) {
    Json& some = cases[opening.record.gpu.capability == 0 ? "cpu" : "cuda"];
    if (some.size() < kMostCases) {
      some.push_back(opening.record.case_text);
    }
  }
  return cases;
}

/// The child writes a JSON object a line to `pipe`, each with the news for the report.
int become_python(const Request& request, const std::string& pipe) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  unsetenv(kPipeVariable);
  setenv("SIMMER_MODE", "frozen", 1);  // reads the winners, and stores nothing
  setenv("SIMMER_DEVICES", "cuda,cpu", 1);
  const Json task{{"op", request.op},
                  {"file", request.file},
                  {"device", request.device},
                  {"implementation", request.implementation},
                  {"dtypes", request.dtypes},
                  {"cases", request.cases},
                  {"recorded", recorded_cases(request.op)}};
  const std::string text = task.dump(-1, ' ', true, Json::error_handler_t::replace);
  return cli::Python{library_folder() / "simmer" / "python", "simmer._try", {pipe, text}}.become();
}

/// False if the child fell silent for too long.
bool collect(int pipe, int timeout_s, Json& report) {
  std::string text;
  std::array<char, 4096> buffer{};
  while (!report.contains("verdict")) {
    pollfd wanted{pipe, POLLIN, 0};
    if (poll(&wanted, 1, timeout_s * 1000) == 0) {
      return false;
    }
    const ssize_t count = read(pipe, buffer.data(), buffer.size());
    if (count <= 0) {
      break;
    }
    text.append(buffer.data(), count);
    for (std::size_t end = text.find('\n'); end != std::string::npos; end = text.find('\n')) {
      report.update(Json::parse(text.substr(0, end)));
      text.erase(0, end + 1);
    }
  }
  return true;
}

/// The child starts as this same command, since only the child itself can ask to die with us.
Json run_child(const Request& request, const cli::CommandLine& line) {
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0 || fcntl(ends[0], F_SETFD, FD_CLOEXEC) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot start a child process");
  }
  std::vector<std::string> words{cli::own_program()};
  words.insert(words.end(), line.own.begin(), line.own.end());
  // A candidate's prints must not spoil the report.
  const pid_t child =
      cli::spawn(words, {.handovers = {{STDERR_FILENO, STDOUT_FILENO}},
                         .variables = {fmt::format("{}={}", kPipeVariable, ends[1])}});
  close(ends[1]);
  Json report{{"op", request.op}, {"implementation", request.implementation}};
  const bool is_in_time = collect(ends[0], request.timeout_s, report);
  if (!is_in_time) {
    kill(child, SIGKILL);
  }
  const int status = cli::wait_for(child);
  if (!report.contains("verdict")) {
    const char* const verdict = is_in_time ? "crashed" : "hung";
    report["verdict"] = report.contains("case") ? verdict : "error";
    report["reason"] = !is_in_time ? fmt::format("no answer in {} s", request.timeout_s)
                       : WIFSIGNALED(status)
                           ? fmt::format("the process died: {}", strsignal(WTERMSIG(status)))
                           : fmt::format("Python ended with status {}", WEXITSTATUS(status));
  }
  if (report["verdict"] == "passed" || report["verdict"] == "error") {
    report.erase("case");
  }
  if (report["verdict"] == "passed" && report.value("speedup", 0.0) < request.least_speedup) {
    report["verdict"] = "slow";
  }
  return report;
}

void print(const Json& report) {
  const auto text = [](const Json& object, const char* key) { return object.value(key, ""); };
  if (report["verdict"] == "error") {
    std::cerr << "simmer: " << text(report, "reason") << '\n';
    return;
  }
  std::cout << text(report, "implementation") << " for " << text(report, "op") << ": "
            << text(report, "verdict") << '\n';
  if (report.contains("case")) {
    std::cout << "  smallest failing case: " << text(report, "case") << "\n  "
              << text(report, "reason") << '\n';
    return;
  }
  std::cout << "  " << report["passed"] << " cases passed, " << report["unsupported"]
            << " unsupported, " << report["skipped"] << " skipped\n";
  for (const Json& row : report["timings"]) {
    std::cout << fmt::format("  {}: {:.2f} us, {:.2f}x against {}; the ceiling is {:.2f} us\n",
                             text(row, "case"), row["us"].get<double>(),
                             row["speedup"].get<double>(), text(row, "rival"),
                             row["ceiling_us"].get<double>());
  }
  if (report.contains("speedup")) {
    std::cout << fmt::format("  speed-up: {:.2f}x\n", report["speedup"].get<double>());
  }
}

int try_candidate(const Request& request, const cli::CommandLine& line) {
  const Json report = run_child(request, line);
  if (request.as_json) {
    std::cout << report.dump(2) << '\n';
  } else {
    print(report);
  }
  const Json& verdict = report["verdict"];
  if (verdict == "passed" || verdict == "slow") {
    return verdict == "passed" ? 0 : kTooSlow;
  }
  return verdict == "error" ? cli::kUsageError : kWrong;
}

cli::Action define_try(CLI::App& command) {
  const auto request = std::make_shared<Request>();
  command.add_option("OP", request->op, "The op");
  command.add_option("FILE", request->file, "A Python file or plug-in library that implements it")
      ->check(CLI::ExistingFile);
  command.add_option("--implementation", request->implementation, "Which one, if it has several");
  command.add_option("--device", request->device, "Default: the implementation's, or the GPU")
      ->check(CLI::IsMember({"cuda", "cpu"}));
  command.add_option("--dtype", request->dtypes, "Default: f32, bf16 and f16")
      ->delimiter(',')
      ->check(CLI::IsMember({"f32", "bf16", "f16"}));
  // As one value, or CLI11 would take "[64,32] [32]" for a list.
  command
      .add_option_function<std::string>(
          "--case", [request](const std::string& text) { request->cases.push_back(text); },
          "Time these arguments too, as in 'bf16[64,32] bf16[32] 1e-5'; may be repeated")
      ->trigger_on_parse();
  command.add_option("--least-speedup", request->least_speedup, "Exit with 3 below this")
      ->check(CLI::NonNegativeNumber);
  command.add_option("--timeout", request->timeout_s, "Seconds that one case may take (300)")
      ->check(CLI::Range(1, 86400));
  command.add_flag_callback("--json", [request] { request->as_json = true; }, "Print JSON");
  command.footer(
      "Without FILE, it lists the recorded cases that have the most time left to win.\n"
      "Exit status: 0 passed; 1 wrong, crashed or hung; 2 not tried; 3 too slow.");
  return [request](const cli::CommandLine& line) {
    if (request->file.empty()) {
      print_openings(openings_of(request->op), std::cout);
      return 0;
    }
    const std::string pipe = cli::variable(kPipeVariable);
    return pipe.empty() ? try_candidate(*request, line) : become_python(*request, pipe);
  };
}

const cli::Subcommand kTry("try", "Validate and time a candidate: simmer try OP FILE", define_try);

}  // namespace
}  // namespace simmer::command
