# The part of Install.cmake for a wheel, which is installed in other places than it was built in.

# The torch beside the wheel comes first. The one that it was built with remains for environments
# that borrow their torch, as with `venv --system-site-packages`, unless the wheel is for others.
if(SIMMER_RELEASE)
  set(run_path .)
endif()
cmake_path(GET SIMMER_TORCH_PACKAGE PARENT_PATH site_packages)
set(beside_wheel "")
foreach(folder IN LISTS SIMMER_TORCH_LIBRARY_DIRS)
  file(RELATIVE_PATH folder ${site_packages}/simmer/_native/lib ${folder})
  list(APPEND beside_wheel ${folder})
endforeach()
# The further cores of a release lie in folders beside lib/.
list(PREPEND run_path ../lib/simmer/tbb ${beside_wheel})

# The entry point for `simmer run` with another Python. A wheel may hold only one .dist-info.
install(DIRECTORY ${PROJECT_BINARY_DIR}/lib/simmer/python/simmer.dist-info/
        DESTINATION lib/simmer/python/simmer.egg-info)

# A copy, because the `tbb` wheel installs into the environment's lib/, over conda's own TBB.
get_target_property(tbb_library TBB::tbb LOCATION)
file(REAL_PATH ${tbb_library} tbb_library)
string(REGEX MATCH "libtbb\\.so\\.[0-9]+" tbb_name ${tbb_library})
install(PROGRAMS ${tbb_library} DESTINATION lib/simmer/tbb RENAME ${tbb_name})

cmake_path(GET tbb_library PARENT_PATH folder)
file(GLOB tbb_licences
     ${folder}/python*/site-packages/tbb-*.dist-info/LICENSE.txt ${folder}/../share/doc/tbb/licensing/*
     ${folder}/../../share/doc/libtbb12/copyright)
install(FILES ${tbb_licences} DESTINATION lib/simmer/tbb)
