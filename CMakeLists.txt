cmake_minimum_required(VERSION 3.16)
project(qwren VERSION 0.3.0 LANGUAGES CXX DESCRIPTION "Qwen2.5-VL and Qwen3-TTS, offline")
include(GNUInstallDirs)

option(QWREN_CUDA "Build the back end for NVIDIA GPUs" OFF)
option(QWREN_TESTS "Build the tests, which need Catch2" OFF)
option(QWREN_WERROR "Treat warnings as errors" OFF)
option(QWREN_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(QWREN_FUZZ "With those, the tests and Clang, also build the fuzzer" OFF)

string(COMPARE EQUAL ${CMAKE_SOURCE_DIR} ${PROJECT_SOURCE_DIR} is_top_level)
if(NOT CMAKE_BUILD_TYPE AND is_top_level)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
elseif(NOT CMAKE_BUILD_TYPE)
  add_compile_options(-O3)
endif()
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 48 CACHE STRING "Sources in each unit of the checks, which use CMAKE_UNITY_BUILD to save time")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# Contraction would let a row's result depend on which copy of a loop computed it.
add_compile_options(-Wall -Wextra -Wshadow -ffp-contract=off -fno-math-errno -fno-trapping-math
                    $<$<BOOL:${QWREN_WERROR}>:-Werror>)

if(QWREN_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS
                      $<$<BOOL:${QWREN_FUZZ}>:-fsanitize=fuzzer-no-link>)
  add_compile_options($<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)  # Checked loops do not vectorise.
  add_link_options(-fsanitize=address,undefined)
endif()

if(APPLE)
  list(APPEND CMAKE_PREFIX_PATH /opt/homebrew/opt/libomp /usr/local/opt/libomp)
endif()
find_package(OpenMP COMPONENTS CXX)
if(NOT OpenMP_FOUND)
  message(WARNING "OpenMP was not found, so qwren will run on one thread")
  add_compile_options(-Wno-unknown-pragmas)
endif()

include(scripts/packaging/pinned_header.cmake)
find_path(STB_INCLUDE_DIR stb_image.h HINTS ENV STB_INCLUDE_DIR PATH_SUFFIXES stb)
if(STB_INCLUDE_DIR)
  # This test, which is in 2.31 to 2.34, makes stb_image drop the last blocks of a progressive JPEG's scans.
  file(STRINGS ${STB_INCLUDE_DIR}/stb_image.h stb_early_exit REGEX "if \\(!z->nomore\\)")
endif()
if(NOT STB_INCLUDE_DIR OR stb_early_exit)
  set(STB_INCLUDE_DIR ${PROJECT_BINARY_DIR}/include)
  fetch_pinned_header(  # 2.30
    https://raw.githubusercontent.com/nothings/stb/013ac3beddff3dbffafd5177e7972067cd2b5083/stb_image.h
    594c2fe35d49488b4382dbfaec8f98366defca819d916ac95becf3e75f4200b3 ${STB_INCLUDE_DIR}/stb_image.h)
endif()

# One copy of the kernels for each instruction set. They are always optimised: a helper from a shared header that was
# left as a call could be linked, with its wider instructions, into code that must run anywhere.
add_library(qwren_kernels OBJECT ggml/cpu/sets/scalar.cpp)
function(add_kernel_set name)
  target_sources(qwren_kernels PRIVATE ggml/cpu/sets/${name}.cpp)
  set_source_files_properties(ggml/cpu/sets/${name}.cpp PROPERTIES COMPILE_OPTIONS "${ARGN}")
endfunction()
include(CheckCXXCompilerFlag)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_kernel_set(avx2 -mavx2 -mfma -mf16c)
  add_kernel_set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni -mfma -mf16c)
  check_cxx_compiler_flag(-mavxvnni QWREN_AVX_VNNI)  # from GCC 11 and Clang 12
  if(QWREN_AVX_VNNI)
    add_kernel_set(avx_vnni -mavx2 -mavxvnni -mfma -mf16c)
    set_source_files_properties(ggml/cpu/kernel_set.cpp PROPERTIES COMPILE_DEFINITIONS QWREN_AVX_VNNI)
  endif()
