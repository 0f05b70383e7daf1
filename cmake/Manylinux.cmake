# The toolchain of a release: conda-forge's g++ with glibc 2.28, the oldest that torch's wheels run
# on. `tools/dev wheel` installs it, and names its folder in SIMMER_TOOLCHAIN.

set(SIMMER_RELEASE ON)
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES SIMMER_TOOLCHAIN)
set(CMAKE_CXX_COMPILER ${SIMMER_TOOLCHAIN}/gcc/bin/x86_64-conda-linux-gnu-g++)
# The system's headers are those of a newer glibc.
set(CMAKE_PREFIX_PATH ${SIMMER_TOOLCHAIN}/venv ${SIMMER_TOOLCHAIN}/gcc)

# Such a system has the libstdc++ of GCC 8. This folder's libstdc++.so is a linker script that takes
# what it can from that library, which torch shares, and the rest from the compiler's archive.
set(simmer_link "-L${SIMMER_TOOLCHAIN}/link -Wl,--exclude-libs,libstdc++.a")
# By default, this linker's run paths would come before LD_LIBRARY_PATH.
foreach(kind EXE SHARED)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "${simmer_link} -Wl,--enable-new-dtags")
endforeach()
