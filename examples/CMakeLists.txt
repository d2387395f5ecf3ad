#   kgen generate --matrix matrix.toml --out kernels
#   cmake -B build -D TARGET=avx2 && cmake --build build && build/conv
cmake_minimum_required(VERSION 3.16)
project(conv LANGUAGES C)
set(TARGET portable CACHE STRING "The kgen target")

add_subdirectory(kernels EXCLUDE_FROM_ALL)
add_executable(conv conv.c)
target_compile_definitions(conv PRIVATE TARGET=${TARGET})
target_link_libraries(conv PRIVATE kgen_${TARGET})