else()
  # GCC's first scheduling pass hoists loads until a tile's sums no longer fit in the registers.
  set(keep_order $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
  add_kernel_set(neon ${keep_order})
  add_kernel_set(neon_dot ${keep_order} -march=armv8.2-a+dotprod)
  check_cxx_compiler_flag(-march=armv8.2-a+dotprod+i8mm QWREN_NEON_I8MM)  # from GCC 10
  if(QWREN_NEON_I8MM)
    add_kernel_set(neon_i8mm ${keep_order} -march=armv8.2-a+dotprod+i8mm)
    set_source_files_properties(ggml/cpu/kernel_set.cpp PROPERTIES COMPILE_DEFINITIONS QWREN_NEON_I8MM)
  endif()
endif()
if(QWREN_SANITIZE)
  # In unrolled tiles, the checks on each pointer would take minutes to compile. AddressSanitizer sees every access.
  target_compile_options(qwren_kernels PRIVATE -O1 -g0 -fno-sanitize=alignment,null,object-size,pointer-overflow
                         $<$<BOOL:${QWREN_FUZZ}>:-fno-sanitize=fuzzer-no-link>)
else()
  target_compile_options(qwren_kernels PRIVATE -O3)
endif()
set_target_properties(qwren_kernels PROPERTIES UNITY_BUILD OFF)
target_include_directories(qwren_kernels PRIVATE ${PROJECT_SOURCE_DIR})

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS ggml/*.cpp models/*.cpp quantize/*.cpp
     tools/capi/*.cpp tools/openai/*.cpp)
list(FILTER library_sources EXCLUDE REGEX "/ggml/(cpu/sets|cuda)/[^/]*$")
add_library(qwren_objects OBJECT ${library_sources})
target_include_directories(qwren_objects PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(qwren_objects SYSTEM PRIVATE ${STB_INCLUDE_DIR})
target_link_libraries(qwren_objects PRIVATE $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_CXX>)
# On a damaged file, stb_image lets integers overflow, and copies no bytes to a null pointer.
set_source_files_properties(models/media/image_file.cpp tools/spreadsheet/zip.cpp PROPERTIES
                            COMPILE_OPTIONS "-fwrapv;-fno-sanitize=shift,nonnull-attribute")
target_compile_definitions(qwren_objects PRIVATE QWREN_VERSION="${PROJECT_VERSION}")

# qwren::shared and qwren::static. A C project has no C++ linker, so the static one names all that it needs.
set(runtime_libraries ${OpenMP_CXX_LIBRARIES} pthread ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
list(FILTER runtime_libraries EXCLUDE REGEX "^(c|gcc|gcc_s)$|san$|clang_rt")
list(REMOVE_DUPLICATES runtime_libraries)
include(ggml/cuda/cuda.cmake)
foreach(kind shared static)
  string(TOUPPER ${kind} type)
  add_library(qwren_${kind} ${type} $<TARGET_OBJECTS:qwren_objects> $<TARGET_OBJECTS:qwren_kernels>
              $<TARGET_OBJECTS:qwren_cuda> ${cuda_kernels})
  add_library(qwren::${kind} ALIAS qwren_${kind})
  set_target_properties(qwren_${kind} PROPERTIES OUTPUT_NAME qwren EXPORT_NAME ${kind} LINKER_LANGUAGE CXX
                        VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
  target_include_directories(qwren_${kind} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/tools/capi>
                             $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(qwren_${kind} PRIVATE ${runtime_libraries})
  add_dependencies(qwren_${kind} qwren_cuda)
endforeach()
if(NOT is_top_level)
  return()
endif()

add_library(qwren_tools STATIC tools/console.cpp tools/field_flags.cpp tools/flags.cpp tools/options.cpp)
target_include_directories(qwren_tools PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(qwren_tools PRIVATE QWREN_VERSION="${PROJECT_VERSION}")
target_link_libraries(qwren_tools PUBLIC qwren_static)

# A program is its main and the sources in its folder, if it has one.
function(add_tool name)
  file(GLOB sources CONFIGURE_DEPENDS tools/qwren_${name}.cpp ${ARGN})
  add_library(qwren_${name} OBJECT ${sources})
  target_link_libraries(qwren_${name} PUBLIC qwren_tools)
  target_compile_options(qwren_${name} PRIVATE $<$<BOOL:${QWREN_SANITIZE}>:-O0>)  # It builds sooner, and does little.
  add_executable(qwren-${name})
  target_link_libraries(qwren-${name} PRIVATE qwren_${name})
  install(TARGETS qwren-${name})
endfunction()
add_tool(vl tools/vision/*.cpp tools/spreadsheet/*.cpp)
target_include_directories(qwren_vl SYSTEM PRIVATE ${STB_INCLUDE_DIR})
add_tool(tts tools/speech/*.cpp)
add_tool(quantize tools/quantize/*.cpp)
add_tool(server tools/server/*.cpp)
add_tool(bench tools/bench/*.cpp)
# The fuzzer links these tools' other sources with a main of its own.
set_source_files_properties(tools/qwren_vl.cpp tools/qwren_server.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

file(MAKE_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
foreach(script convert pull)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/scripts/${script}.py ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/qwren-${script} SYMBOLIC)
endforeach()

include(scripts/packaging/install.cmake)

if(QWREN_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
