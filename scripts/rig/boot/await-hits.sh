#!/bin/bash
# usage: await-hits PROBE COUNT [INTERVAL]
# Waits until a kprobe has been hit COUNT times in all, or has stalled, and
# prints its count. It forks nothing, since the bench counts its instructions.
probe=$1 wanted=$2 interval=${3:-0.1} last=-1 stall_seconds=30
exec {never}<> <(:)
while :; do
    hits=0
    while read -r name count _; do
        [[ $name == "$probe" ]] && hits=$count
    done </sys/kernel/tracing/kprobe_profile
    ((hits == last)) || last=$hits deadline=$((SECONDS + stall_seconds))
    ((hits < wanted && SECONDS < deadline)) || break
    read -r -t "$interval" -u "$never"
done
echo "$hits"
