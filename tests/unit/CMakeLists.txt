add_test(NAME layers COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/layers)
find_package(Python3 3.10 COMPONENTS Interpreter)
if(Python3_FOUND AND CMAKE_EXPORT_COMPILE_COMMANDS)
  add_test(NAME circles COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/circles.py ${PROJECT_BINARY_DIR})
else()
  message(STATUS "Weft: the test for circles skipped: it needs Python 3.10 and compile_commands.json")
endif()

# One Criterion program per folder, linked to the layer of that name.
pkg_check_modules(CRITERION IMPORTED_TARGET criterion)
if(NOT CRITERION_FOUND)
  message(STATUS "Weft: unit tests skipped: Criterion is not installed")
  return()
endif()

# For the files that tests read. A compiler cache may make __FILE__ relative.
add_compile_definitions(SOURCE_DIR="${PROJECT_SOURCE_DIR}")

foreach(layer base bootstrap topology memory transport device collectives engine)
  file(GLOB sources CONFIGURE_DEPENDS ${layer}/*.c)
  if(sources)
    add_executable(unit-${layer} ${sources} tsan.c)
    target_link_libraries(unit-${layer} PRIVATE weft_${layer} weft_test_launch PkgConfig::CRITERION)
    set_target_properties(unit-${layer} PROPERTIES LINKER_LANGUAGE C)
    add_test(NAME unit-${layer} COMMAND unit-${layer} --jobs 2)
    set_tests_properties(unit-${layer} PROPERTIES TIMEOUT 300 LABELS unit)
  endif()
endforeach()
