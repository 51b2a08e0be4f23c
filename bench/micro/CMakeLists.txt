find_package(benchmark REQUIRED)
file(GLOB benchmark_sources CONFIGURE_DEPENDS *.cpp)
add_executable(bitkin_micro ${benchmark_sources})
target_link_libraries(bitkin_micro PRIVATE bitkin_core benchmark::benchmark_main)
