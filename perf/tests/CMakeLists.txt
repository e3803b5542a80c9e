find_package(Python3 3.10 COMPONENTS Interpreter)
if(NOT Python3_FOUND)
  message(STATUS "Weft: weft-perf's tests skipped: Python 3.10 is not installed")
  return()
endif()

add_library(wrong_nccl MODULE wrong_nccl.c)
target_compile_options(wrong_nccl PRIVATE -Wno-missing-prototypes -Wno-unused-parameter)
set_target_properties(wrong_nccl PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_library(mock_flashinfer MODULE mock_flashinfer.c ../benchmarks/norm_host.c)
target_include_directories(mock_flashinfer PRIVATE .. $<TARGET_PROPERTY:Weft::weft,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(mock_flashinfer PRIVATE m)
set_target_properties(mock_flashinfer PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

set(environment PERF_PROGRAM=$<TARGET_FILE:weft-perf> WRONG_NCCL=$<TARGET_FILE:wrong_nccl>
                MOCK_FLASHINFER=$<TARGET_FILE:mock_flashinfer> WEFT_SOCKET_IFNAME=lo WEFT_TIMEOUT=60)
# Open MPI is not clean under the sanitizers.
if(MPI_C_FOUND AND MPIEXEC_EXECUTABLE AND NOT WEFT_SANITIZE)
  list(APPEND environment MPIRUN=${MPIEXEC_EXECUTABLE} OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
       OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
       OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_oob_tcp_if_include=lo)
endif()

add_test(NAME perf-gate COMMAND weft-perf gate -t 3 -n 3 --memory host)
set_tests_properties(perf-gate PROPERTIES LABELS perf TIMEOUT 240 ENVIRONMENT "${environment}")

foreach(name threads uneven windows wire put_latency transfer norm moe json mpirun id wrong flags nccl_tests_flags
             nccl_tests_calls torchrun tune tables)
  add_test(NAME perf-${name} COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/test_perf.py ${name})
  set_tests_properties(perf-${name} PROPERTIES LABELS perf TIMEOUT 240 SKIP_RETURN_CODE 77
                                               ENVIRONMENT "${environment}")
endforeach()

foreach(name host gpu failures options any_file bad_files floors)
  add_test(NAME compare-${name} COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_compare.py ${name})
  set_tests_properties(compare-${name} PROPERTIES LABELS perf TIMEOUT 240 SKIP_RETURN_CODE 77
                                                  ENVIRONMENT "${environment}")
endforeach()

add_test(NAME perf-serving COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_serving.py)
set_tests_properties(perf-serving PROPERTIES LABELS perf TIMEOUT 240)

if(TARGET perf-simulator)
  add_test(NAME perf-simulator COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_simulator.py)
  set_tests_properties(perf-simulator PROPERTIES LABELS perf TIMEOUT 240
                       ENVIRONMENT "PYTHONPATH=${CMAKE_CURRENT_SOURCE_DIR}/..;SIMULATOR=$<TARGET_FILE:perf-simulator>")
endif()
