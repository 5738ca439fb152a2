#!/bin/sh
# Runs one job as the leader of a new session, by which the agent can kill it.
job=/opt/rig/jobs/$1
echo $$ >"/opt/rig/sessions/$1"
bash "$job/command" >>"$job/stdout" 2>>"$job/stderr"
echo $? >"$job/status"
