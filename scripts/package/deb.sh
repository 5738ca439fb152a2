# shellcheck shell=bash disable=SC2154 # scripts/package/build says what these names mean.
# Packs a staged package for dpkg.

need dpkg-deb dpkg dpkg

shared_libraries() (
    need dpkg-shlibdeps dpkg-dev dpkg-dev
    # It runs only in what looks like a source package.
    cd "$work" || exit
    mkdir debian
    touch debian/control
    dpkg-shlibdeps -O "$root$program" | sed 's/^[^=]*=/Depends: /'
)

# Takes the script's name, a pattern for the actions that it serves, and its command.
maintainer_script() {
    [[ -n $3 ]] || return 0
    printf '%s\n' '#!/bin/sh' 'set -e' "case \$1 in $2) $3 ;; esac" >"$root/DEBIAN/$1"
    chmod 755 "$root/DEBIAN/$1"
}

pack() {
    local architecture=all
    [[ -n $portable ]] || architecture=${machine:-$(dpkg --print-architecture)}
    mkdir "$root/DEBIAN"
    {
        printf '%s\n' "Package: $package" "Version: $version" "Architecture: $architecture" \
            "Priority: optional" "Maintainer: $name maintainers" "${deb_fields[@]}"
        [[ -z $program ]] || shared_libraries
        echo "Description: $summary"
        echo " ${description//$'\n'/$'\n' }"
    } >"$root/DEBIAN/control"
    ((${#watched[@]} == 0)) || printf 'interest-noawait %s\n' "${watched[@]}" >"$root/DEBIAN/triggers"
    maintainer_script postinst 'configure | triggered | abort-*' "$after_install"
    maintainer_script prerm 'remove | upgrade | deconfigure' "$before_remove"
    # Every dpkg can read xz.
    dpkg-deb --root-owner-group -Zxz --build "$root" "build/${package}_${version}_$architecture.deb" >/dev/null
    echo "Made build/${package}_${version}_$architecture.deb"
}
