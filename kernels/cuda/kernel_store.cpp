#include "kernels/cuda/kernel_store.h"

#include <c10/util/hash.h>

#include <atomic>

namespace simmer::kernels {
namespace {

std::atomic<int> unkept_kernels = 0;

std::string digest(const std::string& bytes) { return c10::sha1(bytes).str(); }

std::string name_of(const KernelSource& source, int capability) {
  // The hash covers device.cuh and the compiler's options.
  std::string identity = source_hash(__FILE__) + compiler_version() + " sm_" +
                         std::to_string(capability) + source.entry + source.prelude +
                         source.file.text;
  for (const SourceFile& header : source.headers()) {
    identity += header.text;
  }
  return digest(identity);
}

/// A blob is a line with the digest of the code, and then the code. Empty unless they agree.
std::string code_in(const std::string& blob) {
  const std::size_t end = blob.find('\n');
  const std::string code = end == std::string::npos ? "" : blob.substr(end + 1);
  return blob.substr(0, end) == digest(code) ? code : "";
}

}  // namespace

KernelStore& KernelStore::in_use() {
  static auto* const store = new KernelStore;
  return *store;
}

int KernelStore::unkept() { return unkept_kernels; }

std::string KernelStore::get(const KernelSource& source, int capability) const {
  if (blobs_ == nullptr) {
    return compile(source, capability);
  }
  const std::string name = name_of(source, capability);
  std::string cubin = code_in(blobs_->read(name));
  if (cubin.empty()) {
    cubin = compile(source, capability);
    if (may_write_ && !blobs_->write(name, digest(cubin) + '\n' + cubin)) {
      ++unkept_kernels;
    }
  }
  return cubin;
}

}  // namespace simmer::kernels
