# weft-conformance. calls/ describes, issues and verifies calls, and cases/ chooses which to make.
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} calls/*.c cases/*.c cases/*.cu)
if(NOT WEFT_HAVE_CUDA)
  list(FILTER sources EXCLUDE REGEX "cuda|\\.cu$")
endif()

add_executable(weft-conformance main.c ${sources})
target_include_directories(weft-conformance PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(weft-conformance PRIVATE weft_test_fixture m ${CMAKE_DL_LIBS})
# A row of a table of cases leaves out the fields that only weft-faults uses.
target_compile_options(weft-conformance PRIVATE $<$<COMPILE_LANGUAGE:C>:-Wno-missing-field-initializers>)

# Sanitizers slow every byte, so their runs take less of each sweep and smaller messages.
if(WEFT_SANITIZE)
  set(full --effort 15 --max-bytes 2M --deadline 60)
  set(light --effort 5 --max-bytes 1M --deadline 60)
else()
  set(full --deadline 60)
  set(light --effort 40 --max-bytes 4M --deadline 60)
endif()

# conformance(NAME CHANNELS OPTION... [ENV NAME=VALUE...]). Each run has a seed of its own, so that between
# them the light ones cover every sweep.
set(seed 0)
function(conformance name channels)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" ENV)
  math(EXPR seed "${seed} + 1")
  set(seed ${seed} PARENT_SCOPE)
  add_test(NAME conformance-${name}
           COMMAND weft-conformance --seed ${seed} --expect-channels ${channels} ${arg_UNPARSED_ARGUMENTS})
  set_tests_properties(conformance-${name} PROPERTIES LABELS conformance TIMEOUT 450 SKIP_RETURN_CODE 77
                       ENVIRONMENT "WEFT_SOCKET_IFNAME=lo;${arg_ENV}")
endfunction()

set(mixed --transports shm,tcp)
conformance(1 self --ranks 1 ${light})
conformance(2-shm shm --ranks 2 ${full})
conformance(3-shm-threads shm --ranks 3 --as threads ${full})
conformance(5-shm shm --ranks 5 ${light})
conformance(8-shm shm --ranks 8 ${light})
conformance(2-tcp tcp --ranks 2 --transports tcp ${light})
conformance(3-tcp-threads tcp --ranks 3 --as threads --transports tcp ${light})
conformance(2+2 shm,tcp --ranks 4 --hosts 0,0,1,1 ${mixed} ${full})
conformance(3+1 shm,tcp --ranks 4 --hosts 0,0,0,1 ${mixed} ${light})
conformance(interleaved-threads shm,tcp --ranks 4 --as threads --hosts 0,1,0,1 ${mixed} ${light})
conformance(4+2+1 shm,tcp --ranks 7 --hosts 0,1,0,2,0,1,0 ${mixed} ${light})
conformance(wrap-64 shm,tcp --ranks 3 --hosts 0,1,1 ${mixed} ${light} ENV WEFT_TEST_SEQUENCE=-5)
conformance(wrap-32 shm,tcp --ranks 3 --hosts 0,1,0 ${mixed} ${light} ENV WEFT_TEST_SEQUENCE=4294967291)
conformance(lanes-threads shm --ranks 3 --as threads ${light} ENV WEFT_TEST_LANES=3)
conformance(lanes-2+2 shm,tcp --ranks 4 --hosts 0,0,1,1 ${mixed} ${light} ENV WEFT_TEST_LANES=3)
conformance(queue-threads shm,tcp --ranks 3 --as threads --hosts 0,0,1 ${mixed} ${light} ENV WEFT_TEST_QUEUE=1)
conformance(stripes tcp --ranks 3 --transports tcp --cases collectives,groups,one-sided,early-destroy ${light}
            ENV WEFT_TEST_STRIPES=3)
conformance(small-staging shm --ranks 4 ${light} ENV WEFT_STAGING=1M)
conformance(small-staging-3+2 shm,tcp --ranks 5 --hosts 0,0,1,0,1 ${mixed} ${light} ENV WEFT_STAGING=1M)
conformance(portable shm,tcp --ranks 3 --hosts 0,0,1 ${mixed} --cases reductions,all-reduce ${full}
            ENV WEFT_TEST_ISA=portable)
conformance(bad-proof tcp --ranks 3 ${mixed} --cases channels,all-reduce,send-recv ${light}
            ENV WEFT_TEST_BAD_PROOF=shm WEFT_DEBUG=WARN)
set_tests_properties(conformance-bad-proof PROPERTIES PASS_REGULAR_EXPRESSION "WARN[^\n]*shm.* passed, 0 failed"
                                                      FAIL_REGULAR_EXPRESSION "failed: |Sanitizer")

# More peers over tcp than there are bulk buffers, on one lane and on several.
set(crowd --ranks 7 --hosts 0,1,2,3,4,5,5 ${mixed} --cases large-sends --effort 30 --deadline 60)
conformance(bulk shm,tcp ${crowd} --max-bytes 2M ENV WEFT_STAGING=1M)
conformance(bulk-lanes shm,tcp ${crowd} --max-bytes 12M ENV WEFT_STAGING=12M WEFT_TEST_LANES=3 WEFT_TEST_SEQUENCE=-5)

conformance(gate-late shm --ranks 2 --cases gate-late --deadline 4)
conformance(moe-late shm,tcp --ranks 4 --hosts 0,0,1,1 ${mixed} --cases moe-late --effort 50)
conformance(device-timeout shm --ranks 2 --cases device-timeout --deadline 4)

set(tuned --cases collectives,variable,fusion,norm ${light} ENV WEFT_TUNING_FILE=${CMAKE_CURRENT_SOURCE_DIR}/odd.tuning)
conformance(tuned-lanes shm --ranks 3 --as threads ${tuned} WEFT_TEST_LANES=3)
conformance(tuned-2+1 shm,tcp --ranks 3 --hosts 0,1,0 ${mixed} ${tuned} WEFT_STAGING=1M)

# The path that small calls take between GPUs: packets with their escapes, quick sends, and the norm in parts.
set(packets ${light} ENV WEFT_TUNING_FILE=${CMAKE_CURRENT_SOURCE_DIR}/packets.tuning)
conformance(packets shm --ranks 3 --cases collectives,reductions,variable,fusion,norm ${packets})
conformance(packets-lanes shm --ranks 4 --as threads --cases collectives,groups,variable,fusion,norm ${packets}
            WEFT_TEST_LANES=3 WEFT_TEST_SEQUENCE=-5)

# What GPUs do across hosts. Pairwise needs two lanes for the network, beside those that move data.
set(forced WEFT_TEST_LANES=4 WEFT_TUNING_FILE=${CMAKE_CURRENT_SOURCE_DIR}/network.tuning)
set(sums channels,all-reduce,reduce-scatter,all-gather,reduce,broadcast)
set(both ${mixed} --expect-algorithms hierarchical,pairwise)
conformance(across-2+2 shm,tcp --ranks 4 --as threads --hosts 0,1,0,1 ${both}
            --cases ${sums},reductions,fused-by-root,norm ${light} --effort 10 ENV ${forced} WEFT_TEST_SEQUENCE=-5)
conformance(across-3+3 shm,tcp --ranks 6 --hosts 0,0,0,1,1,1 ${both} --cases ${sums} ${light} ENV ${forced})
conformance(across-3 tcp --ranks 3 --transports tcp --expect-algorithms pairwise --cases ${sums} ${light}
            ENV ${forced} WEFT_STAGING=256K)
conformance(across-as-gpus shm,tcp --ranks 6 --hosts 0,0,1,1,2,2 ${both} --cases ${sums},random-small ${light}
            ENV WEFT_TEST_LANES=8 WEFT_TEST_PCIE=1)

# Islands that end at a socket, though the channels between them are mapped. Weft cuts eight ranks by itself.
set(links --cases channels,all-reduce --effort 10 --max-bytes 1M --deadline 60)
conformance(sockets-4+4 shm --ranks 8 ${links} ENV WEFT_TEST_SOCKETS=00001111)
conformance(sockets-2+2+2+2 shm --ranks 8 ${links} ENV WEFT_TEST_SOCKETS=01230123)
conformance(sockets-lanes shm --ranks 5 --as threads --without traffic-on-links --effort 10 --max-bytes 1M
            --deadline 60 ENV WEFT_TEST_SOCKETS=01001 WEFT_ISLANDS=socket WEFT_TEST_LANES=3)

# CPU ranks pack only between islands, unless they imitate GPUs on PCIe.
set(wire --cases wire ${light})
set(pcie ${wire} ENV WEFT_TEST_PCIE=1)
conformance(wire-unused shm --ranks 2 ${wire})
conformance(wire-tcp tcp --ranks 3 --transports tcp --cases wire ${full})
conformance(wire-3+2 shm,tcp --ranks 5 --hosts 0,1,0,1,0 ${mixed} ${wire})
conformance(wire-sockets shm --ranks 4 ${pcie} WEFT_TEST_SOCKETS=0101 WEFT_ISLANDS=socket)
conformance(wire-2 shm --ranks 2 ${pcie} WEFT_TEST_ISA=avx2)
conformance(wire-lanes shm --ranks 5 --as threads ${pcie} WEFT_TEST_LANES=3 WEFT_STAGING=1M)
conformance(wire-3+2+1 shm,tcp --ranks 6 --hosts 0,1,0,2,0,1 ${mixed} ${pcie} WEFT_TEST_ISA=portable)
conformance(wire-no-room shm,tcp --ranks 5 --hosts 0,1,0,1,0 ${mixed} --cases all-reduce
            ENV WEFT_WIRE=int8 WEFT_STAGING=256K)
set_tests_properties(conformance-wire-no-room PROPERTIES PASS_REGULAR_EXPRESSION "WEFT_STAGING is too small for WEFT_WIRE")
conformance(wire-everywhere shm,tcp --ranks 3 --hosts 0,1,0 ${mixed} --cases collectives,groups,sequences ${light}
            ENV WEFT_WIRE=int8 WEFT_WIRE_MIN_BYTES=1K WEFT_TUNING_FILE=${CMAKE_CURRENT_SOURCE_DIR}/odd.tuning)

# What GPUs that meet in host memory do: masked packets, and copied rounds with memcpy for the copy engines.
conformance(pcie shm --ranks 2 --cases collectives,groups,variable,fusion,norm,config,gates ${light}
            ENV WEFT_TEST_PCIE=1 WEFT_COPY_ENGINES=on)
conformance(pcie-lanes shm --ranks 3 --as threads --cases collectives,reductions,groups,variable,fusion,norm ${light}
            ENV WEFT_TEST_PCIE=1 WEFT_TEST_LANES=3 WEFT_TEST_SEQUENCE=-5
            WEFT_TUNING_FILE=${CMAKE_CURRENT_SOURCE_DIR}/pcie.tuning)
conformance(pcie-sockets shm --ranks 5 --cases collectives,reductions,groups,variable,fusion,norm ${light}
            ENV WEFT_TEST_PCIE=1 WEFT_TEST_SOCKETS=00111 WEFT_ISLANDS=socket)
conformance(wire-copied shm --ranks 3 ${pcie} WEFT_TUNING_FILE=${CMAKE_CURRENT_SOURCE_DIR}/pcie.tuning)

add_test(NAME conformance-headers
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/headers ${CMAKE_C_COMPILER} $<$<BOOL:${WEFT_HAVE_CUDA}>:${CMAKE_CUDA_COMPILER}>
         COMMAND_EXPAND_LISTS)
set_tests_properties(conformance-headers PROPERTIES LABELS conformance TIMEOUT 120)

foreach(family ipv4 ipv6)
  add_test(NAME netns-${family}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/netns ${family} $<TARGET_FILE:weft-conformance> ${mixed}
                   --expect-channels shm,tcp --cases channels,collectives,random-small,split ${light})
  set_tests_properties(netns-${family} PROPERTIES LABELS netns TIMEOUT 450 SKIP_RETURN_CODE 77)
endforeach()

# `ranks` ranks as 8 hosts.
function(conformance_at_scale ranks)
  math(EXPR last "${ranks} - 1")
  foreach(rank RANGE ${last})
    math(EXPR host "${rank} * 8 / ${ranks}")
    list(APPEND hosts ${host})
  endforeach()
  list(JOIN hosts , hosts)
  conformance(${ranks}-as-8-hosts ${ARGN} --ranks ${ranks} --hosts ${hosts} ${mixed} --effort 10 --max-bytes 2M
              --deadline 60)
  set_tests_properties(conformance-${ranks}-as-8-hosts PROPERTIES LABELS scale)
endfunction()

if(NOT WEFT_SANITIZE)
  conformance(huge shm --ranks 2 --cases huge --deadline 60)
  set_tests_properties(conformance-huge PROPERTIES LABELS scale RUN_SERIAL ON)
  conformance_at_scale(8 tcp --cases channels,footprint)
  conformance_at_scale(16 shm,tcp --cases channels,variable-random,footprint)
  conformance_at_scale(64 shm,tcp --cases channels,collectives,random-small,split,footprint
                       --without roots,flag-lookalikes)
  # Its ranks would starve a neighbour that has a short deadline.
  set_tests_properties(conformance-64-as-8-hosts PROPERTIES RUN_SERIAL ON)
endif()
