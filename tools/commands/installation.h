#pragma once

#include <cstdint>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <vector>

namespace simmer::command {

inline constexpr const char* kShim = "libsimmer.so";
inline constexpr const char* kReinstall = "install Simmer again";

/// What keeps Simmer from running here.
class Obstacle : public std::runtime_error {
 public:
  enum class Culprit : std::uint8_t { kSimmer, kTorch };

  Obstacle(Culprit culprit, const std::string& fact, const std::string& remedy)
      : std::runtime_error(fact), culprit_(culprit), remedy_(remedy) {}

  Culprit culprit() const { return culprit_; }
  std::string remedy() const { return remedy_.what(); }

 private:
  Culprit culprit_;
  std::runtime_error remedy_;  // a string that is copied without throwing
};

/// The lib folder beside this program's bin. Throws if Simmer's libraries are not there.
std::filesystem::path library_folder();

/// Whether pip has installed it. A wheel brings its own TBB.
bool is_wheel();

/// The torches that this installation has cores for, as in "torch 2.9 (CUDA 12), 2.11 (CUDA 13)".
/// Throws an Obstacle if the installation is incomplete.
std::string built_for();

/// The parts of an installation that are made for one torch.
struct Core {
  std::filesystem::path folder;
  /// As NAME=value: what its programs need to find that torch.
  std::vector<std::string> variables;

  /// "helper", which holds the subcommands that need torch, or "probe". Throws an Obstacle if the
  /// loader could not start it.
  std::filesystem::path program(const char* name) const;
};

/// The core for the torch that the loader finds, or else for that of `python`, which may be empty.
/// Starts none of its programs: with another torch they would die in the loader, or run on the
/// wrong layouts. Throws an Obstacle.
Core find_core(const std::string& python);

/// A remedy for a torch that does not fit.
std::string how_to_rebuild();

}  // namespace simmer::command
