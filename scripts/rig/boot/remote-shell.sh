#!/bin/bash
# Stands in for pdsh in Lustre's test scripts: `remote-shell HOST[,HOST...] COMMAND`, or `--serve`.
# It asks for no password. The guests' networks are joined to nothing else.
port=514
# nc ignores SIGCHLD, which would fail each system() of the commands.
[[ $1 != --serve ]] || exec busybox nc -ll -p $port -e /usr/bin/env --default-signal bash

# All hosts start before any is waited for.
declare -A sockets
for host in ${1//,/ }; do
    exec {socket}<>"/dev/tcp/192.0.2.${host#guest}/$port" || exit
    printf '{ %s\n} </dev/null 2>/dev/console\necho "@$?"; exit\n' "${*:2}" >&"$socket"
    sockets[$host]=$socket
done

worst=0
for host in ${1//,/ }; do
    IFS= read -r -d '' -u "${sockets[$host]}" output
    text=${output%@*}
    text=${text%$'\n'}
    [[ -z $text ]] || printf '%s\n' "$host: ${text//$'\n'/$'\n'$host: }"
    ((${output##*@} == 0)) || worst=$((${output##*@}))
done
exit "$worst"
