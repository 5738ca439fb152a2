#!/bin/bash
# usage: count-hits PROBE COUNT INTERVAL COMMAND...
# Runs the command, waits until the kprobe has been hit COUNT more times or has
# stalled, and prints how many it was. The wait forks nothing, since the bench
# counts its instructions.
probe=$1 wanted=$2 interval=$3 stall_seconds=30
shift 3

read_total() {
    while read -r name count _; do
        [[ $name == "$probe" ]] && total=$count
    done </sys/kernel/tracing/kprobe_profile
}

exec {silent}<> <(:)
read_total
first=$total last=-1
"$@" >&2 || exit
while read_total; ((total - first < wanted)); do
    ((total == last)) || last=$total deadline=$((SECONDS + stall_seconds))
    ((SECONDS < deadline)) || break
    read -r -t "$interval" -u "$silent"
done
echo $((total - first))
