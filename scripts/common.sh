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

# make_hosts NAME PYTHON REQUIREMENT...
make_hosts() {
    venv=.venv-hosts-$1 python=$2
    shift 2
    recipe="$(pwd -P) $("$python" --version) $*"
    [ "$(cat "$venv/.recipe" 2>/dev/null)" != "$recipe" ] || return 0
    echo "Making $venv with $("$python" --version)." >&2
    "$python" -m venv --clear --without-pip "$venv"
    pip --python "$venv/bin/python" install --quiet --disable-pip-version-check "$@" >&2
    echo "$recipe" >"$venv/.recipe"
}

# find_python VERSION
find_python() {
    for candidate in "python$1" "${PYENV_ROOT:-${HOME:-}/.pyenv}/versions/$1"*/bin/python \
        "$PWD/.venv-python$1/bin/python"; do
        if "$candidate" -c 'import ssl, venv' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    have micromamba &&
        micromamba create -qy -p "$PWD/.venv-python$1" -c conda-forge "python=$1" >&2 &&
        echo "$PWD/.venv-python$1/bin/python"
}

# make_oldest_hosts PYTHON
# Scrapy 2.11 imports private names that w3lib and Twisted have dropped, and Scrapyd 1.4.3 imports
# pkg_resources. Some tests compare fleet with plain Scrapy-Redis on the same Python.
make_oldest_hosts() {
    make_hosts oldest "$1" 'scrapy==2.11.*' scrapyd==1.4.3 'w3lib<2.5' 'twisted<26' \
        'setuptools<81' scrapy-redis
}
