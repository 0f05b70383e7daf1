#include "runtime/gate/gate.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cctype>
#include <cstdint>
#include <set>
#include <span>
#include <stdexcept>
#include <string_view>
#include <vector>

namespace simmer::gate {
namespace {

/// Beginnings of the names of functions that neither touch the GPU's memory, nor wait for work, nor
/// tell whether held work is done. Any other function is watched, so a new one is safe.
constexpr std::array<std::string_view, 26> kHarmless{"cuCtxGet",
                                                     "cuCtxPopCurrent",
                                                     "cuCtxPushCurrent",
                                                     "cuCtxSetCurrent",
                                                     "cuDeviceCanAccess",
                                                     "cuDeviceGet",
                                                     "cuDevicePrimaryCtxGetState",
                                                     "cuDevicePrimaryCtxRetain",
                                                     "cuDriverGet",
                                                     "cuEGLApiInit",
                                                     "cuEventCreate",
                                                     "cuEventDestroy",
                                                     "cuEventElapsedTime",
                                                     "cuEventQuery",
                                                     "cuFuncGet",
                                                     "cuGet",
                                                     "cuInit",
                                                     "cuKernelGet",
                                                     "cuMemGetAddressRange",
                                                     "cuMemGetInfo",
                                                     "cuOccupancy",
                                                     "cuPointerGet",
                                                     "cuStreamGet",
                                                     "cuStreamIsCapturing",
                                                     "cuTensorMapEncode",
                                                     "cuThreadExchangeStreamCaptureMode"};

/// None of CUDA's errors.
constexpr int kTurnedBack = 0x51337;

std::atomic<Handler> opened = nullptr;
thread_local bool is_testing = false;

int on_call() noexcept {
  if (const Handler handler = opened.load(std::memory_order_acquire)) [[likely]] {
    return handler();
  }
  return is_testing ? kTurnedBack : 0;
}

bool is_watched(std::string_view name) {
  return name.size() > 2 && name.starts_with("cu") && std::isupper(name[2]) != 0 &&
         std::ranges::none_of(kHarmless, [&](auto start) { return name.starts_with(start); });
}

/// The library's own functions, whatever a preloaded one makes of dlsym. A build without CUDA's
/// headers has this file too, so it spells out the few signatures that it needs.
class DriverLibrary {
 public:
  explicit DriverLibrary(const char* name) {
    link_map* library = nullptr;
    void* const handle = dlopen(name, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (handle == nullptr || dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&library)) != 0) {
      throw std::runtime_error(dlerror());
    }
    const auto at = [&](std::uintptr_t address) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): some loaders have added the base already
      return reinterpret_cast<std::byte*>(address +
                                          (address < library->l_addr ? library->l_addr : 0));
    };
    std::map<ElfW(Sxword), std::byte*> tables;
    for (const ElfW(Dyn)* entry = library->l_ld; entry->d_tag != DT_NULL; ++entry) {
      tables[entry->d_tag] = at(entry->d_un.d_ptr);
    }
    if (!tables.contains(DT_HASH)) {
      throw std::runtime_error("the driver does not say how many symbols it has");
    }
    const auto* const symbols = reinterpret_cast<const ElfW(Sym)*>(tables[DT_SYMTAB]);
    const ElfW(Word) count = reinterpret_cast<const ElfW(Word)*>(tables[DT_HASH])[1];
    for (const ElfW(Sym) & symbol : std::span(symbols, count)) {
      if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_shndx != SHN_UNDEF) {
        exported_[reinterpret_cast<const char*>(tables[DT_STRTAB]) + symbol.st_name] =
            at(symbol.st_value);
      }
    }
  }

  template <typename... Arguments>
  int call(const std::string& name, Arguments... arguments) const {
    const auto found = exported_.find(name);
    if (found == exported_.end()) {
      throw std::runtime_error("the driver lacks " + name);
    }
    return reinterpret_cast<int (*)(Arguments...)>(found->second)(arguments...);
  }

  /// Null if it has none. `is_per_thread` asks for the variant whose default stream is the
  /// thread's.
  std::byte* handed_out(const std::string& name, int version, bool is_per_thread) const {
    std::byte* function = nullptr;
    call("cuGetProcAddress_v2", name.c_str(), &function, version,
         std::uint64_t{is_per_thread ? 2U : 1U}, static_cast<void*>(nullptr));
    return function;
  }

  int version() const {
    int version = 0;
    call("cuDriverGetVersion", &version);
    return version;
  }

  bool has_context() const {
    int devices = 0;
    call("cuDeviceGetCount", &devices);  // which fails before cuInit
    for (int device = 0; device < devices; ++device) {
      unsigned flags = 0;
      int is_active = 0;
      if (call("cuDevicePrimaryCtxGetState", device, &flags, &is_active) != 0 || is_active != 0) {
        return true;
      }
    }
    void* context = nullptr;
    return call("cuCtxGetCurrent", &context) == 0 && context != nullptr;
  }

  /// Those that it exports, and any others that it hands out under their names.
  std::map<std::byte*, std::string> watched() const {
    std::map<std::byte*, std::string> functions;
    std::set<std::string> names;
    for (const auto& [name, function] : exported_) {
      if (is_watched(name)) {
        functions.emplace(function, name);
        names.insert(name.substr(0, name.find('_')));
      }
    }
    for (const int wanted : {11030, 12000, version()}) {
      for (const std::string& name : names) {
        functions.emplace(handed_out(name, wanted, false), name);
        functions.emplace(handed_out(name, wanted, true), name);
      }
    }
    functions.erase(nullptr);
    return functions;
  }

 private:
  std::map<std::string, std::byte*> exported_;
};

/// The gate turns these calls back, so they never reach the driver.
bool passes_self_test(const DriverLibrary& driver) {
  const auto is_turned_back = [&](bool is_per_thread) {
    std::byte* const function =
        driver.handed_out("cuStreamSynchronize", driver.version(), is_per_thread);
    return function != nullptr &&
           reinterpret_cast<int (*)(void*)>(function)(nullptr) == kTurnedBack;
  };
  is_testing = true;
  const bool passes = driver.call("cuCtxSynchronize") == kTurnedBack && is_turned_back(false) &&
                      is_turned_back(true);
  is_testing = false;
  return passes;
}

}  // namespace

void open(const char* library, Handler handler) {
  const DriverLibrary driver(library);
  // Another thread could be in the middle of the instructions that a detour replaces.
  if (driver.has_context()) {
    throw std::runtime_error("CUDA was in use before Simmer started");
  }
  const auto functions = driver.watched();
  if (functions.empty()) {
    throw std::runtime_error("the driver exports nothing to launch with");
  }
  detour(functions, on_call);
  if (!passes_self_test(driver)) {
    throw std::runtime_error("a call of the driver passed unseen in the self-test");
  }
  opened = handler;
}

}  // namespace simmer::gate
