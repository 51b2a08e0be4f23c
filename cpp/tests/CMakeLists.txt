file(GLOB test_sources CONFIGURE_DEPENDS *.cpp)
add_executable(bitkin_tests ${test_sources})
target_link_libraries(bitkin_tests PRIVATE bitkin_core)

# QEMU cannot run AVX-512, so a second copy of those kernels runs on SIMDe's plain C.
find_path(SIMDE_INCLUDE simde/x86/avx512.h)
if(SIMDE_INCLUDE AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  target_sources(bitkin_tests PRIVATE emulated/avx512.cpp)
  set_source_files_properties(emulated/avx512.cpp PROPERTIES COMPILE_OPTIONS "-Wno-psabi;-O1;-fno-sanitize=all")
  target_compile_definitions(bitkin_tests PRIVATE BITKIN_HAS_EMULATED_AVX512)
endif()
