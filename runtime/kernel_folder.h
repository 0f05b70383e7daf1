#pragma once

#include <filesystem>
#include <memory>

#include "cache/io/deadline.h"
#include "kernels/cuda/kernel_store.h"

namespace simmer::runtime {

/// A store in this user's folder within `cache`, which any number of processes may share. Keeps
/// nothing if `cache` is empty.
///
/// Kernels are executable code, so a folder that anyone but this user can write to is not used.
kernels::KernelStore kernel_store_in(
    const std::filesystem::path& cache, bool may_write,
    std::shared_ptr<cache::FileSystem> files = cache::with_deadline());

}  // namespace simmer::runtime
