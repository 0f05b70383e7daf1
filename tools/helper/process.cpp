#include "tools/helper/process.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <system_error>

namespace simmer::helper {

std::filesystem::path own_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

pid_t spawn(std::vector<std::string> words, Handover handover,
            std::initializer_list<int> blocked_signals) {
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });

  sigset_t blocked;
  sigemptyset(&blocked);
  for (const int number : blocked_signals) {
    sigaddset(&blocked, number);
  }
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  int error = posix_spawn_file_actions_adddup2(&actions, handover.ours, handover.theirs);
  pid_t process = 0;
  if (error == 0) {
    error = posix_spawnp(&process, arguments[0], &actions, &attributes, arguments.data(), environ);
  }
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  if (error != 0) {
    throw std::system_error(error, std::generic_category(), "cannot start " + words.front());
  }
  return process;
}

int wait_for(pid_t process) {
  int status = 0;
  TEMP_FAILURE_RETRY(::waitpid(process, &status, 0));
  return status;
}

}  // namespace simmer::helper
