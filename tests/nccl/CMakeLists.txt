# The libnccl.so.2 ABI. tests/engines holds it against NCCL's own library and headers.
function(nccl_test name)
  add_test(NAME nccl-${name} COMMAND ${ARGN})
  set_tests_properties(nccl-${name} PROPERTIES LABELS nccl TIMEOUT 120 SKIP_RETURN_CODE 77)
endfunction()

function(nccl_test_skipped name reason)
  nccl_test(${name} sh -c "echo 'skipped: ${reason}' && exit 77")
endfunction()

nccl_test(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.sh ours $<TARGET_FILE:weft_nccl>)

add_executable(nccl-host host/basics.c host/calls.c host/engines.c host/main.c)
target_include_directories(nccl-host PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(nccl-host PRIVATE weft_nccl weft weft_test_launch)
nccl_test(host nccl-host)

find_package(Python3 3.10 COMPONENTS Interpreter)
if(TARGET weft_audit AND Python3_FOUND AND NOT CMAKE_CROSSCOMPILING)
  nccl_test(unknown Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/test_unknown.py $<TARGET_FILE:weft_cli>
            ${CMAKE_C_COMPILER})
else()
  nccl_test_skipped(unknown "needs Python 3.10 and a native build without sanitizers")
endif()

set(nccl_version 0)
if(WEFT_HAVE_CUDA)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  find_library(NCCL_LIBRARY libnccl.so.2 HINTS ${CUDAToolkit_LIBRARY_DIR})
  if(NCCL_INCLUDE_DIR)
    file(STRINGS ${NCCL_INCLUDE_DIR}/nccl.h definition REGEX "define NCCL_VERSION_CODE")
    string(REGEX MATCH "[0-9]+" nccl_version "${definition}")
  endif()
endif()

if(nccl_version GREATER_EQUAL 22800)
  add_executable(nccl-program program/collectives.c program/communicators.c program/data.c program/main.c
                              program/ordering.c program/reductions.c)
  target_include_directories(nccl-program SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  target_link_libraries(nccl-program PRIVATE weft_nccl CUDA::cudart_static weft_test_launch ${CMAKE_DL_LIBS})
  # RUNPATH rather than RPATH, so that LD_LIBRARY_PATH can choose NCCL instead.
  target_link_options(nccl-program PRIVATE LINKER:--enable-new-dtags)
  nccl_test(program nccl-program)
else()
  nccl_test_skipped(program "needs a CUDA build and nccl.h 2.28 or later")
endif()
