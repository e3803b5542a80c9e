# Finds what Weft builds on, and sets WEFT_HAVE_CUDA, WEFT_HAVE_VERBS and WEFT_HAVE_PYTHON.
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(HWLOC REQUIRED IMPORTED_TARGET hwloc>=2.0)

set(WEFT_HAVE_VERBS OFF)
if(WEFT_VERBS)
  pkg_check_modules(VERBS libibverbs>=1.13)
  if(VERBS_FOUND)
    set(WEFT_HAVE_VERBS ON)
  endif()
endif()

set(WEFT_HAVE_CUDA OFF)
if(WEFT_CUDA)
  find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES bin)
  if(CMAKE_CUDA_COMPILER)
    execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE nvcc_banner)
    string(REGEX MATCH "release ([0-9.]+)" nvcc_banner "${nvcc_banner}")
    set(nvcc_release "${CMAKE_MATCH_1}")
  endif()
  if(CMAKE_CUDA_COMPILER AND nvcc_release VERSION_LESS 12.3)
    message(WARNING "Weft: building without the CUDA engine, which needs CUDA 12.3, not ${nvcc_release}")
  elseif(CMAKE_CUDA_COMPILER)
    include(${CMAKE_CURRENT_LIST_DIR}/Architectures.cmake)
    set(CMAKE_CUDA_STANDARD 17)
    enable_language(CUDA)
    find_package(CUDAToolkit 12.3 REQUIRED)
    set(WEFT_HAVE_CUDA ON)
  endif()
endif()

# An interpreter cannot load a sanitized library, or one for another machine.
set(WEFT_HAVE_PYTHON OFF)
if(WEFT_PYTHON AND NOT WEFT_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  find_package(Python3 3.10 COMPONENTS Interpreter Development.Module)
  if(Python3_FOUND)
    set(WEFT_HAVE_PYTHON ON)
  endif()
endif()

# What a program that links libweft.a needs as well, besides the CUDA runtime.
set(WEFT_SYSTEM_LIBRARIES ${HWLOC_LIBRARIES} ${CMAKE_DL_LIBS} m pthread)
if(WEFT_HAVE_CUDA)
  list(PREPEND WEFT_SYSTEM_LIBRARIES stdc++) # for the host stubs that nvcc writes
endif()

message(STATUS "Weft: CUDA engine ${WEFT_HAVE_CUDA}, rdma channel ${WEFT_HAVE_VERBS}")
