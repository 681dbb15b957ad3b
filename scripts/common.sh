# Shell functions that the scripts share.

say() { printf '%s\n' "$*" >&2; }
die() { say "$*"; exit 1; }
have() { command -v "$1" >/dev/null 2>&1; }

as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@" >&2
    elif have sudo; then
        sudo "$@" >&2
    else
        die "That needs root, and there is no sudo. As root, run: $*"
    fi
}

apt_install() {
    # One unreachable package source fails the update, but need not fail the install.
    as_root apt-get update -qq || say "Carrying on with the package lists at hand."
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}
