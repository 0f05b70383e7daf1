// libsimmer.so: loads libsimmer_core.so into processes that hold the torch it was built for.
//
// The core links torch. Loading it directly would slow down every process that does not use torch,
// and a missing symbol would kill a job that uses another version.

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <climits>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <type_traits>

#include "cache/counter_table.h"
#include "cache/option_table.h"

namespace {

constexpr unsigned kTorchMajor = SIMMER_TORCH_MAJOR;
constexpr unsigned kTorchMinor = SIMMER_TORCH_MINOR;
constexpr bool kHasCuda = SIMMER_CUDA != 0;

using Text = std::array<char, PATH_MAX>;

pthread_once_t load_once = PTHREAD_ONCE_INIT;
std::atomic<void*> started_core = nullptr;

void stand_aside(const char* reason) {
  if (!simmer::cache::is_quiet()) {
    std::fprintf(stderr, "simmer: %s; the job runs without Simmer\n", reason);
  }
}

template <typename Function>
Function* find_function(void* library, const char* name) {
  return library == nullptr ? nullptr : reinterpret_cast<Function*>(dlsym(library, name));
}

/// Null unless the library is in the process. Python loads torch with RTLD_LOCAL, out of a plain
/// dlsym's sight.
void* find_loaded(const char* name) {
  void* library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
  dlerror();  // the program must not find an error that is not its own
  return library;
}

void* find_torch() { return find_loaded("libtorch_cpu.so"); }

/// The file `name` beside the library that holds `address`, wherever a link to that was loaded
/// from.
Text path_beside(const void* address, const char* name) {
  Dl_info library{};
  Text library_path{};
  Text path{};
  if (dladdr(address, &library) == 0 ||
      realpath(library.dli_fname, library_path.data()) == nullptr) {
    std::snprintf(path.data(), path.size(), "%s", name);
    return path;
  }
  const auto folder_size =
      static_cast<int>(std::strrchr(library_path.data(), '/') - library_path.data());
  std::snprintf(path.data(), path.size(), "%.*s/%s", folder_size, library_path.data(), name);
  return path;
}

/// How the torch that holds `address` differs in its CUDA from Simmer's; null if it does not.
const char* other_cuda(const void* address) {
  // A LibTorch program need not link the CUDA half of its torch.
  const bool has_cuda = find_loaded("libtorch_cuda.so") != nullptr ||
                        access(path_beside(address, "libtorch_cuda.so").data(), F_OK) == 0;
  if (has_cuda != kHasCuda) {
    return has_cuda ? "a CUDA build of it" : "a CPU-only build of it";
  }
  const bool is_older = has_cuda && find_loaded("libcudart.so.12") != nullptr &&
                        find_loaded("libcudart.so.13") == nullptr;
  return is_older ? "a build of it for CUDA 12" : nullptr;
}

bool check_version(void* torch) {
  Text number{};
  const char* found = "an older version";
  if (auto* abi_version = find_function<std::uint64_t()>(torch, "aoti_torch_abi_version")) {
    const std::uint64_t version = abi_version();
    const auto major = static_cast<unsigned>(version >> 56);
    const auto minor = static_cast<unsigned>((version >> 48) & 0xff);
    std::snprintf(number.data(), number.size(), "%u.%u", major, minor);
    found = major == kTorchMajor && minor == kTorchMinor
                ? other_cuda(reinterpret_cast<const void*>(abi_version))
                : number.data();
  }
  if (found == nullptr) {
    return true;
  }
  Text reason{};
  std::snprintf(
      reason.data(), reason.size(),
      "built for torch %u.%u (%s), but this process has %.40s (rebuild Simmer against it)",
      kTorchMajor, kTorchMinor, kHasCuda ? "CUDA 13" : "CPU only", found);
  stand_aside(reason.data());
  return false;
}

void load_core() {
  if (!check_version(find_torch())) {
    return;
  }
  // RTLD_NOW turns a missing symbol into an error here, not into a crash in the middle of the job.
  // The loader runs torch's initialisers first if they are still due, so link order is free.
  void* core = dlopen(path_beside(&load_once, "libsimmer_core.so").data(), RTLD_NOW | RTLD_LOCAL);
  auto* start = find_function<void()>(core, "simmer_core_start");
  if (start == nullptr) {
    stand_aside(dlerror());
    return;
  }
  start();
  started_core = core;
}

/// The counters of a process without the core, as flat JSON.
Text inactive_stats() {
  Text text{};
  std::size_t size = 0;
  simmer::cache::Readings().for_each([&]<typename Value>(const char* name, Value value) {
    const char* const number = std::is_floating_point_v<Value> ? "0.0" : "0";
    const char* const truth = value ? "true" : "false";
    size += std::snprintf(&text[size], text.size() - size, "%c\"%s\": %s", size == 0 ? '{' : ',',
                          name, std::is_same_v<Value, bool> ? truth : number);
  });
  text[size] = '}';
  return text;
}

}  // namespace

// The Python package calls these. All are safe from any thread, at any time.
extern "C" {

/// Starts Simmer if torch is in the process, once. Also runs when this library is loaded.
[[gnu::visibility("default"), gnu::constructor]] void simmer_start() {
  if (find_torch() != nullptr) {
    pthread_once(&load_once, load_core);
  }
}

/// Stops tuning and writes the counters.
[[gnu::visibility("default")]] void simmer_stop() {
  if (auto* stop = find_function<void()>(started_core, "simmer_core_stop")) {
    stop();
  }
}

/// The counters as JSON, in the manner of snprintf.
[[gnu::visibility("default")]] std::size_t simmer_stats(char* buffer, std::size_t size) {
  if (auto* stats =
          find_function<std::size_t(char*, std::size_t)>(started_core, "simmer_core_stats")) {
    return stats(buffer, size);
  }
  return static_cast<std::size_t>(std::snprintf(buffer, size, "%s", inactive_stats().data()));
}

}  // extern "C"
