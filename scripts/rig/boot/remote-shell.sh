#!/bin/bash
# Stands in for pdsh in Lustre's test scripts: `remote-shell HOST[,HOST...] COMMAND`, or `--serve`.
# It asks for no password. The guests' networks are joined to nothing else.
port=514
[[ $1 != --serve ]] || exec busybox nc -ll -p $port -e bash

worst=0
for host in ${1//,/ }; do
    exec 3<>"/dev/tcp/192.0.2.${host#guest}/$port" || exit
    printf '{ %s\n} </dev/null\necho "@$?"; exit\n' "${*:2}" >&3
    output=$(cat <&3)
    printf %s "${output%@*}" | sed "s/^/$host: /"
    ((${output##*@} == 0)) || worst=${output##*@}
done
exit "$worst"
