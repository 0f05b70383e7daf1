# The programs that the tests in this folder start.

add_library(product_object OBJECT programs/product.cpp)
target_link_libraries(product_object PRIVATE simmer_torch simmer_warnings)
simmer_precompile(product_object)

function(product_program name)
  add_executable(${name} $<TARGET_OBJECTS:product_object>)
  target_link_options(${name} PRIVATE LINKER:--as-needed)
  target_link_libraries(${name} PRIVATE ${ARGN})
endfunction()

product_program(product_plain simmer_torch)
product_program(product_simmer_first simmer::simmer simmer_torch)
product_program(product_simmer_last simmer_torch simmer::simmer)

# Stand-ins for libtorch_cpu.so of other releases.
function(other_torch name)
  add_library(${name} MODULE programs/other_torch.cpp)
  target_compile_definitions(${name} PRIVATE ${ARGN})
  target_link_options(${name} PRIVATE LINKER:-soname,libtorch_cpu.so)
endfunction()

other_torch(newer_torch SIMMER_REPORTED_MINOR=99)
other_torch(same_torch SIMMER_REPORTED_MINOR=${SIMMER_TORCH_MINOR})
other_torch(older_torch)

add_library(other_core MODULE programs/other_core.cpp)
