#include "runtime/custom/plugins.h"

#include <c10/util/Exception.h>
#include <dlfcn.h>

#include <filesystem>

#include "cache/environment.h"
#include "tuner/stats/log.h"

namespace simmer::runtime {

void load_plugin(const std::string& path) {
  // A bare file name would send the loader searching elsewhere.
  void* const library =
      dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  TORCH_CHECK(library != nullptr, "cannot load the plug-in: ", dlerror());
  auto* const entry = reinterpret_cast<void (*)()>(dlsym(library, "simmer_plugin"));
  TORCH_CHECK(entry != nullptr, path, " is no plug-in: it does not define simmer_plugin()");
  entry();
}

void load_plugins_from_environment() {
  for (const std::filesystem::path& path :
       cache::typed_paths(cache::value_of(cache::Option::kPlugins))) {
    try {
      if (path.extension() != ".py") {
        load_plugin(path);
      }
    } catch (const std::exception& error) {
      log::warn("SIMMER_PLUGINS: " + log::summary(error));
    }
  }
}

}  // namespace simmer::runtime
