// `simmer profile`: runs a job, and prints the report that Simmer writes from inside it.

#include <sys/wait.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <memory>
#include <sstream>
#include <system_error>

#include "cache/control/profile_folder.h"
#include "cache/environment.h"
#include "tools/cli/process.h"
#include "tools/cli/subcommand.h"
#include "tools/commands/profile/text.h"

namespace simmer::command::profile {
namespace {

namespace fs = std::filesystem;
namespace files = cache::profile_folder;
using Json = nlohmann::ordered_json;

struct Request {
  int steps = 4;
  double warmup_seconds = 60;
  std::size_t rows = 24;
  bool stops = false;
  bool as_json = false;
  std::string output;
};

/// Where the job's processes leave their files.
class Folder {
 public:
  Folder() {
    std::string name = fs::absolute(fs::temp_directory_path()) / "simmer-profile-XXXXXX";
    if (::mkdtemp(name.data()) == nullptr) {
      throw std::system_error(errno, std::generic_category(), "cannot make " + name);
    }
    path_ = name;
  }
  ~Folder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;

  const fs::path& path() const { return path_; }

  /// Null if it is not there.
  Json report(const char* name) const {
    std::ifstream file(path_ / name);
    return file ? Json::parse(file) : Json();
  }

  std::string excuse() const {
    fs::path last;
    std::error_code gone;
    for (const fs::path& file : fs::directory_iterator(path_, gone)) {
      last = file.extension() == files::kExcuse ? std::max(last, file) : last;
    }
    std::ostringstream text;
    text << std::ifstream(last).rdbuf();
    return last.empty() ? "Simmer did not start in the job; see `simmer doctor`" : text.str();
  }

 private:
  fs::path path_;
};

/// The job under `simmer run`. The signals that would end this process go to it instead.
class Job {
 public:
  Job(const std::vector<std::string>& command, cli::SpawnOptions options) {
    sigemptyset(&signals_);
    for (const int number : {SIGCHLD, SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2}) {
      sigaddset(&signals_, number);
    }
    ::sigprocmask(SIG_BLOCK, &signals_, nullptr);
    std::signal(SIGCHLD, SIG_DFL);  // if it is ignored, the job's status is lost
    std::vector<std::string> words{cli::own_program(), "run", "--"};
    words.insert(words.end(), command.begin(), command.end());
    process_ = cli::spawn(std::move(words), std::move(options));
  }

  /// Waits for a moment. False once the job has ended.
  bool runs() {
    constexpr timespec kMoment{.tv_nsec = 50'000'000};
    siginfo_t sender{};
    // The terminal sends its signals to the job as well.
    if (const int number = ::sigtimedwait(&signals_, &sender, &kMoment);
        number > 0 && number != SIGCHLD && sender.si_code != SI_KERNEL) {
      ::kill(process_, number);
    }
    return ::waitpid(process_, &status_, WNOHANG) == 0;
  }

  void stop() const { ::kill(process_, SIGTERM); }
  /// As a shell gives it.
  int status() const {
    return WIFSIGNALED(status_) ? 128 + WTERMSIG(status_) : WEXITSTATUS(status_);
  }

 private:
  sigset_t signals_{};
  pid_t process_ = 0;
  int status_ = 0;
};

cli::SpawnOptions options_for(const Request& request, const Folder& folder) {
  const Json task{{"folder", folder.path().string()},
                  {"steps", request.steps},
                  {"warmup_seconds", request.warmup_seconds}};
  cli::SpawnOptions options{.variables = {std::string(files::kVariable) + "=" + task.dump()}};
  // The user is waiting for the tuning to end, and the report takes the summary's place.
  for (const auto& [name, value] : {std::pair("SIMMER_BUDGET", "100"), {"SIMMER_LOG", "warn"}}) {
    if (cache::unquoted(std::getenv(name)).empty()) {
      options.variables.push_back(std::string(name) + "=" + value);
    }
  }
  if (request.as_json && request.output.empty()) {
    options.handovers.push_back({STDERR_FILENO, STDOUT_FILENO});
  }
  return options;
}

void print(const Request& request, const Json& report, std::ostream& out) {
  if (request.as_json) {
    out << report.dump(2) << '\n';
  } else if (!report.contains("error")) {
    print_profile(report, request.rows, out);
  }
  if (!out.flush()) {
    cli::complain("cannot write the profile");
  }
}

int profile_job(const Request& request, const std::vector<std::string>& command) {
  if (cache::selects(cache::Option::kMode, cache::value_of(cache::Option::kMode), "off")) {
    throw std::runtime_error("SIMMER_MODE is off, and a profile needs Simmer in the job");
  }
  std::ofstream file;
  if (!request.output.empty()) {
    file.open(request.output);
    if (!file) {
      throw std::system_error(errno, std::generic_category(), "cannot write " + request.output);
    }
  }
  std::ostream& out = file.is_open() ? file : std::cout;
  const Folder folder;
  Job job(command, options_for(request, folder));
  std::signal(SIGPIPE, SIG_IGN);  // only now, or the job would inherit that

  Json report;
  bool runs = true;
  while (runs && report.is_null()) {
    runs = job.runs();
    report = folder.report(files::kTrainingReport);
    if (report.is_null() && (request.stops || !runs)) {
      report = folder.report(files::kSequenceReport);
    }
  }
  if (report.is_null()) {
    report = {{"error", folder.excuse()}};
    cli::complain("no profile: " + folder.excuse());
  }
  print(request, report, out);
  const bool is_stopped = runs && request.stops;
  if (is_stopped) {
    job.stop();
  }
  while (runs) {
    runs = job.runs();
  }
  return is_stopped ? 0 : job.status();
}

cli::Action define(CLI::App& command) {
  const auto request = std::make_shared<Request>();
  command.add_option("--steps", request->steps, "The steps to record (4)")
      ->check(CLI::Range(1, 100));
  command
      .add_option("--warmup", request->warmup_seconds, "The most seconds to wait for tuning (60)")
      ->check(CLI::Range(0.0, 1e6));
  command.add_option("--rows", request->rows, "The most ops to print (24)")
      ->check(CLI::Range(1, 100000));
  command.add_flag_callback(
      "--stop", [request] { request->stops = true; }, "End the job once it has been profiled");
  command.add_flag_callback(
      "--json", [request] { request->as_json = true; },
      "Print JSON; the job's output then goes to stderr, unless -o is given");
  command.add_option("-o,--output", request->output, "Write the profile to this file");
  command.footer("CMD is what `simmer run` takes. The exit status is the job's.");
  return [request](const cli::CommandLine& line) {
    if (line.job.empty()) {
      cli::complain("profile needs a command after '--', as in: simmer profile -- python train.py");
      return cli::kUsageError;
    }
    return profile_job(*request, line.job);
  };
}

const cli::Subcommand kProfile("profile", "Show where a job's step goes: simmer profile -- CMD...",
                               define, {.takes_job = true});

}  // namespace
}  // namespace simmer::command::profile
