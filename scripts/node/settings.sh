# shellcheck shell=bash
# Reads the node's settings, which are shell text.

settings_file=/etc/default/ko2iblnd-rust
settings=(KDIR LUSTRE OFED BACKEND RUSTC BINDGEN SIGN_KEY SIGN_CERT)

# Prints the file's settings for kernel $1, one a line. The file may use DKMS's variables.
evaluate_settings() {
    # shellcheck disable=SC2016 # The inner shell expands these.
    local script='
        text=$(LC_ALL=C sed "1s/^\xef\xbb\xbf//; s/\r$//; s/\r/\n/g" "$0")
        eval "$text" >/dev/null
        for setting; do echo "$setting=${!setting}"; done'
    env -i PATH="$PATH" HOME="${HOME:-/root}" kernelver="$1" arch="$(uname -m)" \
        kernel_source_dir="/lib/modules/$1/build" KDIR="/lib/modules/$1/build" \
        "$BASH" -c "$script" "$settings_file" "${settings[@]}" </dev/null
}

# Exports, for kernel $1, each setting that the caller has not given.
read_settings() {
    local lines line setting
    [[ -e $settings_file ]] || return 0
    [[ -f $settings_file && -r $settings_file ]] || die "cannot read $settings_file"
    ! LC_ALL=C grep -qaP '\x00' "$settings_file" || die "$settings_file is not plain text; save it as UTF-8"
    mapfile -t lines < <(evaluate_settings "$1" 2>&1)
    ((${#lines[@]} == ${#settings[@]})) ||
        die "$settings_file is not valid shell text: ${lines[0]:-it exits}"
    for line in "${lines[@]}"; do
        setting=${line%%=*}
        [[ -n ${!setting:-} || -z ${line#*=} ]] || export "${line?}"
    done
}
