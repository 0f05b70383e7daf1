#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace simmer::command {

inline constexpr const char* kShim = "libsimmer.so";

/// The lib folder beside this program's bin. Throws if Simmer's libraries are not there.
std::filesystem::path library_folder();

/// The program that holds the subcommands which need torch.
inline std::filesystem::path helper_program() { return library_folder() / "simmer" / "helper"; }

/// What a build of Simmer is tied to.
struct TorchKind {
  std::string version;  // as in "2.11"
  bool has_cuda = false;

  bool operator==(const TorchKind&) const = default;

  /// As in "torch 2.11 (CUDA)".
  std::string text() const;
};

/// Throws if the installation is incomplete.
TorchKind built_for();

struct Obstacle {
  std::string fact;
  std::string remedy;
};

/// What keeps a program that links torch from running, found without starting it: with another
/// torch it would die in the loader, or run on the wrong layouts.
std::optional<Obstacle> obstacle_to(const std::filesystem::path& program);

/// A remedy for a torch that does not fit.
std::string how_to_rebuild();

}  // namespace simmer::command
