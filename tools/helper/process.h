#pragma once

#include <sys/types.h>

#include <filesystem>
#include <initializer_list>
#include <string>
#include <vector>

namespace simmer::helper {

std::filesystem::path own_program();

/// A descriptor of ours, and the number under which a child gets it.
struct Handover {
  int ours;
  int theirs;
};

/// Looks for the program on PATH. Throws std::system_error.
pid_t spawn(std::vector<std::string> words, Handover handover,
            std::initializer_list<int> blocked_signals = {});

/// The status as waitpid() gives it.
int wait_for(pid_t process);

}  // namespace simmer::helper
