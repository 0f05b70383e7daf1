// libsimmer.so: loads the libsimmer_core.so that was built for the torch in the process, if any.
//
// The core links torch. Loading it directly would slow down every process that does not use torch,
// and a missing symbol would kill a job that uses another version.

#include <dirent.h>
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
#include <initializer_list>
#include <type_traits>

#include "cache/counter_table.h"
#include "cache/option_table.h"
#include "runtime/shim/torch_kind.h"

namespace {

using simmer::shim::TorchKind;
using Text = std::array<char, PATH_MAX>;

/// That of the core beside this library.
constexpr TorchKind kOwnKind{SIMMER_TORCH_MAJOR, SIMMER_TORCH_MINOR, SIMMER_CUDA};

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

/// Null unless it is in the process. Python loads with RTLD_LOCAL, out of a plain dlsym's sight.
void* find_loaded(const char* name) {
  void* library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
  dlerror();  // the program must not find an error that is not its own
  return library;
}

void* find_torch() { return find_loaded("libtorch_cpu.so"); }

void append(Text& text, std::initializer_list<const char*> parts) {
  for (const char* part : parts) {
    std::strncat(text.data(), part, text.size() - std::strlen(text.data()) - 1);
  }
}

/// That of the library that holds `address`, wherever a link to it was loaded from.
Text folder_of(const void* address) {
  Dl_info library{};
  Text path{};
  if (dladdr(address, &library) == 0 || realpath(library.dli_fname, path.data()) == nullptr) {
    return {};
  }
  *std::strrchr(path.data(), '/') = '\0';
  return path;
}

/// All zero for a torch that is too old to tell.
TorchKind kind_of(void* torch) {
  auto* abi_version = find_function<std::uint64_t()>(torch, "aoti_torch_abi_version");
  if (abi_version == nullptr) {
    return {};
  }
  const std::uint64_t version = abi_version();
  return {static_cast<int>(version >> 56), static_cast<int>((version >> 48) & 0xff),
          simmer::shim::cuda_of(folder_of(reinterpret_cast<const void*>(abi_version)).data())};
}

void explain_lack_of_core(const TorchKind& found, const Text& installation) {
  Text reason{};
  append(reason, {"built for torch ", kOwnKind.text().data()});
  dirent** entries = nullptr;
  const int count = scandir(installation.data(), &entries, nullptr, versionsort);
  for (int i = 0; i < count; ++i) {
    if (const TorchKind kind = TorchKind::of_folder(entries[i]->d_name); kind.major != 0) {
      append(reason, {", ", kind.text().data()});
    }
    std::free(entries[i]);
  }
  std::free(static_cast<void*>(entries));
  append(reason,
         {", but this process has ", found.major == 0 ? "an older version" : found.text().data(),
          found.is_too_old() ? "; Simmer needs torch 2.9 or later"
                             : "; install Simmer from source for that torch"});
  stand_aside(reason.data());
}

void load_core() {
  // That of another installation. torch would abort the job if a second one registered its ops.
  if (void* core = find_loaded("libsimmer_core.so")) {
    started_core = core;
    return;
  }
  const TorchKind kind = kind_of(find_torch());
  Text path = folder_of(&load_once);
  if (kind != kOwnKind) {
    append(path, {"/../"});
    const Text installation = path;
    append(path, {kind.folder().data()});
    if (access(path.data(), F_OK) != 0) {
      explain_lack_of_core(kind, installation);
      return;
    }
  }
  append(path, {"/libsimmer_core.so"});
  // RTLD_NOW turns a missing symbol into an error here, not into a crash in the middle of the job.
  // The loader runs torch's initialisers first if they are still due, so link order is free.
  void* core = dlopen(path.data(), RTLD_NOW | RTLD_LOCAL);
  auto* start = find_function<void()>(core, "simmer_core_start");
  if (start == nullptr) {
    stand_aside(dlerror());
    return;
  }
  start();
  started_core = core;
}

/// Not exported, or another installation's loader could take this one's place as constructor.
[[gnu::constructor]] void start_if_torch_is_loaded() {
  if (find_torch() != nullptr) {
    pthread_once(&load_once, load_core);
  }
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
[[gnu::visibility("default")]] void simmer_start() { start_if_torch_is_loaded(); }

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
