#!/usr/bin/env bash
# keeper.sh DIR COMMAND...: runs COMMAND on the orders that come on stdin, and answers each with a line.
# Stdin closes when the test process ends, however it ends: then the command and DIR go too.
dir=$1
shift
pid=

halt() {
    [[ -n $pid ]] || return 0
    # The whole group, since the command may still be waiting for a JVM that formats its storage.
    kill -KILL -- "-$pid"
    wait "$pid"
    pid=
}

trap 'halt; rm -rf "$dir"' EXIT
trap exit HUP INT PIPE TERM

while read -r order; do
    case $order in
    start)
        set -m
        "$@" </dev/null >>"$dir/broker.log" 2>&1 &
        pid=$!
        set +m
        ;;
    kill) halt ;;
    esac
    if [[ -n $pid ]] && kill -0 "$pid"; then echo "$pid"; else echo gone; fi
done
