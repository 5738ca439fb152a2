# shellcheck shell=bash disable=SC2154 # scripts/package/build says what these names mean.
# Packs a staged package for rpm.

need rpmbuild rpm rpm-build

# Takes the section's heading and its command.
scriptlet() { [[ -z $2 ]] || printf '%s\n' "$1" "$2"; }

# The package's own folders, and the files that are in none of them.
file_list() {
    local folders=("${own_folders[@]}" "${docs#"$root"}")
    printf '%s\n' "${folders[@]}"
    find "$root" ! -type d -printf '/%P\n' | { grep -vF "$(printf '%s/\n' "${folders[@]}")" || true; }
}

specification() {
    # Stripping would remove the module's signature.
    printf '%s\n' '%global __os_install_post %{nil}' '%global debug_package %{nil}' \
        '%global _build_id_links none' "Name: $package" "Version: $version" "Release: 1" \
        "Summary: $summary" "License: GPL-2.0-only" "${rpm_tags[@]}"
    [[ -z $portable ]] || echo "BuildArch: noarch"
    scriptlet %description "$description"
    scriptlet %install 'cp -a %{_topdir}/root/. %{buildroot}'
    # In an upgrade, only %posttrans comes after the old package's %preun.
    scriptlet %posttrans "$after_install"
    scriptlet %preun "$before_remove"
    ((${#watched[@]} == 0)) || scriptlet "%transfiletriggerin -- ${watched[*]}" "$after_install </dev/null"
    scriptlet %files "$(file_list)"
}

pack() {
    local file
    specification >"$work/$package.spec"
    rpmbuild --quiet -bb ${machine:+--target "${machine/arm64/aarch64}"} --define "_topdir $work" \
        --define "_dbpath $work/database" --define "_rpmdir $work/RPMS" "$work/$package.spec"
    for file in "$work"/RPMS/*/*.rpm; do
        mv "$file" build
        echo "Made build/${file##*/}"
    done
}
