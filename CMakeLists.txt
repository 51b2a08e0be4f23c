cmake_minimum_required(VERSION 3.20...4.4)
project(bitkin LANGUAGES CXX)

option(BITKIN_PYTHON "Build the Python extension" ON)
option(BITKIN_TESTS "Build the C++ tests" OFF)
option(BITKIN_BENCHMARKS "Build the microbenchmarks (needs Google Benchmark)" OFF)
option(BITKIN_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

# Kernels fuse multiply-adds only where they say so: a row must round alike in every loop shape.
add_compile_options(-Wall -Wextra -ffp-contract=off -fno-math-errno
                    $<$<BOOL:${BITKIN_WERROR}>:-Werror>)

if(BITKIN_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 CONFIG REQUIRED)
endif()
find_package(Threads REQUIRED)
add_subdirectory(third_party/eigen)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS cpp/src/*.cpp)
add_library(bitkin_core STATIC ${core_sources})
target_include_directories(bitkin_core PUBLIC cpp/include)
target_link_libraries(bitkin_core PUBLIC bitkin_eigen Threads::Threads)

if(BITKIN_PYTHON)
  file(GLOB binding_sources CONFIGURE_DEPENDS cpp/bindings/*.cpp)
  pybind11_add_module(_core NO_EXTRAS ${binding_sources})
  target_link_libraries(_core PRIVATE bitkin_core)
  install(TARGETS _core DESTINATION bitkin)
endif()

if(BITKIN_TESTS)
  add_subdirectory(cpp/tests)
endif()
if(BITKIN_BENCHMARKS)
  add_subdirectory(bench/micro)
endif()
