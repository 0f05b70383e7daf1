#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <iostream>
#include <stdexcept>

#include "commands.h"

namespace simmer::command {
namespace {

namespace fs = std::filesystem;

constexpr const char* kShim = "libsimmer.so";

// A shell's exit statuses.
constexpr int kNotExecutable = 126;
constexpr int kNotFound = 127;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

/// The user's own entries keep their precedence: a sanitizer's runtime, for one, must come first.
void append_to_list(const char* name, const std::string& entry) {
  const std::string list = variable(name);
  if ((":" + list + ":").find(":" + entry + ":") == std::string::npos) {
    ::setenv(name, (list.empty() ? entry : list + ":" + entry).c_str(), /*replace=*/1);
  }
}

fs::path library_folder() {
  fs::path folder = fs::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib";
  if (!fs::exists(folder / kShim)) {
    throw std::runtime_error((folder / kShim).string() +
                             " is missing; keep Simmer's bin and lib folders side by side");
  }
  if (folder.string().find_first_of(":;") != std::string::npos) {
    throw std::runtime_error("the loader cannot use " + folder.string() +
                             "; move Simmer to a path without ':' or ';'");
  }
  return folder;
}

/// For LibTorch programs, which hold torch from their start.
void preload_shim(const fs::path& folder) {
  if (folder.string().find(' ') == std::string::npos) {
    append_to_list("LD_PRELOAD", folder / kShim);
    return;
  }
  // LD_PRELOAD splits at spaces and has no escape; LD_LIBRARY_PATH does not split there.
  append_to_list("LD_LIBRARY_PATH", folder);
  append_to_list("LD_PRELOAD", kShim);
}

/// For Python programs, where `import torch` calls the entry point in this folder.
void enable_autoload(const fs::path& folder) {
  append_to_list("PYTHONPATH", folder / "simmer" / "python");
  ::setenv("SIMMER_AUTOLOAD", "1", /*replace=*/1);

  const char* torch_setting = std::getenv("TORCH_DEVICE_BACKEND_AUTOLOAD");
  if (torch_setting != nullptr && std::strcmp(torch_setting, "1") != 0 &&
      variable("SIMMER_LOG") != "quiet") {
    std::cerr << "simmer: TORCH_DEVICE_BACKEND_AUTOLOAD keeps Python from starting Simmer; "
                 "unset it, or add `import simmer` to the job\n";
  }
}

}  // namespace

int run(std::vector<std::string> command) {
  const fs::path folder = library_folder();
  preload_shim(folder);
  enable_autoload(folder);

  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& argument : command) {
    arguments.push_back(argument.data());
  }
  arguments.push_back(nullptr);
  ::execvp(command.front().c_str(), arguments.data());

  const int error = errno;
  std::cerr << "simmer: cannot run '" << command.front()
            << "': " << (error == ENOENT ? "command not found" : std::strerror(error)) << '\n';
  return error == ENOENT ? kNotFound : kNotExecutable;
}

}  // namespace simmer::command
