# Which sources a build takes. One for a CPU-only torch has no CUDA headers, so it leaves out
#  - every folder named cuda/, and takes those named no_cuda/ instead;
#  - every kernel family whose top folder includes a header from one, or one of torch's for CUDA;
#  - every test that includes a header of those, unless it tests for SIMMER_CPU_ONLY itself.

set(SIMMER_CUDA_FOLDERS "(^|/)cuda/")
if(NOT SIMMER_CUDA)
  file(GLOB files RELATIVE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/kernels/*/*.*)
  list(FILTER files EXCLUDE REGEX "/no_cuda/")
  set(folders ${SIMMER_CUDA_FOLDERS})
  foreach(file IN LISTS files)
    file(STRINGS ${PROJECT_SOURCE_DIR}/${file} includes REGEX "^#include .*/cuda/")
    if(includes)
      cmake_path(GET file PARENT_PATH family)
      list(APPEND folders ${family}/)
    endif()
  endforeach()
  list(REMOVE_DUPLICATES folders)
  list(JOIN folders "|" SIMMER_CUDA_FOLDERS)
endif()

# simmer_select_sources(VARIABLE) removes from a list of absolute paths those that this build leaves
# out.
function(simmer_select_sources variable)
  set(selected "")
  foreach(file IN LISTS ${variable})
    file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${file})
    if(SIMMER_CUDA)
      if(name MATCHES "/no_cuda/")
        continue()
      endif()
    elseif(name MATCHES "${SIMMER_CUDA_FOLDERS}")
      continue()
    elseif(name MATCHES "^tests/")
      file(READ ${file} text)
      if(text MATCHES "#include [^\n]*(${SIMMER_CUDA_FOLDERS})" AND NOT text MATCHES SIMMER_CPU_ONLY)
        continue()
      endif()
    endif()
    list(APPEND selected ${file})
  endforeach()
  set(${variable} ${selected} PARENT_SCOPE)
endfunction()
