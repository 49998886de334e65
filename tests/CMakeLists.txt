find_package(Catch2 QUIET)
if(NOT Catch2_FOUND)
  set(Catch2_VERSION 2.13.9)
  fetch_pinned_header(
    https://raw.githubusercontent.com/catchorg/Catch2/v${Catch2_VERSION}/single_include/catch2/catch.hpp
    27da57c7a06d09be8dd81fab7246b79e7892b6ae7e4e49ba8631f1d5a955e3fc ${PROJECT_BINARY_DIR}/include/catch2/catch.hpp)
  add_library(Catch2::Catch2 INTERFACE IMPORTED)
  target_include_directories(Catch2::Catch2 INTERFACE ${PROJECT_BINARY_DIR}/include)
endif()
find_package(Python3 3.8 REQUIRED COMPONENTS Interpreter)

if(Catch2_VERSION VERSION_LESS 3)
  add_library(qwren_test_support OBJECT support/catch_main.cpp)
  target_compile_options(qwren_test_support PRIVATE -O0)  # It takes long to optimise, and does little.
  target_link_libraries(qwren_test_support PUBLIC Catch2::Catch2)
else()
  add_library(qwren_test_support INTERFACE)
  target_link_libraries(qwren_test_support INTERFACE Catch2::Catch2WithMain)
endif()

add_library(qwren_allocation_hooks OBJECT support/allocations.cpp)
target_include_directories(qwren_allocation_hooks PRIVATE ${PROJECT_SOURCE_DIR})

