if(SKBUILD)
  # pip has put TBB and CUDA's headers into the prefixes of its build environment.
  execute_process(
    COMMAND ${Python3_EXECUTABLE} -c
            "import sys; print(*(p for p in sys.path if p.endswith('site-packages')), sep=';')"
    OUTPUT_VARIABLE SIMMER_BUILD_PACKAGES OUTPUT_STRIP_TRAILING_WHITESPACE
    COMMAND_ERROR_IS_FATAL ANY)
  foreach(folder IN LISTS SIMMER_BUILD_PACKAGES)
    cmake_path(SET prefix NORMALIZE ${folder}/../../..)
    list(APPEND CMAKE_PREFIX_PATH ${prefix})
  endforeach()
endif()

include(${CMAKE_CURRENT_LIST_DIR}/LibTorch.cmake)

# The {fmt} that torch's own headers include, so that a source sees only one. Wheels and LibTorch
# hold a copy, and conda installs it into the same prefix. The link shows it to the layers that may
# not see torch.
if(NOT EXISTS ${SIMMER_TORCH_DIR}/include/fmt/format.h)
  message(FATAL_ERROR "Simmer needs the {fmt} that torch was built with (conda: fmt, Debian: "
                      "libfmt-dev) in ${SIMMER_TORCH_DIR}/include/fmt.")
endif()
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/layers/fmt)
file(CREATE_LINK ${SIMMER_TORCH_DIR}/include/fmt ${PROJECT_BINARY_DIR}/layers/fmt/fmt SYMBOLIC)
add_library(simmer_fmt INTERFACE)
target_include_directories(simmer_fmt SYSTEM INTERFACE ${PROJECT_BINARY_DIR}/layers/fmt)
target_compile_definitions(simmer_fmt INTERFACE FMT_HEADER_ONLY)
target_link_libraries(simmer_torch INTERFACE simmer_fmt)

# By its run-time name, since libz.so comes only with the development package.
find_library(SIMMER_ZLIB_LIBRARY libz.so.1 HINTS ${SIMMER_TORCH_DIR}/lib REQUIRED)

find_package(Threads REQUIRED)
if(NOT TARGET TBB::tbb)
  find_package(TBB QUIET COMPONENTS tbb)
endif()
if(NOT TARGET TBB::tbb)
  message(FATAL_ERROR "Simmer needs oneTBB. Install it (Debian: libtbb-dev, conda: tbb-devel), or "
                      "add its folder to CMAKE_PREFIX_PATH.")
endif()

# simmer_header_library(PACKAGE TARGET ...) defines TARGET: the parent project's, else the installed
# one, else a download.
function(simmer_header_library package target)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "DEBIAN;URL;SHA256;INCLUDE" "")
  if(NOT TARGET ${target})
    find_package(${package} QUIET NO_MODULE)
  endif()
  if(TARGET ${target})
    return()
  endif()
  set(advice "Install it (Debian: ${arg_DEBIAN}), or add its folder to CMAKE_PREFIX_PATH.")
  if(NOT SIMMER_DOWNLOAD_LIBRARIES)
    message(FATAL_ERROR "Simmer needs ${package}. ${advice}")
  endif()
  message(NOTICE "Downloading ${package}. No network? ${advice}")
  include(FetchContent)
  # A SOURCE_SUBDIR that does not exist keeps the library's own build out of ours.
  FetchContent_Declare(${package} URL ${arg_URL} URL_HASH SHA256=${arg_SHA256} SOURCE_SUBDIR none)
  FetchContent_MakeAvailable(${package})
  FetchContent_GetProperties(${package} SOURCE_DIR source)
  if(NOT TARGET ${target}) # the parent may have declared it first, with its build
    add_library(${target} INTERFACE IMPORTED)
    target_include_directories(${target} INTERFACE ${source}/${arg_INCLUDE})
  endif()
endfunction()

simmer_header_library(Eigen3 Eigen3::Eigen DEBIAN libeigen3-dev INCLUDE .
  URL https://gitlab.com/libeigen/eigen/-/archive/3.4.0/eigen-3.4.0.tar.gz
  SHA256 8586084f71f9bde545ee7fa6d00288b264a2b7ac3607b974e54d13e7162c1c72)
simmer_header_library(nlohmann_json nlohmann_json::nlohmann_json DEBIAN nlohmann-json3-dev INCLUDE include
  URL https://github.com/nlohmann/json/archive/v3.12.0.tar.gz
  SHA256 4b92eb0c06d10683f7447ce9406cb97cd4b453be18d7279320f7b2f025c10187)
simmer_header_library(CLI11 CLI11::CLI11 DEBIAN libcli11-dev INCLUDE include
  URL https://github.com/CLIUtils/CLI11/archive/v2.7.2.tar.gz
  SHA256 46eef3101da70852ec7af026e09d485ccee81813331c8c6052d39344443b83da)
