#include "tools/cli/process.h"

#include <fmt/format.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <system_error>
#include <thread>

#include "tools/cli/subcommand.h"

namespace simmer::cli {
namespace {

constexpr std::chrono::minutes kLongestRun{5};

/// Unlike a pipe it never fills up, so nobody has to read while the child runs.
class MemoryFile {
 public:
  MemoryFile() : descriptor_(::memfd_create("simmer", MFD_CLOEXEC)) {
    if (descriptor_ < 0) {
      throw std::system_error(errno, std::generic_category(), "cannot collect a program's output");
    }
  }
  ~MemoryFile() { ::close(descriptor_); }
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;

  int descriptor() const { return descriptor_; }

  std::string text() const {
    std::string text;
    std::array<char, 4096> buffer{};
    for (ssize_t size = 0; (size = ::pread(descriptor_, buffer.data(), buffer.size(),
                                           static_cast<off_t>(text.size()))) > 0;) {
      text.append(buffer.data(), size);
    }
    return text;
  }

 private:
  int descriptor_;
};

std::vector<char*> pointers_to(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  std::ranges::transform(texts, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

void add_inherited(std::vector<std::string>& variables) {
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view setting = *entry;
    const std::string_view name = setting.substr(0, setting.find('=') + 1);
    if (std::ranges::none_of(variables, [&](const auto& set) { return set.starts_with(name); })) {
      variables.emplace_back(setting);
    }
  }
}

std::string await_failure(pid_t child) {
  const auto deadline = std::chrono::steady_clock::now() + kLongestRun;
  int status = 0;
  while (::waitpid(child, &status, WNOHANG) == 0) {
    if (std::chrono::steady_clock::now() > deadline) {
      ::kill(child, SIGKILL);  // without waiting: a hung driver keeps even a killed process
      return fmt::format("it did not end within {} minutes", kLongestRun.count());
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  if (WIFSIGNALED(status)) {
    return std::string("it died of a signal: ") + ::strsignal(WTERMSIG(status));
  }
  return status == 0 ? "" : fmt::format("it ended with status {}", WEXITSTATUS(status));
}

}  // namespace

std::filesystem::path own_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

std::string variable(const char* name) {
  const char* const value = std::getenv(name);
  return value == nullptr ? "" : value;
}

pid_t spawn(std::vector<std::string> command, SpawnOptions options) {
  add_inherited(options.variables);
  const std::vector<char*> arguments = pointers_to(command);
  const std::vector<char*> environment = pointers_to(options.variables);
  sigset_t blocked;
  sigemptyset(&blocked);
  for (const int number : options.blocked_signals) {
    sigaddset(&blocked, number);
  }
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  int error = 0;
  for (const auto& [ours, theirs] : options.handovers) {
    error = error != 0 ? error : posix_spawn_file_actions_adddup2(&actions, ours, theirs);
  }
  pid_t process = 0;
  if (error == 0) {
    error = posix_spawnp(&process, arguments[0], &actions, &attributes, arguments.data(),
                         environment.data());
  }
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  if (error != 0) {
    throw std::system_error(error, std::generic_category(), "cannot start " + command.front());
  }
  return process;
}

int wait_for(pid_t process) {
  int status = 0;
  TEMP_FAILURE_RETRY(::waitpid(process, &status, 0));
  return status;
}

std::string Captured::reason() const {
  const std::string text = errors.substr(0, errors.find_last_not_of(" \n") + 1);
  return text.empty() ? failure : text.substr(text.rfind('\n') + 1);
}

Captured capture(std::vector<std::string> command, std::vector<std::string> variables) {
  const MemoryFile output;
  const MemoryFile errors;
  const MemoryFile no_input;
  try {
    const pid_t child = spawn(std::move(command), {{{output.descriptor(), STDOUT_FILENO},
                                                    {errors.descriptor(), STDERR_FILENO},
                                                    {no_input.descriptor(), STDIN_FILENO}},
                                                   std::move(variables)});
    return {await_failure(child), output.text(), errors.text()};
  } catch (const std::system_error& error) {
    return {"it cannot be run: " + error.code().message()};
  }
}

int become(std::vector<std::string> command, std::vector<std::string> variables) {
  constexpr int kNotExecutable = 126;
  constexpr int kNotFound = 127;
  const std::vector<char*> arguments = pointers_to(command);
  add_inherited(variables);
  ::execvpe(arguments[0], arguments.data(), pointers_to(variables).data());
  const int error = errno;
  complain(fmt::format("cannot run '{}': {}", command.front(),
                       error == ENOENT ? "command not found" : std::strerror(error)));
  return error == ENOENT ? kNotFound : kNotExecutable;
}

}  // namespace simmer::cli
