#!/bin/bash
# faults.sh [NAME...]: in the guest, a case or more of each kind of fault over rdma. transport.sh cuts the network.
# shellcheck disable=SC2317 # run_tests finds the tests by name
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/guest.sh"

run_cases() { # CASE...
    "$bin/weft-faults" --hosts abc --hcas rxe0,rxe2,rxe3 --transports rdma --deadline 120 --rounds 3 --cycles 3 \
        --cases "$(IFS=, && echo "$*")" &>faults.log || fail "a case failed"
    sed 's/^/    /' faults.log
}

test_calls() {
    run_cases exit exit-unneeded fork early-destroy late stop moe-kill abort-one-rank data-chaos
}

test_mismatches() {
    run_cases message-mismatch mismatch counts-mismatch special-values
}

test_zero_copy() {
    run_cases kill-in-send kill-unpinned abort-during-copy
}

test_control() {
    run_cases shrink-first revoke split-death interrupt-data other-setting tables-inherited control-chaos
}

test_surroundings() {
    run_cases strangers signals tiny-shm counters cycles
}

run_tests "$@"
