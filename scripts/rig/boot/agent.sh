#!/bin/sh
# Starts and kills jobs as the host asks. It never waits for one, so that a
# job that hangs cannot block the next.
while read -r verb job; do
    case $verb in
    run) setsid -f run-job "$job" </dev/null ;;
    kill) [ -s "/opt/rig/sessions/$job" ] && pkill -KILL -s "$(cat "/opt/rig/sessions/$job")" ;;
    esac
done <"/dev/$(basename /sys/class/virtio-ports/*)"
