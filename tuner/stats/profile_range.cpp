#include "tuner/stats/profile_range.h"

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#endif

namespace simmer::tuner {

#ifdef NVTX_VERSION
namespace {

/// In a domain of its own, a range cannot upset the nesting of the job's.
nvtxDomainHandle_t domain() {
  static const nvtxDomainHandle_t handle = nvtxDomainCreateA("simmer");
  return handle;
}

}  // namespace

ProfileRange::ProfileRange(const std::string& name) {
  nvtxEventAttributes_t attributes{};
  attributes.version = NVTX_VERSION;
  attributes.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
  attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
  attributes.message.ascii = name.c_str();
  nvtxDomainRangePushEx(domain(), &attributes);
}

ProfileRange::~ProfileRange() { nvtxDomainRangePop(domain()); }
#else
ProfileRange::ProfileRange(const std::string& /*name*/) {}
ProfileRange::~ProfileRange() = default;
#endif

}  // namespace simmer::tuner
