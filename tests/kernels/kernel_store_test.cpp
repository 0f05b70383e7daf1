#include "kernels/cuda/kernel_store.h"

#include <gtest/gtest.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>

namespace simmer::kernels {
namespace {

namespace fs = std::filesystem;

class KernelStoreTest : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder); }

  std::string get(const char* value = "1", bool may_write = true) const {
    const KernelSource source{
        "set",
        std::string("constexpr int kValue = ") + value + ";",
        {"set.cu", "extern \"C\" __global__ void set(int* x) { *x = kValue; }"}};
    return KernelStore(folder, may_write).get(source, 90);
  }

  fs::path file() const { return fs::directory_iterator(folder)->path(); }

  /// A compilation replaces the file, and so its time.
  bool compiles_again() const {
    const auto long_ago = fs::last_write_time(file()) - std::chrono::hours(1);
    fs::last_write_time(file(), long_ago);
    get();
    return fs::last_write_time(file()) != long_ago;
  }

  const fs::path folder =
      fs::temp_directory_path() / ("simmer-kernels-" + std::to_string(getpid()));
};

TEST_F(KernelStoreTest, ASecondRunDoesNotCompile) {
  const std::string cubin = get();
  EXPECT_FALSE(compiles_again());
  EXPECT_EQ(get(), cubin);
  EXPECT_NE(get("2"), cubin);
}

TEST_F(KernelStoreTest, AReadThatHangsOnlyCostsACompilation) {
  const std::string cubin = get();
  const fs::path pipe = file();
  fs::remove(pipe);
  ASSERT_EQ(mkfifo(pipe.c_str(), S_IRWXU), 0);  // opening it waits for a writer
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
  fs::create_directory(folder);
  fs::permissions(folder, fs::perms::all);
  EXPECT_FALSE(get().empty());
  EXPECT_TRUE(fs::is_empty(folder));
}

}  // namespace
}  // namespace simmer::kernels