function(add_unit_tests name)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  add_executable(qwren-${name}-tests ${sources})
  target_link_libraries(qwren-${name}-tests PRIVATE qwren_tools qwren_test_support)
  target_compile_definitions(qwren-${name}-tests PRIVATE QWREN_TEST_MODELS="${CMAKE_CURRENT_BINARY_DIR}"
                             QWREN_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
  set_target_properties(qwren-${name}-tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_compile_options(qwren-${name}-tests PRIVATE -O1)  # It builds sooner.
  add_test(NAME ${name}_units COMMAND qwren-${name}-tests)
endfunction()
add_unit_tests(ggml ggml/*_test.cpp)
add_unit_tests(model models/*_test.cpp quantize/*_test.cpp fuzz/*_test.cpp)
target_link_libraries(qwren-ggml-tests PRIVATE qwren_allocation_hooks)
target_link_libraries(qwren-model-tests PRIVATE qwren_allocation_hooks)

# Without the tools' mains, which the linker would take before Catch2 v3's.
add_library(qwren_fuzz_targets STATIC fuzz/targets.cpp fuzz/model_targets.cpp fuzz/http_target.cpp
            $<FILTER:$<TARGET_OBJECTS:qwren_server>,EXCLUDE,/qwren_server.cpp>
            fuzz/spreadsheet_targets.cpp $<FILTER:$<TARGET_OBJECTS:qwren_vl>,EXCLUDE,/qwren_vl.cpp>)
target_link_libraries(qwren_fuzz_targets PUBLIC qwren_tools)
target_compile_definitions(qwren_fuzz_targets PRIVATE QWREN_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
target_link_libraries(qwren-model-tests PRIVATE qwren_fuzz_targets)
if(QWREN_FUZZ)
  add_executable(qwren-fuzz fuzz/main.cpp)
  target_link_libraries(qwren-fuzz PRIVATE -fsanitize=fuzzer qwren_fuzz_targets)
endif()

# Without CUDA, its back end runs on an emulator, and gets its own copies of the tools.
if(QWREN_CUDA)
  add_unit_tests(gpu cuda/ops_test.cpp cuda/tuning_test.cpp)
  set(gpu_tools ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
elseif(CMAKE_SYSTEM_NAME STREQUAL Linux AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  file(GLOB emulator_sources CONFIGURE_DEPENDS cuda/emulator/*.cpp)
  add_library(qwren_emulated_gpu OBJECT ${emulator_sources} ${cuda_host_sources})
  target_include_directories(qwren_emulated_gpu PUBLIC cuda/emulator ${PROJECT_SOURCE_DIR})
  set_source_files_properties(${emulator_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  # The emulated instructions are most of the time. They check their own addresses, or go through memcpy, which is checked.
  set_source_files_properties(cuda/emulator/threads.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-sanitize=all")
  # Anything more takes longer to compile the unrolled kernels than it saves in running them. Alignment stays checked.
  set_source_files_properties(cuda/emulator/kernels.cpp PROPERTIES COMPILE_OPTIONS
                              "-O1;-fno-sanitize=null,object-size,pointer-overflow,vptr")
  target_compile_options(qwren_emulated_gpu PUBLIC -fno-strict-aliasing -Wno-unknown-pragmas)
  add_unit_tests(gpu cuda/*_test.cpp)
  target_link_libraries(qwren-gpu-tests PRIVATE qwren_emulated_gpu)
  set(gpu_tools ${CMAKE_CURRENT_BINARY_DIR}/emulated)
  foreach(tool vl tts server quantize bench)
    add_executable(emulated-${tool})
    target_link_libraries(emulated-${tool} PRIVATE qwren_emulated_gpu qwren_${tool})
    set_target_properties(emulated-${tool} PROPERTIES OUTPUT_NAME qwren-${tool} RUNTIME_OUTPUT_DIRECTORY ${gpu_tools})
  endforeach()
endif()

add_executable(qwren-probe support/probe.cpp)
target_link_libraries(qwren-probe PRIVATE qwren_tools)
set_target_properties(qwren-probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# The trained miniatures in every preset, for all the tests below.
foreach(model reader digits)
  add_test(NAME convert_${model} COMMAND Python3::Interpreter ${PROJECT_SOURCE_DIR}/scripts/convert.py
           ${CMAKE_CURRENT_SOURCE_DIR}/data/${model} -o ${model}-lossless.qwren)
  set_tests_properties(convert_${model} PROPERTIES FIXTURES_SETUP lossless)
  foreach(preset q8 q4)
    add_test(NAME quantize_${model}_${preset}
             COMMAND qwren-quantize ${model}-lossless.qwren ${model}-${preset}.qwren --preset ${preset} --device cpu)
    set_tests_properties(quantize_${model}_${preset} PROPERTIES FIXTURES_REQUIRED lossless FIXTURES_SETUP miniatures)
  endforeach()
endforeach()

set_tests_properties(model_units PROPERTIES FIXTURES_REQUIRED miniatures ENVIRONMENT QWREN_DEVICE=cpu)
if(gpu_tools)
  set_tests_properties(gpu_units PROPERTIES FIXTURES_REQUIRED miniatures COST 100)  # so that it starts early
endif()

list(JOIN CMAKE_CROSSCOMPILING_EMULATOR " " emulator)
file(GLOB tool_tests CONFIGURE_DEPENDS tools/test_*.py)
foreach(path ${tool_tests})
  get_filename_component(name ${path} NAME_WE)
  if((name STREQUAL test_install AND (CMAKE_CROSSCOMPILING OR QWREN_SANITIZE)) OR (name STREQUAL test_gpu AND NOT gpu_tools))
    continue()
  endif()
  add_test(NAME ${name} COMMAND Python3::Interpreter -m unittest ${name} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/tools)
  set(environment QWREN_DEVICE=$<IF:$<STREQUAL:${name},test_gpu>,cuda,cpu> QWREN_GPU_TOOLS=${gpu_tools}
      QWREN_BUILD=${PROJECT_BINARY_DIR} QWREN_EMULATOR=${emulator} QWREN_SANITIZED=${QWREN_SANITIZE}
      PYTHONPATH=${PROJECT_SOURCE_DIR}/scripts)
  set_tests_properties(${name} PROPERTIES FIXTURES_REQUIRED miniatures ENVIRONMENT "${environment}")
endforeach()
