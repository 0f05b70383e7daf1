#include "kernels/cuda/kernel_store.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <future>

#include "cache/io/file_names.h"
#include "runtime/kernel_folder.h"

namespace simmer::kernels {
namespace {

namespace fs = std::filesystem;

class KernelStoreTest : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(cache); }

  std::string get(const char* value = "1", bool may_write = true) const {
    const KernelSource source{
        "set",
        std::string("constexpr int kValue = ") + value + ";",
        {"set.cu", "extern \"C\" __global__ void set(int* x) { *x = kValue; }"}};
    return runtime::kernel_store_in(cache, may_write, files).get(source, 90);
  }

  fs::path file() const { return fs::directory_iterator(folder)->path(); }

  /// A compilation replaces the file, and so its time.
  bool compiles_again() const {
    const auto long_ago = fs::last_write_time(file()) - std::chrono::hours(1);
    fs::last_write_time(file(), long_ago);
    get();
    return fs::last_write_time(file()) != long_ago;
  }

  const fs::path cache = fs::temp_directory_path() / ("simmer-kernels-" + std::to_string(getpid()));
  const fs::path folder = cache::kernel_folder(cache);
  std::shared_ptr<cache::FileSystem> files = std::make_shared<cache::FileSystem>();
};

TEST_F(KernelStoreTest, ASecondRunDoesNotCompile) {
  const std::string cubin = get();
  EXPECT_FALSE(compiles_again());
  EXPECT_EQ(get(), cubin);
  EXPECT_NE(get("2"), cubin);
}

TEST_F(KernelStoreTest, AReadThatHangsOnlyCostsACompilation) {
  struct Hanging : cache::FileSystem {
    void read(const fs::path& /*file*/, std::uint64_t /*offset*/,
              const ChunkHandler& /*on_chunk*/) override {
      answered.wait();
    }
    std::shared_future<void> answered;
  };
  const std::string cubin = get();
  std::promise<void> answer;
  const auto hanging = std::make_shared<Hanging>();
  hanging->answered = answer.get_future();
  files = cache::with_deadline(hanging, std::chrono::milliseconds(100));
  EXPECT_EQ(get("1", /*may_write=*/false), cubin);
  answer.set_value();
}

TEST_F(KernelStoreTest, AFullDiskIsCountedAndLeavesNoFile) {
  struct Full : cache::FileSystem {
    void append(const fs::path& /*file*/, std::string_view /*bytes*/) override {
      throw std::system_error(ENOSPC, std::generic_category());
    }
  };
  files = std::make_shared<Full>();
  const int unkept = KernelStore::unkept();
  EXPECT_FALSE(get().empty());
  EXPECT_EQ(KernelStore::unkept(), unkept + 1);
  EXPECT_TRUE(fs::is_empty(folder));
}

TEST_F(KernelStoreTest, ReadsNothingWhereOthersCanWrite) {
  struct Watched : cache::FileSystem {
    void read(const fs::path& file, std::uint64_t /*offset*/,
              const ChunkHandler& /*on_chunk*/) override {
      ADD_FAILURE() << "read " << file;
    }
  };
  const std::string cubin = get();
  fs::permissions(folder, fs::perms::group_write, fs::perm_options::add);
  files = std::make_shared<Watched>();
  EXPECT_EQ(get(), cubin);
}

TEST_F(KernelStoreTest, ADamagedFileIsReplaced) {
  const std::string cubin = get();
  fs::resize_file(file(), 100);
  EXPECT_TRUE(compiles_again());
  EXPECT_EQ(get(), cubin);
}

TEST_F(KernelStoreTest, WritesNothingWhenFrozenOrWhereOthersCanWrite) {
  EXPECT_FALSE(get("1", false).empty());
  EXPECT_FALSE(fs::exists(folder));
  fs::create_directories(folder);
  fs::permissions(folder, fs::perms::all);
  EXPECT_FALSE(get().empty());
  EXPECT_TRUE(fs::is_empty(folder));
}

}  // namespace
}  // namespace simmer::kernels
