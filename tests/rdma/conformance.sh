#!/bin/bash
# conformance.sh [NAME...]: in the guest, weft-conformance over rdma. The guest is emulated and slow,
# so each run takes a part of the cases, with small messages.
# shellcheck disable=SC2317 # run_tests finds the tests by name
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/guest.sh"

# Each rank is started apart, so that it can have devices of its own and its traffic crosses the bridge.
start_ranks() { # HOSTS CHANNELS OPTION...
    local hosts rank
    IFS=, read -ra hosts <<<"$1"
    ranks=()
    for rank in "${!hosts[@]}"; do
        WEFT_IB_HCA=${devices[${hosts[rank]}]} "$bin/weft-conformance" --id 127.0.0.1:29400 --rank "$rank" \
            --ranks "${#hosts[@]}" --hosts "$1" --transports "$2" --expect-channels "$2" \
            --max-bytes 1M --effort 5 --deadline 120 --limit 400 "${@:3}" &>"$rank.log" &
        ranks+=($!)
    done
}
devices=("$first" "$second")

finish_ranks() {
    await_ranks
    expect_line "[1-9][0-9]* passed, 0 failed" 0.log
    sed 's/^/    /' 0.log
}

run_ranks() {
    start_ranks "$@"
    finish_ranks
}

test_all_rdma() {
    run_ranks 0,1 rdma --cases channels,collectives,groups,sequences,split,early-destroy --without single-lane
}

test_mixed() {
    run_ranks 0,0,1,1 shm,rdma --seed 2 --cases channels,collectives,operators,batch-invariance,exchange
}

test_uneven() {
    run_ranks 0,0,1 shm,rdma --seed 21 --cases variable-random,fused-by-root
}

test_one_sided() {
    run_ranks 0,1 rdma --seed 6 --max-bytes 256K --cases one-sided
}

test_one_sided_mixed() {
    run_ranks 0,0,1 shm,rdma --seed 7 --max-bytes 128K \
        --cases window-collectives,put-get,batch-one-to-two,batch-two-to-one,device-block
}

# As a GPU rank would: through the queue, with its copies on a thread of their own.
test_one_sided_through_the_queue() {
    WEFT_TEST_QUEUE=1 run_ranks 0,1 rdma --seed 9 --max-bytes 256K \
        --cases put-signal,flush,batch-mixed,window-counted-bytes,window-zero-copy-stream,batch-recall
}

# Packets are held up, so that each cut finds reads and writes under way. The second is not noticed at once.
cut_links_during() { # CASE OPTION...
    touch go
    impair 2 delay 20ms
    impair 3 delay 20ms
    start_ranks 0,1 rdma --seed 10 --cases "$@"
    await_line flowing 0.log
    pull_cable 0
    await_line "moved its rdma channel .* onto rxe1:1: " 0.log
    isolate 3
    await_line "moved its rdma channel .* onto rxe2:1: " 1.log
    touch stop
    finish_ranks
}

test_link_cuts_during_zero_copy() {
    cut_links_during window-zero-copy-stream
}

test_large_sends() {
    run_ranks 0,1 rdma --seed 11 --max-bytes 2M --cases large-sends
}

test_large_sends_on_several_lanes() {
    WEFT_TEST_LANES=3 WEFT_STAGING=4M run_ranks 0,1 rdma --seed 12 --max-bytes 2M \
        --cases sends-registered,sends-in-place-revoked
}

test_link_cuts_during_sends_in_place() {
    cut_links_during sends-in-place-stream --max-bytes 2M
}

# The ranks are started together, so that one can stop the other.
test_one_sided_with_a_stopped_target() {
    WEFT_IB_HCA=$first "$bin/weft-conformance" --ranks 2 --hosts 0,1 --transports rdma --max-bytes 1M --deadline 120 \
        --cases batch-stopped-target &>0.log || fail "the case failed"
    expect_line "^1 passed" 0.log
}

test_gates() {
    run_ranks 0,1 rdma --seed 8 --max-bytes 256K --cases gates,norm-mixed
}

test_int8() {
    run_ranks 0,1,0 shm,rdma --seed 13 --max-bytes 256K --cases wire
}

test_moe() {
    run_ranks 0,1,0 shm,rdma --seed 11 --effort 20 --cases moe-by-rank,moe-by-expert,moe-crosses-once
}

test_mixed_through_the_queue() {
    WEFT_TEST_QUEUE=1 run_ranks 0,1,0,1 shm,rdma --seed 3 --cases channels,collectives,exchange,random-small
}

# ip is started first, so that the cut follows the first cases at once, however loaded the guest is.
test_mixed_with_a_link_cut() {
    { await_line "^passed +islands" 0.log && echo "link set sw0 down"; } | ip -batch - &
    start_ranks 0,0,1,1 shm,rdma --seed 4 --cases channels,collectives,random-any-size
    finish_ranks
    expect_line "moved its rdma channel .* onto rxe1:1: " 0.log 1.log
}

test_all_rdma_with_packet_loss() {
    devices=(rxe0 rxe2 rxe3)
    impair 0 loss 2%
    impair 2 loss 2%
    run_ranks 0,1,2 rdma --seed 5 --cases channels,all-reduce,all-to-all,send-recv,random-small
    (($(dropped_on 0) + $(dropped_on 2) > 0)) || fail "no packet was dropped"
}

run_tests "$@"
